// fp16's dynamic loss scale, which keeps small gradients above the type's range and backs off when large ones leave it.
#pragma once

#include "host/config/settings.h"

// All zero is no scaling.
typedef struct tn_loss_scale {
    int64_t exponent;    // of two, so that taking the scale out again rounds nothing
    int64_t clean_steps; // in a row
    int64_t overflows;   // since it last grew
} tn_loss_scale;

// Moves the scale after a step, and says whether to skip its update. An overflow at scale 1 is not the scale's doing,
// and is not skipped.
bool tn_loss_scale_skips(tn_loss_scale *scale, const tn_settings *settings, bool overflowed);
