// Gives parameters and their states values, a little at a time, so that a rank makes and holds only its own.
#include "host/engine/values.h"
#include "host/engine/weights.h"

enum { AT_ONCE = 1 << 20 };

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

tn_status tn_weight_fill(tn_engine *engine, tn_weight *weight, const void *values, tn_dtype dtype, uint64_t seed) {
    if (weight->absent) return TN_OK;
    const tn_scope scope = tn_scope_open(engine);
    const tn_tensor *memory = tn_device_vector(engine, TN_F32, weight->master->count);
    if (memory) {
        tn_share_buffer(weight->master, memory);
        write_shard(engine, weight->master, 0, weight, values, dtype, tn_key_text(seed, weight->parameter.name));
    }
    return tn_scope_close(engine, scope);
}

tn_status tn_state_fill(tn_engine *engine, const tn_weight *weight, const tn_state *state, const void *values,
                        tn_dtype dtype) {
    if (weight->absent) return TN_OK;
    const tn_scope scope = tn_scope_open(engine);
    const int64_t first = state->piece ? tn_own_piece(weight->master->count, engine->groups[TN_DATA_GROUP]).first : 0;
    write_shard(engine, state->tensor, first, weight, values, dtype, 0);
    return tn_scope_close(engine, scope);
}
