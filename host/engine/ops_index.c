// Ops that choose rows or elements by their indices. A plugin's indices are checked and sorted on the host, so a device
// adds up the gradients of one row in a fixed order.
#include <inttypes.h>
#include <stdlib.h>

#include "host/engine/batch.h"
#include "host/engine/exchange.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

int32_t *tn_checked_ids(tn_engine *engine, tn_tensor *ids, int64_t limit, bool labels, const char *what) {
    if (!tn_materialize(engine, ids)) return NULL;
    if (tn_dtype_is_float(ids->dtype) || ids->count == 0)
        return tn_refuse_null(engine->error, "%ss must be integers, not %s %s", what, tn_dtype_name(ids->dtype),
                              TN_SHAPE(ids));
    // A dry run's device has no indices to read, so it gets the first.
    const bool unknown = !tn_on_host(ids) && engine->device->counting;
    const int64_t *values =
        unknown ? tn_scope_allocate(engine, ids->count, sizeof *values) : tn_read(engine, ids, TN_I64);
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

// table[ids[i]] += x[i], but for a negative id and the one that is left out.
static tn_status scatter(tn_engine *engine, tn_matrix table, tn_tensor *x, tn_tensor *ids, tn_tensor *uploaded,
                         int64_t left_out) {
    tn_scatter_args args = {.table = table, .ids = tn_data(uploaded), .columns = table.stride};
    const int32_t *order = rows_by_id(engine, ids, left_out, &args.rows);
    if (!order || !tn_materialize(engine, x)) return tn_failure(engine->error);
    args.x = tn_rows(x, args.columns);
    if (!args.rows) return TN_OK;
    args.order = tn_data(tn_upload(engine, order, TN_I32, args.rows));
    return args.order ? TN_LAUNCH(engine->device, scatter, &args) : tn_failure(engine->error);
}

// The record has the ids on the device and on the host, the width and the padding row.
static tn_status gather_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_matrix table;
    TN_TRY(tn_gradient_zeroed(engine, entry->inputs[0], entry->record.args.sizes[0], &table));
    return scatter(engine, table, gradient, entry->record.saved[1], entry->record.saved[0],
                   entry->record.args.sizes[1]);
}

// Rows of `width` elements by ids in host memory, into a tensor with the type and shape of `like`. `values` are the
// table's, however they are stored.
static tn_tensor *gather(tn_engine *engine, const tn_tensor *table, const tn_tensor *values, tn_tensor *ids,
                         const tn_tensor *like, int64_t width, int64_t padding_row) {
    if (!ids) return NULL;
    if (ids->count > INT32_MAX || table->count / width > INT32_MAX)
        return tn_refuse_null(engine->error, "%s is too large to index; lower micro_batch_size", TN_SHAPE(like));
    tn_tensor *uploaded = tn_upload(engine, tn_data(ids), TN_I32, ids->count);
    tn_tensor *out = uploaded ? tn_device_tensor(engine, like->dtype, like->rank, like->shape) : NULL;
    const tn_gather_args args = {
        tn_rows(out, width), tn_rows(values, width), tn_data(uploaded), ids->count, width, NULL};
    if (!out || TN_LAUNCH(engine->device, gather, &args) != TN_OK) return NULL;
    return tn_tape_record(engine, out,
                          &(tn_record){gather_backward, {uploaded, ids}, .args.sizes = {width, padding_row}}, table,
                          NULL, NULL);
}

tn_tensor *tn_op_embedding(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row) {
    return tn_embed_rows(self, table, 0, table ? table->shape[0] : 0, ids, padding_row);
}

tn_tensor *tn_embed_rows(tn_instance *self, tn_tensor *table, int64_t first, int64_t rows, tn_tensor *ids,
                         int64_t padding_row) {
    tn_engine *engine = tn_engine_of(self);
    const tn_narrow *narrow = table ? tn_narrow_of(engine, table) : NULL;
    if (narrow && narrow->values.dtype == TN_4_BIT) narrow = NULL;
    if (!narrow && !(table = tn_operand(engine, table))) return NULL;
    const int32_t *checked = tn_checked_ids(engine, ids, rows, false, "id");
    tn_tensor *own = checked ? tn_host_tensor(engine, TN_I32, 1, &ids->count) : NULL;
    if (!own) return NULL;
    for (int64_t i = 0; i < ids->count; i++)
        ((int32_t *)tn_data(own))[i] = checked[i] - first < table->shape[0] ? checked[i] - (int32_t)first : -1;
    if (table->rank != 2 || ids->rank == TN_MAX_RANK)
        return tn_refuse_null(engine->error, "embedding: table %s does not fit ids %s", TN_SHAPE(table), TN_SHAPE(ids));
    tn_tensor like = *ids;
    like.dtype = engine->dtype;
    like.shape[like.rank++] = table->shape[1];
    return gather(engine, table, narrow ? narrow->memory : table, own, &like, table->shape[1], padding_row - first);
}

// Of single elements: the place in x [...,width] of each of the indices [...,K].
static tn_tensor *flat_ids(tn_engine *engine, tn_tensor *indices, int64_t width) {
    const int32_t *checked = tn_checked_ids(engine, indices, width, false, "index");
    tn_tensor *ids = checked ? tn_host_tensor(engine, TN_I32, 1, &indices->count) : NULL;
    for (int64_t i = 0; ids && i < ids->count; i++)
        ((int32_t *)tn_data(ids))[i] = (int32_t)(i / tn_width(indices) * width + checked[i]);
    return ids;
}

tn_tensor *tn_op_take(tn_instance *self, tn_tensor *x, tn_tensor *indices) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = tn_operand(engine, tn_whole(engine, x))) || !tn_materialize(engine, indices)) return NULL;
    if (!indices->count || indices->count / tn_width(indices) != x->count / tn_width(x))
        return tn_refuse_null(engine->error, "take: %s needs a row for each of %s", TN_SHAPE(indices), TN_SHAPE(x));
    tn_tensor like = *indices;
    like.dtype = x->dtype;
    return gather(engine, x, x, flat_ids(engine, indices, tn_width(x)), &like, 1, TN_NO_ROW);
}

// The indices stay on the device, so it needs no wait.
static tn_status top_k_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_tensor *places = entry->record.saved[0];
    const int64_t k = tn_width(places);
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    tn_top_k_backward_args args = {.value_gradients = tn_rows(gradient, k), tn_data(places), places->count / k, k};
    TN_TRY(tn_gradient_zeroed(engine, entry->inputs[0], entry->record.args.sizes[0], &args.x_gradient));
    return TN_LAUNCH(engine->device, top_k_backward, &args);
}

tn_tensor *tn_op_top_k(tn_instance *self, tn_tensor *x, int64_t k, tn_tensor **indices) {
    tn_engine *engine = tn_engine_of(self);
    if (indices) *indices = NULL;
    if (!(x = tn_op_cast(self, tn_whole(engine, x), TN_F32))) return NULL;
    if (x->rank < 1 || k < 1 || k > tn_width(x) || x->count > INT32_MAX)
        return tn_refuse_null(engine->error, "top_k: the rows of %s have no %" PRId64 " largest", TN_SHAPE(x), k);
    tn_tensor like = *x;
    like.shape[like.rank - 1] = k;
    tn_tensor *places = tn_device_tensor(engine, TN_I32, like.rank, like.shape);
    tn_tensor *out = places ? tn_device_tensor(engine, TN_F32, like.rank, like.shape) : NULL;
    const tn_top_k_args args = {tn_data(out), tn_data(places), tn_data(x), x->count / tn_width(x), tn_width(x), k};
    if (!out || TN_LAUNCH(engine->device, top_k, &args) != TN_OK) return NULL;
    if (indices) *indices = places;
    return tn_tape_record(engine, out, &(tn_record){top_k_backward, {places}, .args.sizes = {args.width}}, x, NULL,
                          NULL);
}

static tn_status scatter_add_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_tensor *ids = entry->record.saved[0];
    const int64_t width = entry->record.args.sizes[0];
    tn_tensor *of_x = tn_device_vector(engine, entry->dtype, ids->count * width);
    if (!of_x || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_gather_args args = {tn_rows(of_x, width), tn_rows(gradient, width), tn_data(ids), ids->count, width, NULL};
    TN_TRY(TN_LAUNCH(engine->device, gather, &args));
    return tn_gradient_add(engine, entry->inputs[0], of_x);
}

tn_tensor *tn_op_scatter_add(tn_instance *self, tn_tensor *x, tn_tensor *ids, int64_t rows) {
    tn_engine *engine = tn_engine_of(self);
    const int32_t *checked =
        (x = tn_operand(engine, tn_whole(engine, x))) ? tn_checked_ids(engine, ids, rows, false, "id") : NULL;
    if (!checked) return NULL;
    if (ids->count != x->count / tn_width(x))
        return tn_refuse_null(engine->error, "scatter_add: %s needs an id for each row, not %s", TN_SHAPE(x),
                              TN_SHAPE(ids));
    tn_tensor *own = tn_borrowed_tensor(engine, TN_I32, 1, &ids->count, checked),
              *uploaded = tn_upload(engine, checked, TN_I32, ids->count);
    tn_tensor *out = own && uploaded ? tn_device_tensor(engine, TN_F32, 2, (int64_t[]){rows, tn_width(x)}) : NULL;
    if (!out || tn_zero(engine, out) || scatter(engine, tn_rows(out, tn_width(x)), x, own, uploaded, TN_NO_ROW))
        return NULL;
    return tn_tape_record(engine, out, &(tn_record){scatter_add_backward, {uploaded}, .args.sizes = {tn_width(x)}}, x,
                          NULL, NULL);
}
