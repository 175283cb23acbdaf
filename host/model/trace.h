// Finds a model's submodules by running it once on a device that computes nothing. It comes before the weights are
// placed, so every rank sees the whole model.
#pragma once

#include "host/model/model.h"

// Without a sample, it tries one token. If the model cannot run on what it gets, its submodules are guessed.
tn_status tn_model_trace(tn_model *model, const tn_batch *sample);
