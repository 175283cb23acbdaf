#include "host/weights/update.h"

#include "host/base/versioned.h"
#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/engine/updates.h"
#include "host/engine/values.h"
#include "host/weights/gradients.h"

// Replaces both by what this rank works on. *to becomes NULL if that is another stage's work.
static tn_status pair_up(tn_engine *engine, const char *service, tn_tensor **to, tn_tensor **from) {
    const tn_tensor *whole = *to;
    if (!*to || !*from) return tn_fail(engine->error, "a tensor that is needed is NULL");
    if (tn_body_of(whole)->role < TN_ROLE_PARAMETER || whole->dtype != TN_F32 || whole->count != (*from)->count)
        return tn_fail(engine->error, "%s needs a state, a parameter or a gradient, and a tensor of its size", service);
    if (tn_is_sharded(whole) && memcmp(whole->shape, (*from)->shape, sizeof whole->shape) != 0)
        return tn_fail(engine->error, "%s cannot cut %s as it has cut %s", service, TN_SHAPE(*from), TN_SHAPE(whole));
    tn_leaf *leaf = tn_leaf_of(whole);
    if (leaf && leaf->storage) TN_TRY(tn_weight_writing(engine, tn_weight_at(leaf)));
    tn_tensor *piece = tn_piece_of(tn_local(whole));
    const bool elsewhere = !tn_body_of(tn_local(whole))->buffer && engine->groups[TN_PIPELINE_GROUP];
    *to = piece ? piece : elsewhere ? NULL : tn_materialize(engine, tn_local(whole));
    if (!*to) return engine->error->status;
    *from = tn_is_sharded(whole) ? tn_shard(engine, *from, tn_body_of(whole)->cut) : tn_whole(engine, *from);
    if (*from && piece && tn_piece_of(*from))
        *from = tn_piece_of(*from);
    else if ((*from = tn_operand(engine, *from)) && piece)
        *from = tn_own_elements(engine, *from);
    return engine->error->status;
}

// to = function(to, from)
static tn_status change(tn_engine *engine, const char *service, tn_tensor *whole, tn_tensor *from,
                        tn_map_function function, double factor) {
    tn_tensor *to = whole;
    TN_TRY(pair_up(engine, service, &to, &from));
    if (!to) return TN_OK;
    const tn_map_args args = {tn_rows(to, 0), tn_rows(to, 0), tn_rows(from, 0),       1,
                              to->count,      function,       .factor = (float)factor};
    if (to->count)
        TN_TRY(function == TN_MAP_INTERPOLATE && factor == 1 ? tn_copy_tensor(engine, args.out, from, false)
                                                             : TN_LAUNCH(engine->device, map, &args));
    return tn_written(engine, whole);
}

tn_status tn_move_toward(tn_engine *engine, tn_tensor *to, tn_tensor *from, double share) {
    return TN_SCOPED(engine, change(engine, "move_toward", to, from, TN_MAP_INTERPOLATE, share));
}

tn_status tn_add_scaled(tn_engine *engine, tn_tensor *to, tn_tensor *from, double factor) {
    return TN_SCOPED(engine, change(engine, "add_scaled", to, from, TN_MAP_ADD_SCALED, factor));
}

// `target` has what is particular to the optimizer, whose states may be NULL.
static tn_status queue_update(tn_engine *engine, const tn_update *update, tn_update_target target,
                              tn_tensor *first_state, tn_tensor *second_state) {
    tn_weight *weight = tn_weight_of(update->parameter);
    if (!weight->has_gradient) return tn_fail(engine->error, "%s has no gradient to update by", weight->parameter.name);
    if (weight->zero_stage >= 2)
        return tn_refuse(engine->error, "under ZeRO, `adam` and `sgd` are for an optimizer's `update`");
    if (!tn_materialize(engine, weight->parameter.value)) return tn_failure(engine->error);
    if (!engine->fuse_optimizer && !tn_weight_gradient(engine, weight)) return tn_failure(engine->error);
    tn_tensor *copy = engine->fuse_optimizer ? weight->copy : NULL;
    target.master = tn_data(weight->master);
    target.copy = tn_rows(copy, 0);
    target.gradient = tn_data(weight->gradient);
    target.count = weight->gradient->count;
    target.gradient_scale = (float)weight->gradient_scale;
    target.learning_rate = (float)update->learning_rate;
    target.weight_decay = (float)update->weight_decay;
    TN_TRY(tn_updates_add(engine, &target,
                          (tn_tensor *[]){weight->master, copy, weight->gradient, first_state, second_state}));
    return engine->fuse_optimizer ? TN_OK : tn_weight_written(engine, weight);
}

static tn_status check_state(tn_engine *engine, const tn_update *update, const tn_tensor *state) {
    if (state && tn_body_of(state)->role == TN_ROLE_STATE && state->dtype == TN_F32 && !tn_body_of(state)->piece &&
        state->count == update->parameter->value->count)
        return tn_materialize(engine, (tn_tensor *)state) ? TN_OK : tn_failure(engine->error);
    return tn_fail(engine->error, "an optimizer's tensors for %s must come from `state`", update->parameter->name);
}

// A plugin passes on the host's tn_update, or a changed copy. An old plugin's copy is shorter than its `size` says, so
// only the members of ABI 1.0 can be trusted.
static const tn_update *copy_in(tn_update *own, const tn_update *given) {
    return memcpy(own, given, TN_SIZE_THROUGH(tn_update, epsilon));
}

tn_status tn_weight_adam(tn_instance *self, const tn_update *given, tn_tensor *mean, tn_tensor *square,
                         uint32_t flags) {
    tn_engine *engine = tn_engine_of(self);
    const tn_update *update = copy_in(&(tn_update){0}, given);
    TN_TRY(check_state(engine, update, mean));
    TN_TRY(check_state(engine, update, square));
    const tn_update_target target = {.mean = tn_data(mean),
                                     .square = tn_data(square),
                                     .beta1 = update->beta1,
                                     .beta2 = update->beta2,
                                     .epsilon = update->epsilon,
                                     .step = update->count,
                                     .decoupled_decay = flags & TN_DECOUPLED_DECAY};
    return queue_update(engine, update, target, mean, square);
}

tn_status tn_weight_sgd(tn_instance *self, const tn_update *given, tn_tensor *velocity, double momentum,
                        uint32_t flags) {
    tn_engine *engine = tn_engine_of(self);
    const tn_update *update = copy_in(&(tn_update){0}, given);
    if (velocity) TN_TRY(check_state(engine, update, velocity));
    const tn_update_target target = {
        .velocity = tn_data(velocity), .momentum = (float)momentum, .nesterov = flags & TN_NESTEROV};
    return queue_update(engine, update, target, velocity, NULL);
}

static tn_status describe_blocks(tn_engine *engine, const tn_quantized *given, tn_quantized *it,
                                 tn_encode_blocks_args *args) {
    TN_TRY(TN_COPY_IN(engine->error, tn_quantized, block_size, it, given));
    if (!it->codes || !it->scales || !it->levels) return tn_fail(engine->error, "a tensor that is needed is NULL");
    if (tn_body_of(it->codes)->role != TN_ROLE_STATE || tn_body_of(it->scales)->role != TN_ROLE_STATE ||
        it->codes->dtype != TN_U8 || it->scales->dtype != TN_F32 || it->block_size < 1 ||
        it->scales->count != tn_divide_up(it->codes->count, it->block_size) || it->levels->count != TN_BYTE_LEVELS)
        return tn_fail(engine->error,
                       "8-bit values need a TN_U8 state, a TN_F32 state with a scale for each block, and 256 levels");
    const tn_tensor *levels = tn_operand_as(engine, it->levels, TN_F32);
    if (!levels || !tn_materialize(engine, it->codes) || !tn_materialize(engine, it->scales))
        return tn_failure(engine->error);
    *args = (tn_encode_blocks_args){
        NULL, tn_data(it->codes), tn_data(it->scales), tn_data(levels), it->codes->count, it->block_size};
    return TN_OK;
}

tn_status tn_state_quantize(tn_instance *self, tn_tensor *values, const tn_quantized *to) {
    tn_engine *engine = tn_engine_of(self);
    tn_encode_blocks_args args;
    TN_TRY(describe_blocks(engine, to, &(tn_quantized){0}, &args));
    if (!(values = tn_operand_as(engine, tn_whole(engine, values), TN_F32)) || values->count != args.count)
        return tn_fail(engine->error, "`quantize` needs as many values as codes");
    args.values = tn_data(values);
    return TN_LAUNCH(engine->device, encode_blocks, &args);
}

tn_tensor *tn_state_dequantize(tn_instance *self, const tn_quantized *from) {
    tn_engine *engine = tn_engine_of(self);
    tn_decode_blocks_args args;
    tn_quantized it;
    tn_tensor *values = describe_blocks(engine, from, &it, &args) == TN_OK
                            ? tn_device_tensor(engine, TN_F32, it.codes->rank, it.codes->shape)
                            : NULL;
    if (!values) return NULL;
    tn_body_of(values)->role = TN_ROLE_STATE;
    args.values = tn_data(values);
    return TN_LAUNCH(engine->device, decode_blocks, &args) == TN_OK ? values : NULL;
}
