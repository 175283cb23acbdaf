// Writing a checkpoint: a model folder, with the rest of the run in checkpoint.json and state.safetensors. Every rank
// takes part, and the first writes. A checkpoint that fails leaves the earlier ones as they were.
#pragma once

#include "host/checkpoint/record.h"

typedef struct tn_saver {
    const tn_run_state *state;
    const tn_exporter *exporter;
    tn_output *output;
    bool warned_of_unlike_state;
    bool only_model; // the owner sets this for each checkpoint
} tn_saver;

// Between steps. It then removes those beyond save_total_limit.
tn_status tn_save_checkpoint(tn_saver *saver);
