#include "host/weights/storage.h"

#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/weights/gradients.h"
#include "host/weights/quantized.h"
#include "host/weights/rounds.h"

enum { AT_ONCE = 1 << 20 };

static void draw(float *values, int64_t first, int64_t count, const tn_weight *weight, uint64_t seed) {
    (weight->spec.flags & TN_UNIFORM ? tn_random_fill_uniform : tn_random_fill_normal)(
        values, first, count, tn_key_text(seed, weight->parameter.name), weight->spec.mean, weight->spec.deviation);
}

// A little at a time, so that a rank makes and holds only its own values.
// `tensor` is the weight's shard, or this rank's piece of that. With no values, they are drawn by `seed`, as fp32.
static tn_status write_shard(tn_engine *engine, tn_tensor *tensor, bool piece, const tn_weight *weight,
                             const void *values, tn_dtype dtype, uint64_t seed) {
    tn_device *device = engine->device;
    const tn_place place = tn_own_place(weight->parameter.value, weight->cut, engine->groups[TN_TENSOR_GROUP]);
    const int64_t first = tn_own_piece(weight->master->count, piece ? engine->groups[TN_ZERO_GROUP] : NULL).first;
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
    return tn_weight_is_here(weight)
               ? TN_SCOPED(engine, write_shard(engine, state->tensor, state->piece, weight, values, dtype, 0))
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

static bool is_in_pieces(const tn_weight *weight) { return weight->zero_stage == 3; }

const tn_storage *tn_storage_for(const tn_weight *weight, bool narrow) {
    if (is_in_pieces(weight)) return narrow ? &tn_zero_3_narrow_storage : &tn_zero_3_storage;
    return narrow ? &tn_narrow_storage : weight->zero_stage == 2 ? &tn_zero_2_storage : &tn_resident_storage;
}

// For what this rank keeps of the values.
static tn_tensor *new_values(tn_engine *engine, const tn_weight *weight, tn_dtype dtype) {
    const tn_tensor like =
        is_in_pieces(weight) ? tn_piece_shape(weight->master, engine->groups[TN_ZERO_GROUP]) : *weight->master;
    return tn_device_tensor(engine, dtype, like.rank, like.shape);
}

// What it keeps of a tensor that has all of its shard. NULL gives NULL.
static tn_tensor *kept_of(tn_engine *engine, const tn_weight *weight, tn_tensor *all) {
    if (!is_in_pieces(weight)) return all;
    tn_tensor *own = tn_own_elements(engine, all),
              *piece = own ? tn_device_vector(engine, own->dtype, own->count) : NULL;
    return tn_copy_piece(engine, piece, own) == TN_OK ? piece : NULL;
}

// Its values, of which it may have only a piece, in another type.
static tn_tensor *converted(tn_engine *engine, const tn_weight *weight, tn_tensor *values, tn_dtype dtype) {
    tn_tensor *result = new_values(engine, weight, dtype);
    return tn_copy_piece(engine, result, values) == TN_OK ? result : NULL;
}

// ---- Resident ----

static tn_status fill_master(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    tn_weight *weight = tn_weight_at(leaf);
    weight->exact_dtype = if_16_bit(dtype);
    TN_TRY(give_memory(engine, weight->master));
    return TN_SCOPED(engine, write_shard(engine, weight->master, false, weight, values, dtype, seed));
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
    return tn_weight_held_gradient(engine, tn_weight_at(leaf), accumulate);
}

static tn_tensor *kept_resident(tn_leaf *leaf, tn_dtype dtype) {
    const tn_weight *weight = tn_weight_at(leaf);
    return weight->lent ? NULL : dtype == TN_F32 ? weight->master : weight->copy;
}

const tn_storage tn_resident_storage = {fill_master,     acquire_resident, resident_gradient,
                                        refuse_if_fixed, refresh_copy,     .kept = kept_resident};

// ---- Narrow ----

void tn_weight_unload(tn_weight *weight) {
    tn_drop_values(weight->master);
    tn_hold(&weight->copy, NULL);
    tn_hold(&weight->leaf.piece, NULL);
    tn_release(weight->leaf.narrow.memory);
    weight->leaf.narrow = (tn_narrow){0};
}

// NULL stands for an earlier failure.
static tn_status keep_narrow(tn_engine *engine, tn_weight *weight, tn_tensor *values) {
    if (!values) return tn_failure(engine->error);
    tn_weight_unload(weight);
    tn_hold(is_in_pieces(weight) ? &weight->leaf.piece : &weight->leaf.narrow.memory, values);
    weight->leaf.narrow.values = tn_rows(values, 0);
    weight->leaf.storage = tn_storage_for(weight, true);
    return TN_OK;
}

static tn_status keep_piece_of_codes(tn_engine *engine, tn_weight *weight) {
    if (!is_in_pieces(weight)) return TN_OK;
    tn_hold(&weight->leaf.piece, kept_of(engine, weight, weight->leaf.narrow.memory));
    tn_hold(&weight->leaf.narrow.memory, NULL);
    return engine->error->status;
}

// NULL stands for an earlier failure.
static tn_status keep_master(tn_engine *engine, tn_weight *weight, tn_tensor *values) {
    if (!values) return tn_failure(engine->error);
    weight->exact_dtype = if_16_bit(weight->leaf.narrow.values.dtype);
    TN_TRY(tn_rounds_forget(engine, weight));
    tn_weight_unload(weight);
    if (is_in_pieces(weight))
        tn_hold(&weight->leaf.piece, values);
    else
        tn_share_buffer(weight->master, values);
    weight->leaf.storage = tn_storage_for(weight, false);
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
    if (kept == TN_4_BIT)
        return tn_quantized_make(engine, weight, values, dtype) ?: keep_piece_of_codes(engine, weight);
    if (kept == TN_F32 && !weight->parameter.fixed) { // so that mixed precision keeps its copy
        weight->leaf.storage = tn_storage_for(weight, false);
        return tn_weight_fill(engine, weight, values, dtype, seed);
    }
    tn_tensor *memory = new_values(engine, weight, kept);
    TN_TRY(keep_narrow(engine, weight, memory));
    return write_shard(engine, memory, is_in_pieces(weight), weight, values, dtype, seed);
}

static tn_status fill_narrow(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    return TN_SCOPED(engine, store_narrow(engine, tn_weight_at(leaf), values, dtype, seed));
}

static tn_tensor *acquire_narrow(tn_engine *engine, tn_leaf *leaf, tn_dtype dtype) {
    const tn_weight *weight = tn_weight_at(leaf);
    if (leaf->storage->gather_narrow && leaf->storage->gather_narrow(engine, leaf) != TN_OK) return NULL;
    if (!leaf->narrow.memory) return tn_fail_null(engine->error, "%s has no values yet", weight->parameter.name);
    return leaf->narrow.values.dtype == TN_4_BIT ? tn_quantized_values(engine, weight, dtype)
                                                 : tn_operand_as(engine, leaf->narrow.memory, dtype);
}

static tn_tensor *widened(tn_engine *engine, tn_weight *weight) {
    if (weight->leaf.narrow.values.dtype == TN_4_BIT)
        return kept_of(engine, weight, acquire_narrow(engine, &weight->leaf, TN_F32));
    return weight->leaf.piece ? converted(engine, weight, weight->leaf.piece, TN_F32)
                              : acquire_narrow(engine, &weight->leaf, TN_F32);
}

static tn_status make_resident(tn_engine *engine, tn_leaf *leaf) {
    tn_weight *weight = tn_weight_at(leaf);
    TN_TRY(refuse_if_fixed(engine, leaf));
    return TN_SCOPED(engine, keep_master(engine, weight, widened(engine, weight)));
}

const tn_storage tn_narrow_storage = {fill_narrow,   acquire_narrow, resident_gradient,
                                      make_resident, refresh_copy,   .join = tn_rounds_join};

tn_status tn_weights_narrow_frozen(tn_weights *weights, tn_engine *engine) {
    TN_EACH(weight, weights) {
        if (!weight->leaf.frozen || weight->leaf.storage != tn_storage_for(weight, false) ||
            tn_weight_is_buffer(weight))
            continue;
        tn_tensor *values = weight->leaf.piece ? weight->leaf.piece : weight->master;
        // A view that a plugin has retained would not follow the weight once that learns again.
        const bool lossless = !weight->updates && tn_body_of(values)->buffer->references == 1;
        const tn_dtype dtype = if_16_bit(weight->frozen_dtype ? weight->frozen_dtype
                                         : lossless           ? weight->exact_dtype
                                                              : 0);
        if (dtype) TN_TRY(TN_SCOPED(engine, keep_narrow(engine, weight, converted(engine, weight, values, dtype))));
    }
    return TN_OK;
}

static tn_status store_codes(tn_engine *engine, tn_weight *weight, const void *codes, const tn_quantization *how) {
    const tn_dtype kept = !tn_weight_is_narrow(weight) ? TN_F32
                          : weight->frozen_dtype       ? weight->frozen_dtype
                                                       : TN_4_BIT;
    tn_weight_unload(weight);
    TN_TRY(tn_quantized_store(engine, weight, codes, how));
    if (kept == TN_4_BIT) return keep_piece_of_codes(engine, weight);
    tn_tensor *values = kept_of(engine, weight, tn_quantized_values(engine, weight, kept));
    return (tn_weight_is_narrow(weight) ? keep_narrow : keep_master)(engine, weight, values);
}

tn_status tn_weight_fill_codes(tn_engine *engine, tn_weight *weight, const void *codes, const tn_quantization *how) {
    return tn_weight_is_here(weight) ? TN_SCOPED(engine, store_codes(engine, weight, codes, how)) : TN_OK;
}

// ---- ZeRO ----

const tn_storage tn_zero_2_storage = {fill_master,  acquire_resident,      tn_rounds_gradient,    refuse_if_fixed,
                                      refresh_copy, .kept = kept_resident, .join = tn_rounds_join};

static tn_status fill_piece(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    tn_weight *weight = tn_weight_at(leaf);
    const tn_scope scope = tn_scope_open(engine);
    weight->exact_dtype = if_16_bit(dtype);
    if (tn_hold(&weight->leaf.piece, new_values(engine, weight, TN_F32)))
        (void)write_shard(engine, weight->leaf.piece, true, weight, values, dtype, seed); // closing reports it
    return tn_scope_close(engine, scope);
}

static tn_tensor *acquire_pieces(tn_engine *engine, tn_leaf *leaf, tn_dtype dtype) {
    tn_tensor *values = tn_rounds_values(engine, tn_weight_at(leaf), dtype != engine->dtype || dtype == TN_F32);
    return values ? tn_operand_as(engine, values, dtype) : NULL;
}

static tn_status forget_gathered(tn_engine *engine, tn_leaf *leaf) {
    tn_weight_at(leaf)->exact_dtype = 0;
    return tn_rounds_forget(engine, tn_weight_at(leaf));
}

const tn_storage tn_zero_3_storage = {fill_piece,      acquire_pieces,  tn_rounds_gradient,
                                      refuse_if_fixed, forget_gathered, .join = tn_rounds_join};

static tn_status gather_narrow(tn_engine *engine, tn_leaf *leaf) {
    tn_tensor *memory = tn_rounds_values(engine, tn_weight_at(leaf), true);
    if (!memory) return tn_failure(engine->error);
    if (leaf->narrow.values.dtype == TN_4_BIT)
        tn_quantized_bind(tn_weight_at(leaf), memory);
    else
        leaf->narrow.values = tn_rows(tn_hold(&leaf->narrow.memory, memory), 0);
    return TN_OK;
}

const tn_storage tn_zero_3_narrow_storage = {fill_narrow,           acquire_narrow,  tn_rounds_gradient,
                                             make_resident,         forget_gathered, .gather_narrow = gather_narrow,
                                             .join = tn_rounds_join};

// ---- On another stage ----

static tn_status fill_nothing(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed) {
    (void)engine, (void)leaf, (void)values, (void)dtype, (void)seed;
    return TN_OK;
}

const tn_storage tn_other_stage_storage = {.fill = fill_nothing, .writing = refuse_if_fixed, .written = refresh_copy};
