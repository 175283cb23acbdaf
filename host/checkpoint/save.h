// Writing a checkpoint: a model folder, with the rest of the run in checkpoint.json and state.safetensors.
//
// A save has three parts. Between steps, plugins add their state and every rank takes a snapshot of its share. Each
// rank then writes its files. Once all have, the first commits the checkpoint, and removes those beyond
// save_total_limit. The last two parts run on a thread while training goes on. That thread touches neither MPI nor the
// device, so the ranks learn of each other's progress in tn_saver_poll.
//
// At most one save is in flight. One that fails leaves the earlier checkpoints as they were, and all ranks get its
// cause. All ranks make the same calls.
#pragma once

#include "host/checkpoint/record.h"
#include "host/checkpoint/snapshot.h"

typedef struct tn_saver {
    // The owner sets these.
    const tn_run_state *state;
    const tn_exporter *exporter;
    tn_output *output;
    bool only_model; // for each checkpoint

    struct tn_save *in_flight; // or NULL
    atomic_llong newest;       // meanwhile, the step of the newest checkpoint that is whole
    tn_snapshot snapshot;
    bool ready, warned_of_unlike_state, warned_of_memory;
} tn_saver;

// Optional, once a step has made the optimizer's state: shortens the pause of the first save that lingers.
tn_status tn_saver_get_ready(tn_saver *saver);
// Between steps. It first waits for the save before. Unless it `may_linger`, the checkpoint is whole when it returns.
tn_status tn_save_checkpoint(tn_saver *saver, bool may_linger);
// Moves a save in flight on, and reports its failure. It does not wait.
tn_status tn_saver_poll(tn_saver *saver);
tn_status tn_saver_wait(tn_saver *saver);
// Needs no other rank. A save that is still in flight may therefore never be committed.
void tn_saver_free(tn_saver *saver);
