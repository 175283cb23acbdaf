#include "host/engine/batch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/engine/compute.h"
#include "host/engine/values.h"

void tn_batch_clear(tn_batch *batch) {
    for (int64_t i = 0; i < batch->field_count; i++) {
        free(batch->fields[i].name);
        tn_release(batch->fields[i].tensor);
    }
    free(batch->fields);
    free(batch->ids);
    *batch = (tn_batch){0};
}

tn_status tn_batch_set_ids(tn_engine *engine, tn_batch *batch, const int64_t *ids, int64_t count) {
    free(batch->ids);
    if (!(batch->ids = tn_allocate(engine->error, count, sizeof *ids))) return TN_FAILED;
    if (count) memcpy(batch->ids, ids, (size_t)count * sizeof *ids);
    batch->id_count = count;
    return TN_OK;
}

int64_t tn_batch_id(const tn_batch *batch, int64_t row) {
    if (batch->id_count == 0) return row;
    const int64_t id = batch->ids[row % batch->id_count];
    return row < batch->id_count ? id : (int64_t)(tn_key((uint64_t)id, (uint64_t)(row / batch->id_count)) >> 1);
}

int64_t tn_batch_samples(const tn_batch *batch) { return batch->field_count ? batch->fields[0].tensor->shape[0] : 0; }

tn_status tn_batch_check(tn_engine *engine, const tn_batch *batch) {
    if (!batch->field_count) return tn_refuse(engine->error, "the batch has no fields");
    for (const tn_field *field = batch->fields; field < batch->fields + batch->field_count; field++)
        if (field->tensor->shape[0] != tn_batch_samples(batch))
            return tn_refuse(engine->error, "field %s is %s and field %s is %s, but each needs one row per sample",
                             batch->fields[0].name, TN_SHAPE(batch->fields[0].tensor), field->name,
                             TN_SHAPE(field->tensor));
    return TN_OK;
}

static tn_field *find(const tn_batch *batch, const char *name) {
    for (int64_t i = 0; i < batch->field_count; i++)
        if (strcmp(batch->fields[i].name, name) == 0) return &batch->fields[i];
    return NULL;
}

tn_tensor *tn_batch_field(const tn_batch *batch, const char *name) {
    const tn_field *field = find(batch, name);
    return field ? field->tensor : NULL;
}

tn_tensor *tn_batch_require(tn_engine *engine, const tn_batch *batch, const char *name) {
    tn_tensor *tensor = tn_batch_field(batch, name);
    if (tensor) return tensor;
    char names[512] = "";
    for (int64_t i = 0; i < batch->field_count; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "", batch->fields[i].name);
    return tn_refuse_null(engine->error, "the batch has no field \"%s\" (it has %s)", name, *names ? names : "none");
}

tn_status tn_batch_set_field(tn_engine *engine, tn_batch *batch, const char *name, tn_tensor *tensor) {
    tn_field *field = find(batch, name);
    if (field && !tn_scope_adopt(engine, tn_retain(field->tensor))) return TN_FAILED; // a plugin may still have it
    if (!tensor) {
        if (!field) return engine->error->status;
        free(field->name);
        tn_release(field->tensor);
        memmove(field, field + 1, (size_t)(batch->fields + --batch->field_count - field) * sizeof *field);
        return engine->error->status;
    }
    if (tensor->rank == 0) return tn_refuse(engine->error, "field %s needs an axis for its samples", name);
    if (!(tensor = tn_materialize(engine, tensor))) return tn_failure(engine->error);
    if (!field) {
        TN_TRY(tn_grow(engine->error, &batch->fields, batch->field_count, sizeof *field));
        field = &batch->fields[batch->field_count];
        if (!(field->name = strdup(name))) return tn_fail(engine->error, "out of memory");
        batch->field_count++;
    }
    tn_hold(&field->tensor, tensor);
    return TN_OK;
}

// Sets a field to `count` rows of `source`, each cut to the start that fits `shape`. If `rows` is NULL they are all of
// it, taken as that many.
static tn_status set_rows(tn_engine *engine, tn_batch *batch, const char *name, tn_tensor *source, const int64_t *shape,
                          const int64_t *rows, int64_t count) {
    const char *from = tn_on_host(source) ? tn_data(source) : tn_read(engine, source, source->dtype);
    tn_tensor *copy = from ? tn_host_tensor(engine, source->dtype, source->rank, shape) : NULL;
    if (!copy) return tn_failure(engine->error);
    for (int64_t i = 0, all = rows ? source->shape[0] : count; i < count; i++) {
        const int64_t row = rows ? rows[i] : i, bytes = tn_bytes(copy) / count;
        if (row < 0 || row >= all)
            return tn_fail(engine->error, "there is no row %" PRId64 " in %s %s", row, name, TN_SHAPE(source));
        memcpy((char *)tn_data(copy) + i * bytes, from + row * (tn_bytes(source) / all), (size_t)bytes);
    }
    return tn_batch_set_field(engine, batch, name, copy);
}

// Gives `part`, which has the rows of `whole` from `first` on, those of its mirror too.
static tn_status mirror_rows(tn_engine *engine, const tn_tensor *part, const tn_tensor *whole, int64_t first) {
    const tn_tensor *source = tn_body_of(whole)->buffer->mirror;
    if (!source) return TN_OK;
    const int64_t width = whole->count / whole->shape[0];
    const tn_tensor *mirror = tn_hold(&tn_body_of(part)->buffer->mirror, tn_device_vector(engine, TN_F32, part->count));
    if (!mirror) return tn_failure(engine->error);
    return tn_copy(engine, tn_rows(mirror, width), tn_matrix_at(tn_rows(source, width), first, 0), part->shape[0],
                   width, false);
}

tn_status tn_batch_copy_rows(tn_engine *engine, tn_batch *to, const tn_batch *from, const int64_t *rows,
                             int64_t count) {
    bool in_a_row = count > 0;
    for (int64_t i = 1; i < count; i++) in_a_row = in_a_row && (uint64_t)rows[i] - (uint64_t)rows[i - 1] == 1;
    for (const tn_field *field = from->fields; field < from->fields + from->field_count; field++) {
        tn_tensor *source = tn_scope_adopt(engine, tn_retain(field->tensor)), like = *field->tensor;
        like.shape[0] = count;
        if (!source) return TN_FAILED;
        if (in_a_row && rows[0] == 0 && count == source->shape[0] && tn_on_host(source)) {
            tn_tensor *view = tn_view(engine, source); // which an edit turns into a copy
            TN_TRY(view ? tn_batch_set_field(engine, to, field->name, view) : TN_FAILED);
            continue;
        }
        TN_TRY(set_rows(engine, to, field->name, source, like.shape, rows, count));
        if (in_a_row) TN_TRY(mirror_rows(engine, tn_batch_field(to, field->name), source, rows[0]));
    }
    return TN_OK;
}

tn_status tn_batch_share(tn_engine *engine, tn_batch *to, const tn_batch *from) {
    for (const tn_field *field = from->fields; field < from->fields + from->field_count; field++) {
        tn_tensor *view = tn_view(engine, field->tensor);
        TN_TRY(view ? tn_batch_set_field(engine, to, field->name, view) : TN_FAILED);
    }
    return tn_batch_set_ids(engine, to, from->ids, from->id_count);
}

tn_status tn_batch_unshare(tn_engine *engine, tn_batch *batch) {
    for (const tn_field *field = batch->fields; field < batch->fields + batch->field_count; field++)
        if (!tn_unshared(field->tensor))
            TN_TRY(set_rows(engine, batch, field->name, field->tensor, field->tensor->shape, NULL,
                            field->tensor->shape[0]));
    return TN_OK;
}

tn_status tn_batch_mirror(tn_engine *engine, tn_batch *batch) {
    for (const tn_field *field = batch->fields; field < batch->fields + batch->field_count; field++) {
        tn_buffer *buffer = tn_body_of(field->tensor)->buffer;
        if (field->tensor->dtype == TN_F32 && field->tensor->count && !buffer->device && !buffer->mirror)
            tn_hold(&buffer->mirror, tn_upload(engine, buffer->data, TN_F32, field->tensor->count));
    }
    return engine->error->status;
}

// [B,T], or [B,K,T] if a sample has several sequences. NULL after a failure.
static const tn_tensor *require_sequences(tn_engine *engine, const tn_batch *batch) {
    const tn_tensor *ids = tn_batch_require(engine, batch, "input_ids");
    if (!ids || ((ids->rank == 2 || ids->rank == 3) && tn_width(ids))) return ids;
    return tn_refuse_null(engine->error, "input_ids must be [B,T], not %s", TN_SHAPE(ids));
}

bool tn_is_per_token(const tn_tensor *field, const tn_tensor *ids) {
    return field && field->count && field->rank >= ids->rank &&
           memcmp(field->shape, ids->shape, (size_t)ids->rank * sizeof *ids->shape) == 0;
}

tn_status tn_batch_truncate(tn_engine *engine, tn_batch *batch, int64_t length) {
    const tn_tensor *given = require_sequences(engine, batch);
    if (!given) return TN_BAD_INPUT;
    const tn_tensor ids = *given;
    if (length < 1)
        return tn_refuse(engine->error, "input_ids %s cannot be cut to %" PRId64 " positions", TN_SHAPE(&ids), length);
    for (const tn_field *field = batch->fields; length < tn_width(&ids) && field < batch->fields + batch->field_count;
         field++) {
        tn_tensor like = *field->tensor;
        if (!tn_is_per_token(&like, &ids)) continue;
        like.shape[ids.rank - 1] = length;
        TN_TRY(set_rows(engine, batch, field->name, field->tensor, like.shape, NULL, ids.count / tn_width(&ids)));
    }
    return TN_OK;
}

// Lengthens each sequence to cover the field's last value that is not `blank`.
static tn_status cover(tn_engine *engine, tn_tensor *field, int64_t blank, const tn_tensor *ids, int64_t *lengths) {
    if (!tn_is_per_token(field, ids)) return TN_OK;
    const int64_t *values = tn_read(engine, field, TN_I64), per_token = field->count / ids->count;
    if (!values) return tn_failure(engine->error);
    for (int64_t row = 0, per_row = per_token * tn_width(ids); row < ids->count / tn_width(ids); row++) {
        int64_t end = per_row;
        while (end > 0 && values[row * per_row + end - 1] == blank) end--;
        lengths[row] = tn_max(lengths[row], tn_divide_up(end, per_token));
    }
    return TN_OK;
}

int64_t *tn_sequence_lengths(tn_engine *engine, const tn_batch *batch) {
    const tn_tensor *ids = require_sequences(engine, batch);
    if (!ids) return NULL;
    tn_tensor *mask = tn_batch_field(batch, "attention_mask"), *labels = tn_batch_field(batch, "labels");
    const int64_t sequences = ids->count / tn_width(ids);
    int64_t *lengths = tn_scope_allocate(engine, sequences, sizeof *lengths);
    if (!lengths || cover(engine, mask, 0, ids, lengths) != TN_OK ||
        cover(engine, labels, TN_IGNORED_LABEL, ids, lengths) != TN_OK)
        return NULL;
    const int64_t least = tn_is_per_token(mask, ids) || tn_is_per_token(labels, ids) ? 1 : tn_width(ids);
    for (int64_t row = 0; row < sequences; row++) lengths[row] = tn_max(lengths[row], least);
    return lengths;
}

const int64_t *tn_batch_lengths(tn_engine *engine, const tn_batch *batch) {
    int64_t *lengths = tn_sequence_lengths(engine, batch);
    const tn_tensor *ids = tn_batch_field(batch, "input_ids");
    if (!lengths || ids->rank == 2) return lengths;
    int64_t *longest = tn_scope_allocate(engine, ids->shape[0], sizeof *longest);
    for (int64_t i = 0; longest && i < ids->shape[0] * ids->shape[1]; i++)
        longest[i / ids->shape[1]] = tn_max(longest[i / ids->shape[1]], lengths[i]);
    return longest;
}
