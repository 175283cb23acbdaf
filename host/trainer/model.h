// The model: from a config and perhaps a folder of weights.
#pragma once

#include "host/trainer/state.h"

// Finds its plugin, and gives it its config.
tn_status tn_model_open(tn_trainer *trainer);
// Once the data is open: its layers and parameters, without values.
tn_status tn_model_build(tn_trainer *trainer);
const char *tn_layer_name(const tn_trainer *trainer, int64_t layer);
// Decides what this rank holds of them.
tn_status tn_model_place(tn_trainer *trainer);
// Gives them values: the model folder's, or random ones.
tn_status tn_model_fill(tn_trainer *trainer);
// Or those of this folder. Unless they are to be `exact`, a head may start anew.
tn_status tn_model_load(tn_trainer *trainer, const char *folder, bool exact);
