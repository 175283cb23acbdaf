// output_dir, and the run's records in it. One run at a time has its lock, and nothing that Tenter did not write there
// is ever replaced. In a job, only the first rank opens it.
#pragma once

#include "host/config/settings.h"

#include <stdio.h>

typedef struct tn_output {
    // The owner sets these, and `lock` to -1.
    tn_arena *arena;
    const tn_settings *settings;
    bool resume, overwrite;
    bool adapter; // the run gives one, and no model

    int lock;  // output_dir
    FILE *log; // metrics.jsonl, or NULL
    int log_descriptor;
    char *last_line; // malloc'ed, for the owner to free
} tn_output;

// Locks the folder if it is there, and refuses one that holds a run unless told what to do with that. Changes nothing,
// so it can come before slow work.
tn_status tn_output_check(tn_output *output);
// Makes the folder that of a run that has done `step` steps and last evaluated after `evaluated`, with `sets` sets of
// a later evaluation done: what came later goes, and run.yaml is written.
tn_status tn_output_open(tn_output *output, int64_t step, int64_t evaluated, int64_t sets, const tn_node *resolved);
// Appends a line to metrics.jsonl, if that is open, and keeps it in last_line, after those of the
// evaluation's earlier sets.
tn_status tn_output_line(tn_output *output, const tn_figures *figures);
// Before saving: a new folder of the same name would have neither the log nor the lock.
tn_status tn_output_check_in_place(tn_output *output);
// Has the log on the disk. Any thread may call it.
tn_status tn_output_sync(const tn_output *output, tn_error *error);
// Unlocks it too.
void tn_output_close(tn_output *output);
