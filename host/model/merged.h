// A model's tensors as an export has them: with what its extensions add merged in, and under their names on disk. They
// are made one at a time, so the whole model is never in memory. The model must be whole on this rank.
#pragma once

#include "host/formats/safetensors.h"
#include "host/model/model.h"

// In the model's order, as fp32 shapes without values. Tied weights are listed once, unless merging makes them differ;
// then the model's config is changed to say that they are not tied.
tn_status tn_merged_list(tn_model *model, tn_arena *arena, tn_stored **tensors);
// The values of one of those, in host memory, until the engine's scope closes.
const float *tn_merged_values(tn_model *model, const tn_stored *tensor);
