// The reference: a model as it was when training started, from which a loss may measure how far it has moved.
//
// It is the same tn_model, with a new adapter turned off, and with a copy in the place of each other weight that
// learns. The copies are states of the model's `referrer`. So they are sharded as their weights are, `host plan` counts
// them, and a resumed run has them from its checkpoint.
#pragma once

#include "host/model/model.h"

// Before each training step: copies the weights that are about to learn for the first time.
tn_status tn_reference_keep(tn_model *model, tn_engine *engine);
// The model computes as its reference from a call with `on` to one without. `weights` are its own, or a dry run's
// twins.
tn_status tn_reference_show(tn_model *model, tn_weights *weights, tn_engine *engine, bool on);
