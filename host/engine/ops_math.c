// Element-wise functions, constants and reductions, for plugins' own mathematics. Their derivatives are put together
// from the same few kernels, and nothing here is fused.
#include "host/engine/exchange.h"
#include "host/engine/head.h"
#include "host/engine/ops.h"

// Of operands with one shape. After a failure, any of them may be NULL.
static tn_tensor *map(tn_engine *engine, tn_map_function function, tn_tensor *a, tn_tensor *b, double factor) {
    return engine->error->status
               ? NULL
               : tn_map(engine, TN_F32, a, b, (tn_map_args){.function = function, .factor = (float)factor});
}

static tn_tensor *times(tn_engine *engine, tn_tensor *a, tn_tensor *b) { return map(engine, TN_MAP_MULTIPLY, a, b, 0); }
static tn_tensor *negated(tn_engine *engine, tn_tensor *x) { return map(engine, TN_MAP_SCALE, x, NULL, -1); }
static tn_tensor *one_less(tn_engine *engine, tn_tensor *x) {
    return map(engine, TN_MAP_SHIFT, negated(engine, x), NULL, 1);
}

static tn_tensor *slope_of(tn_engine *engine, tn_map_function function, tn_tensor *x, tn_tensor *y) {
    switch (function) {
    case TN_MAP_EXP: return y;
    case TN_MAP_LOG: return map(engine, TN_MAP_POWER, x, NULL, -1);
    case TN_MAP_SQRT: return map(engine, TN_MAP_POWER, map(engine, TN_MAP_SCALE, y, NULL, 2), NULL, -1);
    case TN_MAP_ABS: return map(engine, TN_MAP_SIGN, x, NULL, 0);
    case TN_MAP_TANH: return one_less(engine, times(engine, y, y));
    case TN_MAP_SIGMOID: return times(engine, y, one_less(engine, y));
    case TN_MAP_SOFTPLUS: return map(engine, TN_MAP_SIGMOID, x, NULL, 0);
    case TN_MAP_SIN: return map(engine, TN_MAP_COS, x, NULL, 0);
    default: return negated(engine, map(engine, TN_MAP_SIN, x, NULL, 0));
    }
}

static tn_status unary_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *slope =
        slope_of(engine, entry->record.args.map.function, entry->record.saved[0], entry->record.saved[1]);
    return tn_gradient_add(engine, entry->inputs[0], times(engine, slope, gradient));
}

tn_tensor *tn_op_unary(tn_instance *self, tn_tensor *x, tn_map_function function, double number) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *y = map(engine, function, x = tn_operand(engine, x), NULL, number);
    if (function == TN_MAP_SIGN || function == TN_MAP_ROUND) return y;
    const bool by_result =
        function == TN_MAP_EXP || function == TN_MAP_SQRT || function == TN_MAP_TANH || function == TN_MAP_SIGMOID;
    const tn_record record = {
        unary_backward, {by_result ? NULL : x, by_result ? y : NULL}, .args.map.function = function};
    return tn_tape_record(engine, y, function == TN_MAP_SHIFT ? &(tn_record){.backward = tn_pass_gradient} : &record, x,
                          NULL, NULL);
}

static tn_status soft_cap_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_map_args args = {.function = TN_MAP_SOFT_CAP_GRADIENT, .factor = entry->record.args.map.factor};
    return tn_gradient_add(engine, entry->inputs[0],
                           tn_map(engine, entry->dtype, gradient, entry->record.saved[0], args));
}

tn_tensor *tn_op_soft_cap(tn_instance *self, tn_tensor *x, double cap) {
    tn_engine *engine = tn_engine_of(self);
    const tn_map_args args = {.function = TN_MAP_SOFT_CAP, .factor = (float)cap};
    if (cap == 0) return x;
    if (tn_fusable(engine, x) && tn_head_is_fusable(engine, x)) return tn_head_cap(engine, x, args.factor);
    tn_tensor *y = (x = tn_operand(engine, x)) ? tn_map(engine, x->dtype, x, NULL, args) : NULL;
    return tn_tape_record(engine, y, &(tn_record){soft_cap_backward, {y}, .args.map = args}, x, NULL, NULL);
}

// The record's factor is the share of the gradient that the first operand gets where the two are equal.
static tn_status binary_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_map_args *args = &entry->record.args.map;
    tn_tensor *a = entry->record.saved[0], *b = entry->record.saved[1], *of_a;
    const bool larger = args->function == TN_MAP_MAXIMUM;
    if (args->function == TN_MAP_DIVIDE)
        of_a = map(engine, TN_MAP_DIVIDE, gradient, b, 0);
    else
        of_a = times(engine, map(engine, TN_MAP_EXCEEDS, larger ? a : b, larger ? b : a, args->factor), gradient);
    TN_TRY(tn_gradient_add(engine, entry->inputs[0], of_a));
    if (!tn_linked(entry->inputs[1])) return TN_OK;
    return tn_gradient_add(engine, entry->inputs[1],
                           args->function == TN_MAP_DIVIDE
                               ? negated(engine, times(engine, of_a, map(engine, TN_MAP_DIVIDE, a, b, 0)))
                               : map(engine, TN_MAP_ADD_SCALED, gradient, of_a, -1));
}

tn_tensor *tn_op_binary(tn_instance *self, tn_tensor *a, tn_tensor *b, tn_map_function function, double share) {
    static const char *const names[] = {[TN_MAP_DIVIDE] = "divide", "maximum", "minimum", "greater"};
    tn_engine *engine = tn_engine_of(self);
    if (!tn_broadcast_operands(engine, names[function], &a, &b)) return NULL;
    tn_tensor *y = map(engine, function, a, b, 0);
    if (function == TN_MAP_EXCEEDS) return y;
    return tn_tape_record(
        engine, y, &(tn_record){binary_backward, {a, b}, .args.map = {.function = function, .factor = (float)share}}, a,
        b, NULL);
}

static tn_tensor *fill(tn_engine *engine, int32_t rank, const int64_t *shape, tn_fill_args args) {
    tn_tensor *out = tn_operand(engine, tn_device_tensor(engine, TN_F32, rank, shape));
    args.out = tn_data(out);
    args.count = out ? out->count : 0;
    return out && TN_LAUNCH(engine->device, fill, &args) == TN_OK ? out : NULL;
}

tn_tensor *tn_op_full(tn_instance *self, int32_t rank, const int64_t *shape, double value) {
    return fill(tn_engine_of(self), rank, shape, (tn_fill_args){.mean = (float)value});
}

static tn_tensor *draw(tn_engine *engine, int32_t rank, const int64_t *shape, tn_random *random, bool uniform) {
    if (!random) return tn_fail_null(engine->error, "random values need a stream, from `random`");
    tn_tensor *out = fill(engine, rank, shape, (tn_fill_args){.key = random->key, random->position, 0, 1, uniform});
    random->position += out ? (uint64_t)out->count : 0;
    return out;
}

tn_tensor *tn_op_normal(tn_instance *self, int32_t rank, const int64_t *shape, tn_random *random) {
    return draw(tn_engine_of(self), rank, shape, random, false);
}

tn_tensor *tn_op_uniform(tn_instance *self, int32_t rank, const int64_t *shape, tn_random *random) {
    return draw(tn_engine_of(self), rank, shape, random, true);
}

tn_tensor *tn_op_clamp(tn_instance *self, tn_tensor *x, double low, double high) {
    if (!(x = tn_op_cast(self, x, TN_F32))) return NULL;
    if (low > -INFINITY) x = tn_op_binary(self, x, tn_op_full(self, x->rank, x->shape, low), TN_MAP_MAXIMUM, 1);
    return x && high < INFINITY ? tn_op_binary(self, x, tn_op_full(self, x->rank, x->shape, high), TN_MAP_MINIMUM, 1)
                                : x;
}

// The whole operand, with *axis counted from its start.
static tn_tensor *along(tn_engine *engine, tn_tensor *x, int32_t *axis) {
    if (!(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    if (*axis < -x->rank || *axis >= x->rank)
        return tn_refuse_null(engine->error, "%s has no axis %d", TN_SHAPE(x), *axis);
    *axis += *axis < 0 ? x->rank : 0;
    return x;
}

static tn_status sum_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_tensor *shaped = tn_shaped(engine, gradient, &entry->record.args.shapes.to);
    return tn_gradient_add(engine, entry->inputs[0], tn_expand(engine, shaped, &entry->record.args.shapes.from));
}

tn_tensor *tn_op_sum_along(tn_instance *self, tn_tensor *x, int32_t axis) {
    tn_engine *engine = tn_engine_of(self);
    if (!(x = along(engine, x, &axis))) return NULL;
    tn_tensor like = *x;
    like.count /= like.shape[axis];
    like.shape[axis] = 1;
    return tn_tape_record(engine, tn_sum_to(engine, x, &like), &(tn_record){sum_backward, .args.shapes = {*x, like}}, x,
                          NULL, NULL);
}

tn_tensor *tn_op_mean_along(tn_instance *self, tn_tensor *x, int32_t axis) {
    tn_tensor *sums = tn_op_sum_along(self, x, axis);
    return sums ? tn_op_scale(self, sums, (double)sums->count / (double)x->count) : NULL;
}

tn_tensor *tn_op_max_along(tn_instance *self, tn_tensor *x, int32_t axis) {
    if (!(x = along(tn_engine_of(self), x, &axis))) return NULL;
    int32_t axes[TN_MAX_RANK];
    for (int32_t i = 0; i < x->rank; i++) axes[i] = i + 1 == x->rank ? axis : i + (i >= axis);
    tn_tensor like = *x;
    like.shape[axis] = 1;
    return tn_op_reshape(self, tn_op_top_k(self, axis + 1 == x->rank ? x : tn_op_permute(self, x, axes), 1, NULL),
                         like.rank, like.shape);
}
