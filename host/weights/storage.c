#include "host/weights/storage.h"

#include "host/engine/compute.h"

enum { AT_ONCE = 1 << 20 };

// A little at a time, so that a rank makes and holds only its own values.
// `tensor` is the weight's shard from element `first` on. With no values, they are drawn by `key`.
static tn_status write_shard(tn_engine *engine, tn_tensor *tensor, int64_t first, const tn_weight *weight,
                             const void *values, tn_dtype dtype, uint64_t key) {
    tn_device *device = engine->device;
    const tn_place place = tn_own_place(weight->parameter.value, weight->cut, engine->groups[TN_TENSOR_GROUP]);
    float *some = device->counting ? NULL : tn_scope_allocate(engine, tn_min(tensor->count, AT_ONCE), sizeof *some);
    for (int64_t done = 0; some && done < tensor->count; done += AT_ONCE) {
        const int64_t count = tn_min(tensor->count - done, AT_ONCE);
        for (int64_t i = 0, run; i < count; i += run) {
            const int64_t index = tn_index_of(place, first + done + i, &run);
            run = tn_min(run, count - i);
            if (values)
                tn_convert(some + i, TN_F32, (const char *)values + index * tn_dtype_size(dtype), dtype, run);
            else
                tn_random_fill_normal(some + i, index, run, key, weight->spec.mean, weight->spec.deviation);
        }
        TN_TRY(device->runtime->upload(device, (float *)tn_data(tensor) + done, some, count * (int64_t)sizeof *some));
    }
    return engine->error->status;
}

tn_status tn_state_fill(tn_engine *engine, const tn_weight *weight, const tn_state *state, const void *values,
                        tn_dtype dtype) {
    const int64_t first = state->piece ? tn_own_piece(weight->master->count, engine->groups[TN_DATA_GROUP]).first : 0;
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

static tn_status fill_master(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    const tn_weight *weight = tn_weight_at(leaf);
    TN_TRY(give_memory(engine, weight->master));
    return TN_SCOPED(engine, write_shard(engine, weight->master, 0, weight, values, dtype,
                                         tn_key_text(seed, weight->parameter.name)));
}

static tn_status refresh_copy(tn_engine *engine, tn_leaf *leaf) {
    tn_weight *weight = tn_weight_at(leaf);
    return weight->copy ? tn_copy_tensor(engine, tn_rows(weight->copy, 0), weight->master, false) : TN_OK;
}

static tn_tensor *acquire_resident(tn_engine *engine, tn_leaf *leaf, tn_dtype dtype) {
    tn_weight *weight = tn_weight_at(leaf);
    const tn_buffer *master = tn_body_of(weight->master)->buffer;
    if (!master) return tn_fail_null(engine->error, "%s has no values yet", weight->parameter.name);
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

const tn_storage tn_resident_storage = {fill_master, acquire_resident, resident_gradient, refresh_copy};

static tn_status fill_nothing(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    (void)engine, (void)leaf, (void)values, (void)dtype, (void)seed;
    return TN_OK;
}

const tn_storage tn_other_stage_storage = {.fill = fill_nothing, .written = refresh_copy};
