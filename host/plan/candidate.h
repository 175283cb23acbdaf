// One layout that `host plan` weighs up, and what a dry run counts for it.
#pragma once

#include "host/worker/worker.h"

typedef struct tn_candidate {
    int64_t data, tensor, pipeline, zero_stage, micro_batch_size;
    bool recompute;

    double peak_bytes, sent_bytes; // the most of any rank, in a step
    double idle_share;
    double imbalance; // the busiest rank's work over the mean, from uneven stages and an uneven batch
} tn_candidate;

// Its run-file keys, as one "KEY=VALUE" each. They replace all that a run file says of the layout.
enum { TN_CANDIDATE_KEYS = 5 };
typedef struct tn_candidate_settings {
    char lines[TN_CANDIDATE_KEYS][128];
} tn_candidate_settings;
tn_candidate_settings tn_candidate_settings_of(const tn_candidate *candidate);

// The worker is dry, has those settings, and is ready to train.
tn_status tn_candidate_count(tn_worker *worker, tn_candidate *candidate);
