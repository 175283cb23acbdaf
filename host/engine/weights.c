#include "host/engine/weights.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/engine/compute.h"

tn_weight *tn_weight_declare(tn_engine *engine, const char *name, int64_t layer, const tn_parameter_spec *spec) {
    int32_t rank = 0;
    while (rank < TN_MAX_RANK && spec->shape[rank]) rank++;
    const tn_cut cut = {spec->cut.axis, spec->cut.parts, tn_max(spec->cut.sections, 1)};
    if (cut.parts && (cut.parts < 0 || cut.axis < 0 || cut.axis >= rank || spec->shape[cut.axis] % cut.sections != 0 ||
                      spec->shape[cut.axis] / cut.sections % cut.parts != 0))
        return tn_fail_null(engine->error, "parameter %s has no axis that its cut divides", name);
    tn_tensor *value = tn_handle(engine, TN_F32, rank, spec->shape);
    if (!value || tn_grow(engine->error, &engine->weights, engine->weight_count, sizeof(tn_weight *))) return NULL;
    const int64_t name_size = (int64_t)strlen(name) + 1;
    tn_weight *weight = tn_allocate(engine->error, 1, (int64_t)sizeof *weight + name_size);
    if (!weight) return NULL;
    *weight = (tn_weight){.spec = *spec, .master = tn_retain(value), .lowest_layer = layer};
    weight->spec.cut = cut;
    weight->parameter = (tn_parameter){.size = sizeof weight->parameter,
                                       .name = memcpy(weight + 1, name, (size_t)name_size),
                                       .value = tn_retain(value),
                                       .layer = layer,
                                       .rate_scale = 1,
                                       .decay_scale = spec->flags & TN_NO_DECAY ? 0 : 1};
    tn_body_of(value)->link.weight = weight;
    tn_body_of(value)->role = TN_ROLE_PARAMETER;
    return engine->weights[engine->weight_count++] = weight;
}

tn_status tn_weight_cut(tn_engine *engine, tn_weight *weight) {
    const tn_group *group = engine->groups[TN_TENSOR_GROUP];
    const tn_cut cut = weight->spec.cut;
    tn_body *value = tn_body_of(weight->parameter.value);
    if (!group || !cut.parts) return TN_OK;
    if (cut.parts < group->size)
        return tn_refuse(engine->error,
                         "%s has %" PRId64 " part%s, such as heads, to share among %" PRId32 " ranks; lower "
                         "tensor_parallelism.parallel_size to %" PRId64 " or less",
                         weight->parameter.name, cut.parts, cut.parts == 1 ? "" : "s", group->size, cut.parts);
    const tn_tensor like = tn_shard_shape(&value->tensor, cut, group);
    if (!tn_hold(&weight->master, tn_handle(engine, TN_F32, like.rank, like.shape))) return TN_FAILED;
    tn_body_of(weight->master)->link = value->link;
    tn_body_of(weight->master)->role = value->role;
    value->shard = tn_retain(weight->master);
    value->cut = weight->cut = cut;
    return TN_OK;
}

tn_tensor *tn_weight_show(tn_engine *engine, const tn_weight *weight, tn_tensor *tensor) {
    return weight->cut.parts ? tn_sharded(engine, weight->parameter.value, weight->cut, tensor) : tensor;
}

// Holds a new device tensor, or for an absent weight a mere handle.
static tn_tensor *hold_new(tn_engine *engine, const tn_weight *weight, tn_tensor **holder, const tn_tensor *like,
                           tn_dtype dtype, tn_role role) {
    tn_tensor *tensor = (weight->absent ? tn_handle : tn_device_tensor)(engine, dtype, like->rank, like->shape);
    if (tensor) tn_body_of(tensor)->role = role;
    return tn_hold(holder, tensor);
}

tn_status tn_weight_refresh(tn_engine *engine, tn_weight *weight) {
    return weight->copy ? tn_copy_tensor(engine, tn_rows(weight->copy, 0), weight->master, false) : TN_OK;
}

tn_tensor *tn_product_operand(tn_engine *engine, tn_tensor *tensor) {
    if (!tn_materialize(engine, tensor)) return NULL;
    tn_weight *weight = tn_body_of(tensor)->link.weight;
    if (!weight || engine->dtype == TN_F32) return tn_operand_as(engine, tensor, engine->dtype);
    if (weight->copy) return weight->copy;
    if (!hold_new(engine, weight, &weight->copy, weight->master, engine->dtype, TN_ROLE_STATE)) return NULL;
    return tn_weight_refresh(engine, weight) == TN_OK ? weight->copy : NULL;
}

tn_status tn_weight_gradient_target(tn_engine *engine, tn_weight *weight, tn_tensor **gradient, bool *accumulate) {
    if (!weight->gradient && !hold_new(engine, weight, &weight->gradient, weight->master, TN_F32, TN_ROLE_GRADIENT))
        return tn_failure(engine->error);
    if (!tn_body_of(weight->gradient)->buffer) { // a plugin may still have the handle
        const tn_scope scope = tn_scope_open(engine);
        const tn_tensor *memory = tn_device_vector(engine, TN_F32, weight->gradient->count);
        if (memory) tn_share_buffer(weight->gradient, memory);
        TN_TRY(tn_scope_close(engine, scope));
    }
    *gradient = weight->gradient;
    *accumulate = weight->has_gradient;
    weight->has_gradient = true;
    weight->gradient_scale = 1;
    return TN_OK;
}

tn_tensor *tn_weight_gradient(tn_engine *engine, tn_weight *weight) {
    if (!weight->has_gradient) return NULL;
    if (weight->absent) weight->gradient_scale = 1;
    if (weight->gradient_scale == 1) return weight->gradient;
    const tn_matrix all = tn_rows(weight->gradient, 0);
    const tn_map_args args = {all,
                              all,
                              .rows = 1,
                              .columns = weight->gradient->count,
                              .function = TN_MAP_SCALE,
                              .factor = (float)weight->gradient_scale};
    weight->gradient_scale = 1;
    return TN_LAUNCH(engine->device, map, &args) == TN_OK ? weight->gradient : NULL;
}

tn_state *tn_weight_find_state(const tn_weight *weight, const void *owner, const char *name) {
    for (int64_t i = 0; i < weight->state_count; i++)
        if (weight->states[i].owner == owner && strcmp(weight->states[i].name, name) == 0) return &weight->states[i];
    return NULL;
}

static tn_state *add_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name,
                           const tn_tensor *like, bool shadow) {
    if (tn_grow(engine->error, &weight->states, weight->state_count, sizeof *weight->states) != TN_OK) return NULL;
    tn_state *state = &weight->states[weight->state_count];
    if (!(state->name = strdup(name))) return tn_fail_null(engine->error, "out of memory");
    state->owner = owner;
    weight->state_count++;
    tn_tensor *tensor = hold_new(engine, weight, &state->tensor, like, TN_F32, TN_ROLE_STATE);
    tn_device *device = engine->device;
    if (tensor && !weight->absent && shadow) tn_copy_tensor(engine, tn_rows(tensor, 0), weight->master, false);
    if (tensor && !weight->absent && !shadow) device->runtime->zero(device, tn_data(tensor), tn_bytes(tensor));
    return engine->error->status == TN_OK ? state : NULL;
}

tn_state *tn_weight_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name, bool shadow) {
    tn_state *state = tn_weight_find_state(weight, owner, name);
    return state ? state : add_state(engine, weight, owner, name, weight->master, shadow);
}

tn_state *tn_weight_state_piece(tn_engine *engine, tn_weight *weight, const void *owner, const char *name) {
    const tn_tensor like = {.rank = 1,
                            .shape = {tn_own_piece(weight->master->count, engine->groups[TN_DATA_GROUP]).count}};
    tn_state *state = add_state(engine, weight, owner, name, &like, false);
    if (state) state->piece = true;
    return state;
}

tn_status tn_weights_swap(tn_engine *engine, const void *owner, const char *name) {
    for (int64_t i = 0; i < engine->weight_count; i++) {
        tn_weight *weight = engine->weights[i];
        const tn_state *state = tn_weight_find_state(weight, owner, name);
        if (!state || weight->absent) continue;
        if (state->piece)
            return tn_refuse(engine->error, "the optimizer's %s cannot stand in for the weights under zero_1", name);
        tn_buffer *one = tn_body_of(weight->master)->buffer, *other = tn_body_of(state->tensor)->buffer;
        tn_block *block = one->block;
        one->data = (one->block = other->block)->data;
        other->data = (other->block = block)->data;
        TN_TRY(tn_weight_refresh(engine, weight));
    }
    return TN_OK;
}

tn_status tn_weight_freeze(tn_engine *engine, tn_weight *weight, const void *caller, bool frozen) {
    for (int64_t i = 0; i < weight->freezer_count; i++)
        if (weight->freezers[i] == caller) weight->freezers[i] = weight->freezers[--weight->freezer_count];
    if (frozen) {
        TN_TRY(tn_grow(engine->error, &weight->freezers, weight->freezer_count, sizeof(void *)));
        weight->freezers[weight->freezer_count++] = caller;
        weight->has_gradient = false;
        tn_hold(&weight->gradient, NULL);
    }
    weight->parameter.frozen = weight->freezer_count > 0;
    return TN_OK;
}

static bool is_on(const tn_device *device, const tn_tensor *tensor) {
    return tensor && tn_body_of(tensor)->buffer && tn_body_of(tensor)->buffer->device == device;
}

void tn_weights_leave(tn_engine *engine, const tn_device *device) {
    for (int64_t i = 0; i < engine->weight_count; i++) {
        tn_weight *weight = engine->weights[i];
        if (is_on(device, weight->gradient)) tn_hold(&weight->gradient, NULL);
        if (is_on(device, weight->copy)) tn_hold(&weight->copy, NULL);
    }
    if (is_on(device, engine->turns)) tn_hold(&engine->turns, NULL);
}

void tn_weights_free(tn_engine *engine) {
    for (int64_t i = 0; i < engine->weight_count; i++) {
        tn_weight *weight = engine->weights[i];
        for (int64_t j = 0; j < weight->state_count; j++) {
            free(weight->states[j].name);
            tn_release(weight->states[j].tensor);
        }
        free(weight->states);
        free(weight->freezers);
        free(weight->sharers);
        tn_release(weight->master);
        tn_release(weight->parameter.value);
        tn_release(weight->copy);
        tn_release(weight->gradient);
        free(weight);
    }
    free(engine->weights);
    engine->weights = NULL;
    engine->weight_count = 0;
}
