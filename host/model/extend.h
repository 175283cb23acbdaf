// Hooks that extend a model (tenter/extend.h): starting them, and having them declare their parameters. Those join the
// model's weights, so from then on they are placed, trained and saved like any other.
#pragma once

#include "host/model/model.h"

// Starts any hook. One that extends the model joins its extensions.
tn_status tn_model_start_hook(tn_model *model, const tn_choice *choice);
// Whether anything needs the model's submodules, once its hooks have started and the weights' frozen_dtype is set.
static inline bool tn_model_needs_tracing(const tn_model *model) {
    return model->extensions.count || model->quantized || model->weights.frozen_dtype == TN_4_BIT;
}
// Once the model is built. The sample may be NULL; trace.h says what it is for.
tn_status tn_model_extend(tn_model *model, const tn_batch *sample);
