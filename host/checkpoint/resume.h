// Going on from a checkpoint, in any layout. Nothing here changes a file. The functions are called in this order, and
// those after the first do nothing in a run that has no checkpoint.
#pragma once

#include "host/checkpoint/changes.h"

// All zero is a run that does not resume.
typedef struct tn_resumer {
    const tn_run_state *state;
    tn_changes changes;
    json_t *record; // NULL unless a checkpoint is open
    const char *folder;
    tn_stored *tensors;
    tn_arena arena;
} tn_resumer;

// Before the model is opened. A checkpoint is a whole model folder, so it stands in for one that has gone.
tn_status tn_resume_replace_folders(tn_arena *arena, tn_settings *settings);
// Finds the newest whole one, and restores the weights, the plugins' tensors and the run's place.
tn_status tn_resume_open(tn_resumer *from, const tn_run_state *state);
// Fires on_checkpoint_load.
tn_status tn_resume_plugins(tn_resumer *from);
// After on_train_start, which may have set them as they were at step 0: what plugins have frozen, scaled and stood in.
// It also closes the checkpoint.
tn_status tn_resume_decisions(tn_resumer *from);
void tn_resume_close(tn_resumer *from);
