// Gives a model's weights their values. Each rank reads or draws only its own share, and gets the values that a single
// process would.
#pragma once

#include "host/model/model.h"

// Those of the folder that it starts from, or random ones.
tn_status tn_model_fill(tn_model *model);
// Exactly those of a checkpoint.
tn_status tn_model_restore(tn_model *model, const char *folder);
