// Going on from a checkpoint. Each function does nothing in a run that has none.
#pragma once

#include "host/trainer/state.h"

// Finds the newest whole one, and restores the weights, the plugins' tensors and the run's place. Changes no file.
tn_status tn_resume_open(tn_trainer *trainer);
// Fires on_checkpoint_load.
tn_status tn_resume_plugins(tn_trainer *trainer);
// After on_train_start, which may have set them as they were at step 0: what plugins have frozen, scaled and stood in.
// It also closes the checkpoint.
tn_status tn_resume_decisions(tn_trainer *trainer);
void tn_resume_close(tn_trainer *trainer);
