// Several datasets as one, which has a stretch of indices for each. Without weights, a stretch is its dataset. With
// them, the stretches are in that proportion, and just long enough for every sample to be in an epoch: the parts that
// are small for their weights repeat.
#pragma once

#include "host/data/samples.h"

// The parts are open. They last as long as the run, and so does `choice`.
tn_status tn_mix_open(tn_instances *instances, const tn_choice *choice, const tn_samples *parts, tn_samples *mixed);
