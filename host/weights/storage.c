#include "host/weights/storage.h"

#include "host/engine/compute.h"
#include "host/weights/quantized.h"

enum { AT_ONCE = 1 << 20 };

static void draw(float *values, int64_t first, int64_t count, const tn_weight *weight, uint64_t seed) {
    (weight->spec.flags & TN_UNIFORM ? tn_random_fill_uniform : tn_random_fill_normal)(
        values, first, count, tn_key_text(seed, weight->parameter.name), weight->spec.mean, weight->spec.deviation);
}

// A little at a time, so that a rank makes and holds only its own values.
// `tensor` is the weight's shard from element `first` on. With no values, they are drawn by `seed`, as fp32.
static tn_status write_shard(tn_engine *engine, tn_tensor *tensor, int64_t first, const tn_weight *weight,
                             const void *values, tn_dtype dtype, uint64_t seed) {
    tn_device *device = engine->device;
    const tn_place place = tn_own_place(weight->parameter.value, weight->cut, engine->groups[TN_TENSOR_GROUP]);
    const int64_t room = tn_min(tensor->count, AT_ONCE), size = tn_dtype_size(tensor->dtype);
    char *some = device->counting ? NULL : tn_scope_allocate(engine, room, size);
    for (int64_t done = 0; some && done < tensor->count; done += AT_ONCE) {
        const int64_t count = tn_min(tensor->count - done, AT_ONCE);
        for (int64_t i = 0, run; i < count; i += run) {
            const int64_t index = tn_index_of(place, first + done + i, &run);
            run = tn_min(run, count - i);
            if (values)
                tn_convert(some + i * size, tensor->dtype, (const char *)values + index * tn_dtype_size(dtype), dtype,
                           run);
            else
                draw((float *)some + i, index, run, weight, seed);
        }
        TN_TRY(device->runtime->upload(device, (char *)tn_data(tensor) + done * size, some, count * size));
    }
    return engine->error->status;
}

tn_status tn_state_fill(tn_engine *engine, const tn_weight *weight, const tn_state *state, const void *values,
                        tn_dtype dtype) {
    if (state->shaped && tn_weight_is_here(weight))
        return engine->device->runtime->upload(engine->device, tn_data(state->tensor), values, tn_bytes(state->tensor));
    const int64_t first = state->piece ? tn_own_piece(weight->master->count, engine->groups[TN_ZERO_GROUP]).first : 0;
    return tn_weight_is_here(weight)
               ? TN_SCOPED(engine, write_shard(engine, state->tensor, first, weight, values, dtype, 0))
               : TN_OK;
}

// The handle stays the same, since a plugin may have it.
static tn_status give_memory(tn_engine *engine, tn_tensor *handle) {
    const tn_scope scope = tn_scope_open(engine);
    const tn_tensor *memory = tn_device_vector(engine, TN_F32, handle->count);
    if (memory) tn_share_buffer(handle, memory);
    return tn_scope_close(engine, scope);
}

static tn_dtype if_16_bit(tn_dtype dtype) { return dtype == TN_BF16 || dtype == TN_F16 ? dtype : 0; }

// ---- Resident ----

static tn_status fill_master(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    tn_weight *weight = tn_weight_at(leaf);
    weight->exact_dtype = if_16_bit(dtype);
    TN_TRY(give_memory(engine, weight->master));
    return TN_SCOPED(engine, write_shard(engine, weight->master, 0, weight, values, dtype, seed));
}

static tn_status refuse_if_fixed(tn_engine *engine, tn_leaf *leaf) {
    const tn_parameter *parameter = &tn_weight_at(leaf)->parameter;
    if (!parameter->fixed) return TN_OK;
    return tn_refuse(engine->error, "it changes %s, which is part of an adapter's base and would not be saved",
                     parameter->name);
}

static tn_status refresh_copy(tn_engine *engine, tn_leaf *leaf) {
    tn_weight *weight = tn_weight_at(leaf);
    weight->exact_dtype = 0;
    return weight->copy ? tn_copy_tensor(engine, tn_rows(weight->copy, 0), weight->master, false) : TN_OK;
}

static tn_tensor *acquire_resident(tn_engine *engine, tn_leaf *leaf, tn_dtype dtype) {
    tn_weight *weight = tn_weight_at(leaf);
    const tn_buffer *master = tn_body_of(weight->master)->buffer;
    if (!master) return tn_fail_null(engine->error, "%s has no values yet", weight->parameter.name);
    if (weight->lent) return tn_operand_as(engine, weight->master, dtype);
    if (dtype == TN_F32 || weight->copy) return dtype == TN_F32 ? weight->master : weight->copy;
    tn_tensor *copy = tn_operand_as(engine, weight->master, dtype);
    // A dry run may use a teacher that is on the real device, and must leave nothing with it.
    return master->device == engine->device ? tn_hold(&weight->copy, copy) : copy;
}

static tn_tensor *resident_gradient(tn_engine *engine, tn_leaf *leaf, bool *accumulate) {
    tn_weight *weight = tn_weight_at(leaf);
    if (!weight->gradient &&
        !tn_hold(&weight->gradient, tn_weight_new_tensor(engine, weight, weight->master, TN_F32, TN_ROLE_GRADIENT)))
        return NULL;
    if (!tn_body_of(weight->gradient)->buffer && give_memory(engine, weight->gradient) != TN_OK) return NULL;
    *accumulate = weight->has_gradient;
    weight->has_gradient = true;
    weight->gradient_scale = 1;
    return weight->gradient;
}

static tn_tensor *kept_resident(tn_leaf *leaf, tn_dtype dtype) {
    const tn_weight *weight = tn_weight_at(leaf);
    return weight->lent ? NULL : dtype == TN_F32 ? weight->master : weight->copy;
}

const tn_storage tn_resident_storage = {fill_master,     acquire_resident, resident_gradient,
                                        refuse_if_fixed, refresh_copy,     kept_resident};

// ---- Narrow ----

void tn_weight_unload(tn_weight *weight) {
    tn_drop_values(weight->master);
    tn_hold(&weight->copy, NULL);
    tn_release(weight->leaf.narrow.memory);
    weight->leaf.narrow = (tn_narrow){0};
}

// NULL stands for an earlier failure.
static tn_status keep_narrow(tn_engine *engine, tn_weight *weight, tn_tensor *values) {
    if (!values) return tn_failure(engine->error);
    tn_weight_unload(weight);
    weight->leaf.narrow = (tn_narrow){tn_retain(values), .values = tn_rows(values, 0)};
    weight->leaf.storage = &tn_narrow_storage;
    return TN_OK;
}

static tn_status store_narrow(tn_engine *engine, tn_weight *weight, const void *values, tn_dtype dtype, uint64_t seed) {
    const tn_dtype kept = weight->frozen_dtype ? weight->frozen_dtype : if_16_bit(dtype) ? dtype : TN_F32;
    tn_weight_unload(weight);
    if (!values && !engine->device->counting) {
        float *drawn = tn_scope_allocate(engine, weight->parameter.value->count, sizeof *drawn);
        if (!drawn) return TN_FAILED;
        draw(drawn, 0, weight->parameter.value->count, weight, seed);
        values = drawn;
    }
    if (kept == TN_4_BIT) return tn_quantized_make(engine, weight, values, dtype);
    if (kept == TN_F32 && !weight->parameter.fixed) { // so that mixed precision keeps its copy
        weight->leaf.storage = &tn_resident_storage;
        return tn_weight_fill(engine, weight, values, dtype, seed);
    }
    TN_TRY(keep_narrow(engine, weight, tn_device_tensor(engine, kept, weight->master->rank, weight->master->shape)));
    return write_shard(engine, weight->leaf.narrow.memory, 0, weight, values, dtype, seed);
}

static tn_status fill_narrow(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    return TN_SCOPED(engine, store_narrow(engine, tn_weight_at(leaf), values, dtype, seed));
}

static tn_tensor *acquire_narrow(tn_engine *engine, tn_leaf *leaf, tn_dtype dtype) {
    const tn_weight *weight = tn_weight_at(leaf);
    if (!leaf->narrow.memory) return tn_fail_null(engine->error, "%s has no values yet", weight->parameter.name);
    return leaf->narrow.values.dtype == TN_4_BIT ? tn_quantized_values(engine, weight, dtype)
                                                 : tn_operand_as(engine, leaf->narrow.memory, dtype);
}

static tn_status make_resident(tn_engine *engine, tn_leaf *leaf) {
    tn_weight *weight = tn_weight_at(leaf);
    TN_TRY(refuse_if_fixed(engine, leaf));
    const tn_scope scope = tn_scope_open(engine);
    const tn_tensor *values = acquire_narrow(engine, leaf, TN_F32);
    if (values) {
        weight->exact_dtype = if_16_bit(leaf->narrow.values.dtype);
        tn_weight_unload(weight);
        tn_share_buffer(weight->master, values);
        leaf->storage = &tn_resident_storage;
    }
    return tn_scope_close(engine, scope);
}

const tn_storage tn_narrow_storage = {fill_narrow,   acquire_narrow, resident_gradient,
                                      make_resident, refresh_copy,   NULL};

tn_status tn_weights_narrow_frozen(tn_weights *weights, tn_engine *engine) {
    TN_EACH(weight, weights) {
        if (!weight->leaf.frozen || weight->leaf.storage != &tn_resident_storage || tn_weight_is_buffer(weight))
            continue;
        // A view that a plugin has retained would not follow the weight once that learns again.
        const bool lossless = !weight->updates && tn_body_of(weight->master)->buffer->references == 1;
        const tn_dtype dtype = if_16_bit(weight->frozen_dtype ? weight->frozen_dtype
                                         : lossless           ? weight->exact_dtype
                                                              : 0);
        if (dtype) TN_TRY(TN_SCOPED(engine, keep_narrow(engine, weight, tn_operand_as(engine, weight->master, dtype))));
    }
    return TN_OK;
}

static tn_status store_codes(tn_engine *engine, tn_weight *weight, const void *codes, const tn_quantization *how) {
    const bool narrow = weight->leaf.storage == &tn_narrow_storage;
    tn_weight_unload(weight);
    TN_TRY(tn_quantized_store(engine, weight, codes, how));
    if (!narrow) return make_resident(engine, &weight->leaf);
    if (!weight->frozen_dtype || weight->frozen_dtype == TN_4_BIT) return TN_OK;
    return keep_narrow(engine, weight, tn_quantized_values(engine, weight, weight->frozen_dtype));
}

tn_status tn_weight_fill_codes(tn_engine *engine, tn_weight *weight, const void *codes, const tn_quantization *how) {
    return tn_weight_is_here(weight) ? TN_SCOPED(engine, store_codes(engine, weight, codes, how)) : TN_OK;
}

// ---- On another stage ----

static tn_status fill_nothing(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    (void)engine, (void)leaf, (void)values, (void)dtype, (void)seed;
    return TN_OK;
}

const tn_storage tn_other_stage_storage = {.fill = fill_nothing, .writing = refuse_if_fixed, .written = refresh_copy};
