// One micro-batch's forward and backward passes through one part of the model, with the step hooks around them.
#pragma once

#include "host/trainer/state.h"

// Makes an all-zero leg these rows of the step's batch. Clear it even if this fails.
tn_status tn_leg_fill(tn_trainer *trainer, tn_leg *leg, const int64_t *rows, int64_t count);
void tn_leg_clear(tn_leg *leg);

// The whole model alone, which leaves the outputs with the leg.
tn_status tn_predict(tn_trainer *trainer, tn_leg *leg);
// Leaves the outputs with the leg and, in the last part, the loss too, with its weight in *weight. With `record`,
// backward can follow.
tn_status tn_forward(tn_trainer *trainer, tn_leg *leg, bool record, double *weight);
// Leaves the input's gradient with the leg. `final` says that this rank has no other pass to come in these layers or
// later ones.
tn_status tn_backward(tn_trainer *trainer, tn_leg *leg, bool final);
