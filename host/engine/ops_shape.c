// Ops that move values without changing them.
#include <inttypes.h>
#include <stdlib.h>

#include "host/engine/batch.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

// Gradients have no shape, so a view needs no entry on the tape.
tn_tensor *tn_op_reshape(tn_instance *self, tn_tensor *x, int32_t rank, const int64_t *shape) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *view = tn_view(engine, tn_materialize(engine, x));
    const tn_tensor *like = view ? tn_handle(engine, x->dtype, rank, shape) : NULL;
    if (!like) return NULL;
    if (like->count != x->count)
        return tn_refuse_null(engine->error, "reshape: %s cannot become %s", TN_SHAPE(x), TN_SHAPE(like));
    *view = *like;
    return view;
}

tn_tensor *tn_op_detach(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *values = tn_materialize(engine, x);
    // What is written in place would change under a view.
    if (values && tn_body_of(values)->role >= TN_ROLE_PARAMETER)
        return tn_map(engine, TN_F32, values, NULL, (tn_map_args){.function = TN_MAP_SCALE, .factor = 1});
    tn_tensor *view = tn_view(engine, values);
    if (view) tn_body_of(view)->link = (tn_link){0};
    return view;
}

static tn_status permute_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *shaped = tn_view(engine, tn_materialize(engine, gradient));
    if (shaped) *shaped = entry->record.args.permute.like;
    return tn_gradient_add(engine, entry->inputs[0], tn_permute(engine, shaped, entry->record.args.permute.axes));
}

tn_tensor *tn_op_permute(tn_instance *self, tn_tensor *x, const int32_t *axes) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = tn_operand(engine, x))) return NULL;
    tn_record record = {.backward = permute_backward};
    for (int32_t i = 0, seen = 0; i < x->rank; seen |= 1 << axes[i++]) {
        if (!axes || axes[i] < 0 || axes[i] >= x->rank || seen >> axes[i] & 1)
            return tn_refuse_null(engine->error, "permute: the axes must name each of %s once", TN_SHAPE(x));
        record.args.permute.axes[axes[i]] = i;
    }
    tn_tensor *out = tn_permute(engine, x, axes);
    if (out) record.args.permute.like = *out;
    return tn_tape_record(engine, out, &record, x, NULL, NULL);
}

// Around an axis, a tensor is a matrix: the axes before it make the rows.
static int64_t rows_before(const tn_tensor *x, int32_t axis) {
    int64_t rows = 1;
    for (int32_t i = 0; i < axis; i++) rows *= x->shape[i];
    return rows;
}

static tn_status slice_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const int64_t *sizes = entry->record.args.sizes, width = sizes[0], start = sizes[1], columns = sizes[2];
    tn_matrix whole;
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    TN_TRY(tn_gradient_zeroed(engine, entry->inputs[0], width, &whole));
    return tn_copy(engine, tn_matrix_at(whole, 0, start), tn_rows(gradient, columns), entry->count / columns, columns,
                   true);
}

tn_tensor *tn_op_slice(tn_instance *self, tn_tensor *x, int32_t axis, int64_t start, int64_t length) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = tn_operand(engine, x))) return NULL;
    if (axis < 0 || axis >= x->rank || start < 0 || length < 1 || length > x->shape[axis] - start)
        return tn_refuse_null(engine->error, "slice: %s has no %" PRId64 " positions from %" PRId64 " on axis %d",
                              TN_SHAPE(x), length, start, axis);
    tn_tensor like = *x;
    like.shape[axis] = length;
    tn_tensor *out = tn_device_tensor(engine, x->dtype, like.rank, like.shape);
    const int64_t rows = rows_before(x, axis), width = x->count / rows, unit = width / x->shape[axis];
    const tn_matrix part = tn_matrix_at(tn_rows(x, width), 0, start * unit);
    if (!out || tn_copy(engine, tn_rows(out, length * unit), part, rows, length * unit, false) != TN_OK) return NULL;
    const tn_record record = {slice_backward, .args.sizes = {width, start * unit, length * unit}};
    return tn_tape_record(engine, out, &record, x, NULL, NULL);
}

// The record has each operand's columns, and then each one's rows.
static tn_status concat_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const int64_t *columns = entry->record.args.sizes, *own_rows = columns + 2;
    const int64_t width = columns[0] + columns[1], rows = entry->count / width;
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    for (int i = 0; i < 2; i++) {
        const tn_matrix part = tn_matrix_at(tn_rows(gradient, width), 0, i ? columns[0] : 0);
        if (own_rows[i] < rows) {
            TN_TRY(tn_gradient_add_rows(engine, entry->inputs[i], part, rows, columns[i]));
        } else if (tn_linked(entry->inputs[i])) {
            tn_target target;
            TN_TRY(tn_gradient_target(engine, entry->inputs[i], columns[i], &target));
            TN_TRY(tn_copy(engine, target.matrix, part, rows, columns[i], target.accumulate));
        }
    }
    return TN_OK;
}

static bool can_concat(const tn_tensor *a, const tn_tensor *b, int32_t axis) {
    if (a->rank != b->rank || axis < 0 || axis >= a->rank) return false;
    const bool repeats = rows_before(a, axis) == 1 || rows_before(b, axis) == 1;
    for (int32_t i = 0; i < a->rank; i++)
        if (a->shape[i] != b->shape[i] && i != axis && (i > axis || !repeats)) return false;
    return true;
}

tn_tensor *tn_op_concat(tn_instance *self, tn_tensor *a, tn_tensor *b, int32_t axis) {
    tn_engine *engine = tn_engine_of(self);
    if (!(a = tn_operand(engine, a)) || !(b = tn_operand(engine, b))) return NULL;
    if (!can_concat(a, b, axis))
        return tn_refuse_null(engine->error, "concat: %s and %s do not fit on axis %d", TN_SHAPE(a), TN_SHAPE(b), axis);
    const int64_t a_rows = rows_before(a, axis), b_rows = rows_before(b, axis), rows = tn_max(a_rows, b_rows);
    const int64_t a_columns = a->count / a_rows, b_columns = b->count / b_rows;
    tn_tensor like = a_rows < b_rows ? *b : *a;
    like.shape[axis] = a->shape[axis] + b->shape[axis];
    tn_tensor *out = tn_device_tensor(engine, tn_result_dtype(engine, a, b), like.rank, like.shape);
    const tn_matrix left = tn_rows(out, a_columns + b_columns), right = tn_matrix_at(left, 0, a_columns);
    if (!out || tn_copy(engine, left, tn_rows(a, a_rows < rows ? 0 : a_columns), rows, a_columns, false) != TN_OK ||
        tn_copy(engine, right, tn_rows(b, b_rows < rows ? 0 : b_columns), rows, b_columns, false) != TN_OK)
        return NULL;
    const tn_record record = {concat_backward, .args.sizes = {a_columns, b_columns, a_rows, b_rows}};
    return tn_tape_record(engine, out, &record, a, b, NULL);
}

int32_t *tn_checked_ids(tn_engine *engine, tn_tensor *ids, int64_t limit, bool labels, const char *what) {
    if (!tn_materialize(engine, ids)) return NULL;
    if (tn_dtype_is_float(ids->dtype) || ids->count == 0)
        return tn_refuse_null(engine->error, "%ss must be integers, not %s %s", what, tn_dtype_name(ids->dtype),
                              TN_SHAPE(ids));
    const int64_t *values = tn_read(engine, ids, TN_I64);
    int32_t *checked = values ? tn_scope_allocate(engine, ids->count, sizeof *checked) : NULL;
    for (int64_t i = 0; checked && i < ids->count; i++) {
        checked[i] = (int32_t)values[i];
        if ((values[i] >= 0 && values[i] < tn_min(limit, INT32_MAX)) || (labels && values[i] == TN_IGNORED_LABEL))
            continue;
        tn_report(engine->error, TN_BAD_INPUT, "%s %" PRId64 " is not between 0 and %" PRId64, what, values[i],
                  limit - 1);
        const tn_batch *batch = engine->pass ? engine->pass->batch : NULL;
        if (batch && ids->rank > 0 && ids->shape[0] == tn_batch_samples(batch)) {
            const int64_t per_sample = ids->count / ids->shape[0];
            tn_locate(engine->error, "sample %" PRId64 ", position %" PRId64, tn_batch_id(batch, i / per_sample),
                      i % per_sample);
        }
        return NULL;
    }
    return checked;
}

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

// Sorting here lets a device add up each id's rows in a fixed order, with no atomics.
static int32_t *rows_by_id(tn_engine *engine, tn_tensor *ids, int64_t left_out, int64_t *count) {
    const int32_t *values = tn_read(engine, ids, TN_I32);
    int64_t *keys = values ? tn_scope_allocate(engine, ids->count, sizeof *keys) : NULL;
    int32_t *order = keys ? tn_scope_allocate(engine, ids->count, sizeof *order) : NULL;
    if (!order) return NULL;
    *count = 0;
    for (int64_t i = 0; i < ids->count; i++)
        if (values[i] >= 0 && values[i] != left_out) keys[(*count)++] = (int64_t)values[i] << 32 | i;
    qsort(keys, (size_t)*count, sizeof *keys, ascending);
    for (int64_t i = 0; i < *count; i++) order[i] = (int32_t)(keys[i] & INT32_MAX);
    return order;
}

// The record has the width and the padding row.
static tn_status embedding_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_scatter_args args = {.ids = tn_data(entry->record.saved[0]), .columns = entry->record.args.sizes[0]};
    const int32_t *order = rows_by_id(engine, entry->record.saved[1], entry->record.args.sizes[1], &args.rows);
    if (!order || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    args.x = tn_rows(gradient, args.columns);
    TN_TRY(tn_gradient_zeroed(engine, entry->inputs[0], args.columns, &args.table));
    if (!args.rows) return TN_OK;
    args.order = tn_data(tn_upload(engine, order, TN_I32, args.rows));
    return args.order ? TN_LAUNCH(engine->device, scatter, &args) : tn_failure(engine->error);
}

tn_tensor *tn_op_embedding(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row) {
    return tn_embed_rows(self, table, 0, table ? table->shape[0] : 0, ids, padding_row);
}

tn_tensor *tn_embed_rows(tn_instance *self, tn_tensor *table, int64_t first, int64_t rows, tn_tensor *ids,
                         int64_t padding_row) {
    tn_engine *engine = tn_engine_of(self);
    const tn_narrow *narrow = tn_narrow_of(table);
    if (narrow && narrow->values.dtype == TN_4_BIT) narrow = NULL;
    if (!narrow && !(table = tn_operand(engine, table))) return NULL;
    const int32_t *checked = tn_checked_ids(engine, ids, rows, false, "id");
    tn_tensor *own = checked ? tn_host_tensor(engine, TN_I32, 1, &ids->count) : NULL;
    if (!own) return NULL;
    for (int64_t i = 0; i < ids->count; i++)
        ((int32_t *)tn_data(own))[i] = checked[i] - first < table->shape[0] ? checked[i] - (int32_t)first : -1;
    if (table->rank != 2 || ids->rank == TN_MAX_RANK || ids->count > INT32_MAX)
        return tn_refuse_null(engine->error, "embedding: table %s does not fit ids %s", TN_SHAPE(table), TN_SHAPE(ids));
    tn_tensor like = *ids, *uploaded = tn_upload(engine, tn_data(own), TN_I32, ids->count);
    const int64_t width = like.shape[like.rank++] = table->shape[1];
    tn_tensor *out = uploaded ? tn_device_tensor(engine, engine->dtype, like.rank, like.shape) : NULL;
    const tn_gather_args args = {tn_rows(out, width),
                                 tn_rows(narrow ? narrow->memory : table, width),
                                 tn_data(uploaded),
                                 ids->count,
                                 width,
                                 NULL};
    if (!out || TN_LAUNCH(engine->device, gather, &args) != TN_OK) return NULL;
    return tn_tape_record(engine, out,
                          &(tn_record){embedding_backward, {uploaded, own}, .args.sizes = {width, padding_row - first}},
                          table, NULL, NULL);
}

tn_tensor *tn_op_patches(tn_instance *self, tn_tensor *images, int64_t patch_size) {
    tn_engine *engine = tn_engine_of(self);
    if (!(images = tn_operand(engine, images))) return NULL;
    const int64_t *size = images->shape, p = patch_size;
    if (images->rank != 4 || p < 1 || p > size[2] || p > size[3])
        return tn_refuse_null(engine->error, "patches: %s are not images [B,C,H,W] of %" PRId64 " pixels or more",
                              TN_SHAPE(images), p);
    const int64_t shape[] = {size[0], (size[2] / p) * (size[3] / p), size[1] * p * p};
    tn_tensor *out = tn_device_tensor(engine, engine->dtype, 3, shape);
    const tn_patches_args args = {
        tn_rows(out, shape[2]), tn_rows(images, size[3]), size[0], size[1], size[2], size[3], p};
    return out && TN_LAUNCH(engine->device, patches, &args) == TN_OK ? out : NULL;
}
