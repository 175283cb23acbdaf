// What differs between a run and the checkpoint that it is to resume from.
#pragma once

#include "host/checkpoint/record.h"

typedef struct tn_changes {
    bool evaluation; // its figures do not compare with earlier ones
    bool reading;    // a setting that says how the training data is read
    bool more_files; // the training data has all the paths that it had
    bool memory;     // a step takes another amount, so `auto` must measure again
} tn_changes;

// Prints each change, and refuses those after which the run would not be one run. Marks each instance as `known` if the
// checkpoint had the same plugin in its place, and as `unchanged` if also with the same options.
tn_status tn_check_changes(const tn_run_state *state, const char *checkpoint, json_t *record, tn_changes *changes);
