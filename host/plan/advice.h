// `host plan --memory`: the layouts in which a run fits on so many ranks, each counted by a dry run of its own.
#pragma once

#include "host/plan/candidate.h"

typedef struct tn_advisor {
    const tn_worker *alone; // the run as one process
    int64_t ranks, memory_bytes;
    // Sets up a worker for the layout, and calls tn_candidate_count. A failure goes into `refusal`.
    tn_status (*count)(void *owner, tn_candidate *candidate, tn_error *refusal);
    void *owner;
} tn_advisor;

// To stdout. It is bad input if no layout fits.
tn_status tn_print_advice(const tn_advisor *advisor);
