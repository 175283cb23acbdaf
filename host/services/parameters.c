// "parameters/1": the weights, their gradients and their states.
#include "host/plugins/call.h"
#include "host/services/context.h"
#include "host/services/services.h"
#include "host/weights/gradients.h"
#include "host/weights/update.h"

static const tn_parameter *at(tn_instance *self, int64_t index) {
    const tn_weights *weights = tn_instances_of(self)->weights;
    return index >= 0 && index < weights->count ? &weights->items[index]->parameter : NULL;
}

static tn_status check_gradients(tn_instance *self) {
    if (tn_context_of(self)->step->updater.step.gradients_ready) return TN_OK;
    return tn_fail(tn_error_of(self), "gradients exist only from a batch's last backward pass to the end of its step");
}

static tn_tensor *gradient(tn_instance *self, const tn_parameter *parameter) {
    tn_engine *engine = tn_engine_of(self);
    tn_weight *weight = tn_weight_of(parameter);
    if (check_gradients(self) != TN_OK || !weight->has_gradient) return NULL;
    tn_tensor *own = !tn_weight_is_here(weight) ? tn_handle(engine, TN_F32, weight->master->rank, weight->master->shape)
                                                : tn_scope_adopt(engine, tn_retain(tn_weight_gradient(engine, weight)));
    if (own) tn_body_of(own)->role = TN_ROLE_GRADIENT;
    return tn_weight_show(engine, weight, own, weight->zero_stage >= 2);
}

static tn_status gradient_norm(tn_instance *self, double *norm) {
    TN_TRY(tn_require_all_ranks(self, "calls `gradient_norm`", true));
    TN_TRY(check_gradients(self));
    TN_TRY(tn_call_suspend(self));
    TN_TRY(tn_gradient_norm(&tn_context_of(self)->step->updater, norm));
    return tn_call_resume(self);
}

static tn_tensor *find_or_add(tn_instance *self, const tn_parameter *parameter, const char *name,
                              tn_state_start start) {
    const tn_weights *weights = tn_instances_of(self)->weights;
    tn_weight *weight = tn_weight_of(parameter);
    if (tn_require_all_ranks(self, "calls `state`", false) != TN_OK) return NULL;
    if (self == weights->optimizer && (weights->zero_stage || weights->sharded) &&
        tn_caller_of(self)->slot != TN_SLOT(update)->name)
        return tn_refuse_null(tn_error_of(self), "in this layout, an optimizer has its states only in `update`");
    const tn_state *found = tn_weight_state(tn_engine_of(self), weight, self, name, start);
    return found ? tn_weight_show(tn_engine_of(self), weight, found->tensor, found->piece && weight->zero_stage) : NULL;
}

static tn_tensor *state(tn_instance *self, const tn_parameter *parameter, const char *name) {
    return find_or_add(self, parameter, name, TN_ZEROED);
}

static tn_tensor *shadow(tn_instance *self, const tn_parameter *parameter, const char *name) {
    return find_or_add(self, parameter, name, TN_SHADOW);
}

static tn_tensor *shaped_state(tn_instance *self, const tn_parameter *parameter, const char *name, tn_dtype dtype,
                               int32_t rank, const int64_t *shape) {
    tn_engine *engine = tn_engine_of(self);
    if (tn_require_all_ranks(self, "calls `shaped_state`", false) != TN_OK) return NULL;
    if (self == tn_instances_of(self)->weights->optimizer && tn_instance_of(self)->module.tables.optimizer.elementwise)
        return tn_fail_null(engine->error, "an optimizer with a `shaped_state` is not `elementwise`");
    const tn_tensor *like = tn_handle(engine, dtype, rank, shape);
    const tn_state *found = like ? tn_weight_shaped_state(engine, tn_weight_of(parameter), self, name, like) : NULL;
    return found ? found->tensor : NULL;
}

static tn_status move_toward(tn_instance *self, tn_tensor *to, tn_tensor *from, double share) {
    TN_TRY(tn_require_all_ranks(self, "calls `move_toward`", false));
    TN_TRY(tn_require_all_pieces(self, to));
    return tn_move_toward(tn_engine_of(self), to, from, share);
}

static tn_status add_scaled(tn_instance *self, tn_tensor *to, tn_tensor *from, double factor) {
    TN_TRY(tn_require_all_ranks(self, "calls `add_scaled`", false));
    TN_TRY(tn_require_all_pieces(self, to));
    return tn_add_scaled(tn_engine_of(self), to, from, factor);
}

static tn_status stand_in(tn_instance *self, const char *name, uint32_t uses) {
    TN_TRY(tn_require_all_ranks(self, "calls `stand_in`", false));
    if (uses >> TN_STAND_IN_USES) return tn_fail(tn_error_of(self), "`stand_in` was given a use that it lacks");
    for (int use = 0; use < TN_STAND_IN_USES; use++) {
        tn_stand_in *now = &tn_instances_of(self)->weights->stand_ins[use];
        if (uses >> use & 1 && !name && now->owner == self) *now = (tn_stand_in){0};
        if (!(uses >> use & 1) || !name || (now->owner == self && strcmp(now->state, name) == 0)) continue;
        const char *copy = tn_arena_format(&tn_instance_of(self)->arena, "%s", name);
        if (copy) *now = (tn_stand_in){self, copy};
    }
    return tn_error_of(self)->status;
}

static tn_status freeze(tn_instance *self, const tn_parameter *parameter, int32_t frozen) {
    tn_step *step = tn_context_of(self)->step;
    TN_TRY(tn_require_all_ranks(self, "calls `freeze`", false));
    if (step->running)
        return tn_fail(tn_error_of(self), "a parameter cannot be frozen or unfrozen in the middle of a batch");
    const bool was_frozen = parameter->frozen;
    TN_TRY(tn_weight_freeze(tn_engine_of(self), tn_weight_of(parameter), self, frozen));
    if (was_frozen && !parameter->frozen) step->loader.sizer.elements = 0; // a step now takes more memory
    return TN_OK;
}

static tn_status set_scales(tn_instance *self, const tn_parameter *parameter, double rate_scale, double decay_scale) {
    TN_TRY(tn_require_all_ranks(self, "calls `set_scales`", false));
    if (!(rate_scale >= 0 && decay_scale >= 0 && isfinite(rate_scale + decay_scale)))
        return tn_fail(tn_error_of(self), "%g and %g are not both scales for %s", rate_scale, decay_scale,
                       parameter->name);
    tn_weight_of(parameter)->parameter.rate_scale = rate_scale;
    tn_weight_of(parameter)->parameter.decay_scale = decay_scale;
    tn_weight_of(parameter)->scaled_by = self;
    return TN_OK;
}

const tn_parameter_services tn_parameter_service_table = {
    .size = sizeof tn_parameter_service_table,
    .at = at,
    .gradient = gradient,
    .state = state,
    .shadow = shadow,
    .move_toward = move_toward,
    .add_scaled = add_scaled,
    .stand_in = stand_in,
    .freeze = freeze,
    .set_scales = set_scales,
    .gradient_norm = gradient_norm,
    .adam = tn_weight_adam,
    .sgd = tn_weight_sgd,
    .shaped_state = shaped_state,
    .quantize = tn_state_quantize,
    .dequantize = tn_state_dequantize,
};
