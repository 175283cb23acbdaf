#include "host/model/merged.h"

#include "host/engine/values.h"

tn_status tn_merged_list(tn_model *model, tn_arena *arena, tn_stored **tensors) {
    TN_EACH(weight, &model->weights) {
        if (!(*tensors = tn_arena_allocate(arena, 1, sizeof **tensors))) return TN_FAILED;
        **tensors = (tn_stored){weight->parameter.name, .tensor = *weight->parameter.value, .data = weight};
        tensors = &(*tensors)->next;
    }
    return TN_OK;
}

const float *tn_merged_values(tn_model *model, const tn_stored *tensor) {
    const tn_weight *weight = tensor->data;
    return tn_read(model->instance->caller.engine, weight->parameter.value, TN_F32);
}
