// Gives a model's weights their values, one tensor at a time. Each rank keeps only its own share, and gets the values
// that a single process would.
#pragma once

#include "host/model/model.h"

// Those of the folders that it starts from, or new ones.
tn_status tn_model_fill(tn_model *model);
// Exactly those of a checkpoint, which for an adapter go with those of the base.
tn_status tn_model_restore(tn_model *model, const char *checkpoint);
// For a model that is filled on demand.
tn_status tn_model_fill_weight(const tn_model *model, tn_weight *weight);
