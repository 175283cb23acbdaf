// Ops that move values without changing them.
#include <inttypes.h>

#include "host/engine/ops.h"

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
    const tn_tensor *shaped = tn_shaped(engine, gradient, &entry->record.args.permute.like);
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

static tn_status expand_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_tensor *shaped = tn_shaped(engine, gradient, &entry->record.args.shapes.to);
    return tn_gradient_add(engine, entry->inputs[0], tn_sum_to(engine, shaped, &entry->record.args.shapes.from));
}

static tn_tensor *expand(tn_engine *engine, tn_tensor *x, const tn_tensor *like) {
    if (!(x = tn_operand(engine, x))) return NULL;
    if (x->count == like->count) return tn_shaped(engine, x, like);
    return tn_tape_record(engine, tn_expand(engine, x, like), &(tn_record){expand_backward, .args.shapes = {*x, *like}},
                          x, NULL, NULL);
}

bool tn_broadcast_operands(tn_engine *engine, const char *op, tn_tensor **a, tn_tensor **b) {
    if (!*a || !*b) return tn_materialize(engine, NULL) != NULL;
    tn_tensor like = (*a)->rank > (*b)->rank ? **a : **b;
    const tn_tensor *other = (*a)->rank > (*b)->rank ? *b : *a;
    for (int32_t i = like.rank - other->rank, j = 0; j < other->rank; i++, j++) {
        if (like.shape[i] != other->shape[j] && like.shape[i] != 1 && other->shape[j] != 1)
            return tn_report(engine->error, TN_BAD_INPUT, "%s: shapes %s and %s do not fit", op, TN_SHAPE(*a),
                             TN_SHAPE(*b)),
                   false;
        if (like.shape[i] == 1) like.shape[i] = other->shape[j];
    }
    const tn_tensor *result = tn_handle(engine, TN_F32, like.rank, like.shape);
    return result && (*a = expand(engine, *a, result)) && (*b = expand(engine, *b, result));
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

// For images that need a gradient, which the kernel has none of.
static tn_tensor *patches_by_ops(tn_instance *self, tn_tensor *images, int64_t p) {
    const int64_t samples = images->shape[0], channels = images->shape[1], down = images->shape[2] / p,
                  across = images->shape[3] / p;
    tn_tensor *x = tn_op_slice(self, tn_op_slice(self, images, 2, 0, down * p), 3, 0, across * p);
    x = tn_op_reshape(self, x, 6, (int64_t[]){samples, channels, down, p, across, p});
    x = tn_op_permute(self, x, (int32_t[]){0, 2, 4, 1, 3, 5});
    return tn_op_cast(self, tn_op_reshape(self, x, 3, (int64_t[]){samples, down * across, channels * p * p}), 0);
}

tn_tensor *tn_op_patches(tn_instance *self, tn_tensor *images, int64_t patch_size) {
    tn_engine *engine = tn_engine_of(self);
    if (!(images = tn_operand(engine, images))) return NULL;
    const int64_t *size = images->shape, p = patch_size;
    if (images->rank != 4 || p < 1 || p > size[2] || p > size[3])
        return tn_refuse_null(engine->error, "patches: %s are not images [B,C,H,W] of %" PRId64 " pixels or more",
                              TN_SHAPE(images), p);
    if (tn_tape_is_activation(engine, images)) return patches_by_ops(self, images, p);
    const int64_t shape[] = {size[0], (size[2] / p) * (size[3] / p), size[1] * p * p};
    tn_tensor *out = tn_device_tensor(engine, engine->dtype, 3, shape);
    const tn_patches_args args = {
        tn_rows(out, shape[2]), tn_rows(images, size[3]), size[0], size[1], size[2], size[3], p};
    return out && TN_LAUNCH(engine->device, patches, &args) == TN_OK ? out : NULL;
}
