#include "host/engine/ops_sharded.h"

#include "host/base/versioned.h"
#include "host/engine/exchange.h"
#include "host/engine/flatten.h"
#include "host/engine/ops.h"

static tn_tensor *whole(tn_instance *self, tn_tensor *x) { return tn_whole(tn_engine_of(self), x); }

// No parts if the caller is to have it whole.
static tn_cut cut_of(tn_instance *self, const tn_tensor *x) {
    return tn_is_sharded(x) && tn_caller_of(self)->keeps_shards ? tn_body_of(x)->cut : (tn_cut){0};
}

static bool by_tokens(tn_cut cut) { return cut.parts && cut.axis == TN_BY_TOKENS; }
static bool on_an_axis(tn_cut cut) { return cut.parts && cut.axis != TN_BY_TOKENS; }
static bool by_features(tn_cut cut, const tn_tensor *x) { return cut.parts && cut.axis == x->rank - 1; }

static int64_t first_part(tn_instance *self, tn_cut cut) {
    const tn_group *group = tn_engine_of(self)->groups[TN_TENSOR_GROUP];
    return tn_share_start(cut.parts, group->rank, group->size);
}

// An element-wise op's operand, and its result.
static tn_tensor *own(tn_instance *self, tn_tensor *x) { return cut_of(self, x).parts ? tn_local(x) : whole(self, x); }
static tn_tensor *as(tn_instance *self, const tn_tensor *x, tn_tensor *result) {
    return cut_of(self, x).parts ? tn_sharded(tn_engine_of(self), x, cut_of(self, x), result) : result;
}

static tn_tensor *column_product(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout) {
    tn_engine *engine = tn_engine_of(self);
    tn_cut cut = cut_of(self, weight);
    tn_tensor like = *x;
    like.shape[like.rank - 1] = weight->shape[cut.axis];
    bias = tn_shard(engine, bias, (tn_cut){0, cut.parts, cut.sections});
    cut.axis = like.rank - 1;
    return tn_sharded(engine, &like, cut,
                      tn_op_linear(self, tn_copy_to_ranks(engine, x), tn_local(weight), bias, layout));
}

static tn_tensor *row_product(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout) {
    tn_engine *engine = tn_engine_of(self);
    const tn_cut cut = cut_of(self, weight);
    x = tn_shard(engine, x, (tn_cut){x->rank - 1, cut.parts, cut.sections});
    tn_tensor *out = tn_reduce_from_ranks(engine, tn_op_linear(self, x, tn_local(weight), NULL, layout));
    return bias ? tn_sharded_add(self, out, bias) : out;
}

tn_tensor *tn_sharded_linear(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, int32_t layout) {
    const tn_cut cut = cut_of(self, weight);
    const int outputs = layout == TN_OUT_IN ? 0 : 1;
    if (!cut.parts || !x || x->rank < 1 || weight->rank != 2 || tn_width(x) != weight->shape[1 - outputs] ||
        (bias && (bias->rank != 1 || bias->count != weight->shape[outputs]))) {
        x = whole(self, x);
        weight = whole(self, weight);
        return tn_op_linear(self, x, weight, whole(self, bias), layout);
    }
    return (cut.axis == outputs ? column_product : row_product)(self, x, weight, bias, layout);
}

tn_tensor *tn_sharded_grouped_linear(tn_instance *self, tn_tensor *x, tn_groups groups) {
    tn_engine *engine = tn_engine_of(self);
    const tn_tensor *first = groups.weights[0];
    const tn_cut cut = cut_of(self, first);
    tn_tensor **shards = tn_scope_allocate(engine, groups.count, sizeof(tn_tensor *));
    if (!shards) return NULL;
    for (int64_t i = 0; i < groups.count; i++) {
        tn_tensor *weight = groups.weights[i];
        const tn_cut other = cut_of(self, weight);
        shards[i] = cut.parts ? tn_local(weight) : weight;
        if (tn_is_sharded(shards[i]) || !tn_leaf_of(weight) || memcmp(&cut, &other, sizeof cut) != 0)
            return tn_linear_by_group(self, x, groups, tn_sharded_linear);
    }
    groups.weights = shards;
    if (!cut.parts) return tn_op_grouped_linear(self, whole(self, x), groups);
    if (cut.axis == 1)
        return tn_reduce_from_ranks(engine, tn_op_grouped_linear(self, tn_shard(engine, x, cut), groups));
    const tn_tensor like = {.rank = 2, .shape = {x->shape[0], first->shape[0]}};
    return tn_sharded(engine, &like, (tn_cut){1, cut.parts, cut.sections},
                      tn_op_grouped_linear(self, tn_copy_to_ranks(engine, x), groups));
}

// Joining the halves copies each row once for each halving, and not once for each group.
tn_tensor *tn_linear_by_group(tn_instance *self, tn_tensor *x, tn_groups groups, tn_linear_function *linear) {
    tn_tensor **results = tn_scope_allocate(tn_engine_of(self), groups.count, sizeof(tn_tensor *));
    int64_t count = 0;
    if (by_tokens(cut_of(self, x))) x = whole(self, x);
    for (int64_t i = 0, row = 0; results && i < groups.count; row += groups.rows[i++])
        if (groups.rows[i])
            results[count++] =
                linear(self, tn_sharded_slice(self, x, 0, row, groups.rows[i]), groups.weights[i], NULL, TN_OUT_IN);
    for (int64_t apart = 1; apart < count; apart *= 2)
        for (int64_t i = 0; i + apart < count; i += 2 * apart)
            results[i] = tn_sharded_concat(self, results[i], results[i + apart], 0);
    return results ? results[0] : NULL;
}

tn_tensor *tn_sharded_embedding(tn_instance *self, tn_tensor *table, tn_tensor *ids, int64_t padding_row) {
    const tn_cut cut = cut_of(self, table);
    if (!cut.parts || cut.axis != 0 || cut.sections != 1)
        return tn_op_embedding(self, whole(self, table), ids, padding_row);
    const int64_t rows = table->shape[0], first = first_part(self, cut) * (rows / cut.parts);
    return tn_reduce_from_ranks(tn_engine_of(self),
                                tn_embed_rows(self, tn_local(table), first, rows, ids, padding_row));
}

// Each rank's rows, be they tokens or heads, give the weights a part of their gradient.
static tn_tensor *normalize(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon,
                            bool uncentred) {
    tn_engine *engine = tn_engine_of(self);
    const tn_cut cut = cut_of(self, x);
    tn_tensor *(*const use)(tn_engine *, tn_tensor *) = cut.parts && !by_features(cut, x) ? tn_copy_to_ranks : tn_whole;
    if (use == tn_whole) x = whole(self, x);
    weight = use(engine, weight);
    return as(self, x,
              uncentred ? tn_op_rms_norm(self, tn_local(x), weight, epsilon)
                        : tn_op_layer_norm(self, tn_local(x), weight, use(engine, bias), epsilon));
}

tn_tensor *tn_sharded_layer_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon) {
    return normalize(self, x, weight, bias, epsilon, false);
}

tn_tensor *tn_sharded_rms_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, double epsilon) {
    return normalize(self, x, weight, NULL, epsilon, true);
}

tn_tensor *tn_sharded_rotary(tn_instance *self, tn_tensor *x, tn_tensor *frequencies, tn_tensor *positions) {
    const tn_cut cut = cut_of(self, x);
    const int64_t head_size = frequencies ? 2 * frequencies->count : 0;
    if (!by_features(cut, x) || !head_size || tn_grid_of(x, cut).unit % head_size != 0) x = whole(self, x);
    return as(self, x, tn_op_rotary(self, tn_local(x), frequencies, positions));
}

static bool has_whole_heads(tn_instance *self, tn_tensor *const in[3], const tn_attention *how) {
    const tn_cut cut = cut_of(self, in[0]);
    const int64_t kv_heads = how->kv_heads ? how->kv_heads : how->heads;
    if (!by_features(cut, in[0]) || how->heads % cut.parts != 0 || kv_heads % cut.parts != 0) return false;
    if (!in[1] && !in[2]) return cut.sections == 3 && kv_heads == how->heads;
    for (int i = 0; i < 3; i++) {
        const tn_cut other = cut_of(self, in[i]);
        if (!by_features(other, in[i]) || other.parts != cut.parts || other.sections != 1) return false;
    }
    return true;
}

tn_tensor *tn_sharded_attention(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v,
                                const tn_attention *given) {
    tn_tensor *in[3] = {q, k, v};
    tn_attention copy, *how = &copy;
    if (TN_COPY_IN(tn_engine_of(self)->error, tn_attention, positions, how, given) != TN_OK) return NULL;
    how->key_bias = whole(self, how->key_bias);
    __typeof__(tn_attend) *attend = tn_pass_is_flattened(tn_engine_of(self)) ? tn_attend_flattened : tn_attend;
    if (!has_whole_heads(self, in, how)) {
        for (int i = 0; i < 3; i++) in[i] = whole(self, in[i]);
        return attend(self, in[0], in[1], in[2], how, 0);
    }
    const tn_cut cut = cut_of(self, q);
    const int64_t parts = tn_width(tn_local(q)) / (tn_width(q) / cut.parts);
    tn_attention own_heads = *how;
    own_heads.heads = how->heads / cut.parts * parts;
    own_heads.kv_heads = how->kv_heads / cut.parts * parts;
    tn_tensor like = *q;
    like.shape[cut.axis] /= cut.sections;
    return tn_sharded(tn_engine_of(self), &like, (tn_cut){cut.axis, cut.parts, 1},
                      attend(self, tn_local(q), tn_local(k), tn_local(v), &own_heads,
                             how->heads / cut.parts * first_part(self, cut)));
}

tn_tensor *tn_sharded_dropout(tn_instance *self, tn_tensor *x, double probability) {
    const tn_cut cut = cut_of(self, x);
    if (!by_tokens(cut)) return tn_op_dropout(self, probability == 0 && cut.parts ? x : whole(self, x), probability);
    return as(self, x, tn_drop_rows(self, tn_local(x), first_part(self, cut), x, probability));
}

tn_tensor *tn_sharded_activation(tn_instance *self, tn_tensor *x, int32_t function) {
    return as(self, x, tn_op_activation(self, own(self, x), function));
}

tn_tensor *tn_sharded_scale(tn_instance *self, tn_tensor *x, double factor) {
    return as(self, x, tn_op_scale(self, own(self, x), factor));
}

// Replaces two operands by what this rank works on, and returns the one whose cut the result has, or NULL.
static const tn_tensor *align(tn_instance *self, tn_tensor **a, tn_tensor **b) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor **leader = cut_of(self, *a).parts ? a : b, **other = leader == a ? b : a;
    const tn_tensor *like = *leader;
    const tn_cut cut = cut_of(self, like);
    if (cut.parts && *other && memcmp(like->shape, (*other)->shape, sizeof like->shape) == 0) {
        *other = tn_shard(engine, *other, cut);
    } else if (by_tokens(cut) && *other && (*other)->rank == 1 && (*other)->count == tn_width(like)) {
        *other = tn_copy_to_ranks(engine, *other);
    } else {
        *a = whole(self, *a);
        *b = whole(self, *b);
        return NULL;
    }
    *leader = tn_local(*leader);
    return like;
}

tn_tensor *tn_sharded_gate(tn_instance *self, tn_tensor *gate, tn_tensor *value, int32_t function) {
    const tn_tensor *like = align(self, &gate, &value);
    return as(self, like, tn_op_gate(self, gate, value, function));
}

tn_tensor *tn_sharded_add(tn_instance *self, tn_tensor *a, tn_tensor *b) {
    const tn_tensor *like = align(self, &a, &b);
    return as(self, like, tn_op_add(self, a, b));
}

tn_tensor *tn_sharded_multiply(tn_instance *self, tn_tensor *a, tn_tensor *b) {
    const tn_tensor *like = align(self, &a, &b);
    return as(self, like, tn_op_multiply(self, a, b));
}

tn_tensor *tn_sharded_sum(tn_instance *self, tn_tensor *x) {
    tn_tensor *sum = tn_op_sum(self, tn_local(x));
    return tn_is_sharded(x) ? tn_reduce_from_ranks(tn_engine_of(self), sum) : sum;
}

tn_tensor *tn_sharded_patches(tn_instance *self, tn_tensor *images, int64_t patch_size) {
    return tn_op_patches(self, whole(self, images), patch_size);
}

// The cut that gives each rank the same elements of a tensor of the shape `like`. It has no parts if there is none.
static tn_cut same_elements(const tn_tensor *x, tn_cut cut, const tn_tensor *like) {
    const int64_t rows = tn_grid_of(x, cut).rows;
    for (int64_t axis = 0, before = 1; axis < like->rank && rows % before == 0; before *= like->shape[axis++])
        if (like->shape[axis] % (rows / before * cut.parts) == 0) return (tn_cut){axis, cut.parts, rows / before};
    return (tn_cut){0};
}

tn_tensor *tn_sharded_reshape(tn_instance *self, tn_tensor *x, int32_t rank, const int64_t *shape) {
    tn_engine *engine = tn_engine_of(self);
    tn_cut cut = cut_of(self, x);
    const tn_tensor *like = on_an_axis(cut) ? tn_handle(engine, x->dtype, rank, shape) : NULL;
    if (!like || like->count != x->count || !(cut = same_elements(x, cut, like)).parts)
        return tn_op_reshape(self, whole(self, x), rank, shape);
    const tn_tensor shard = tn_shard_shape(like, cut, engine->groups[TN_TENSOR_GROUP]);
    return tn_sharded(engine, like, cut, tn_op_reshape(self, tn_local(x), rank, shard.shape));
}

// On the axis that is cut, only whole sections stay sharded.
tn_tensor *tn_sharded_slice(tn_instance *self, tn_tensor *x, int32_t axis, int64_t start, int64_t length) {
    tn_cut cut = cut_of(self, x);
    const int64_t section = on_an_axis(cut) && axis == cut.axis ? x->shape[axis] / cut.sections : 1;
    if (!on_an_axis(cut) || start % section != 0 || length % section != 0)
        return tn_op_slice(self, whole(self, x), axis, start, length);
    const int64_t own = axis == cut.axis ? tn_local(x)->shape[axis] / cut.sections : 1;
    tn_tensor *part = tn_op_slice(self, tn_local(x), axis, start / section * own, length / section * own);
    if (!part) return NULL;
    tn_tensor like = *x;
    like.shape[axis] = length;
    if (axis == cut.axis) cut.sections = length / section;
    return tn_sharded(tn_engine_of(self), &like, cut, part);
}

tn_tensor *tn_sharded_concat(tn_instance *self, tn_tensor *a, tn_tensor *b, int32_t axis) {
    const tn_cut cut = cut_of(self, a), other = cut_of(self, b);
    if (!on_an_axis(cut) || axis == cut.axis || memcmp(&cut, &other, sizeof cut) != 0) {
        a = whole(self, a);
        return tn_op_concat(self, a, whole(self, b), axis);
    }
    tn_tensor *joined = tn_op_concat(self, tn_local(a), tn_local(b), axis);
    if (!joined) return NULL;
    tn_tensor like = *joined;
    like.shape[cut.axis] = a->shape[cut.axis];
    return tn_sharded(tn_engine_of(self), &like, cut, joined);
}

tn_tensor *tn_sharded_permute(tn_instance *self, tn_tensor *x, const int32_t *axes) {
    return tn_op_permute(self, whole(self, x), axes);
}

tn_tensor *tn_sharded_detach(tn_instance *self, tn_tensor *x) { return as(self, x, tn_op_detach(self, own(self, x))); }

tn_tensor *tn_sharded_cast(tn_instance *self, tn_tensor *x, tn_dtype dtype) {
    return as(self, x, tn_op_cast(self, own(self, x), dtype));
}

tn_tensor *tn_sharded_unary(tn_instance *self, tn_tensor *x, tn_map_function function, double number) {
    return as(self, x, tn_op_unary(self, own(self, x), function, number));
}

tn_tensor *tn_sharded_binary(tn_instance *self, tn_tensor *a, tn_tensor *b, tn_map_function function) {
    const tn_tensor *like = align(self, &a, &b);
    return as(self, like, tn_op_binary(self, a, b, function, 0.5));
}

tn_tensor *tn_sharded_clamp(tn_instance *self, tn_tensor *x, double low, double high) {
    return as(self, x, tn_op_clamp(self, own(self, x), low, high));
}

tn_tensor *tn_sharded_soft_cap(tn_instance *self, tn_tensor *x, double cap) {
    return as(self, x, tn_op_soft_cap(self, own(self, x), cap));
}
