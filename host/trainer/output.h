// output_dir, and the run's records in it.
#pragma once

#include "host/trainer/state.h"

// Locks the folder if it is there, and refuses one that holds a run unless the trainer's flags say what to do with
// that. Changes nothing, so it can come before slow work.
tn_status tn_output_check(tn_trainer *trainer);
// Makes the folder that of a run at the trainer's step: what came after that step goes, and run.yaml is written.
tn_status tn_output_open(tn_trainer *trainer);
// Appends a line to metrics.jsonl, if the run has that, and keeps it in last_line.
tn_status tn_output_line(tn_trainer *trainer, const tn_figures *figures);
// Before saving: a new folder of the same name would have neither the log nor the lock.
tn_status tn_output_check_in_place(tn_trainer *trainer);
tn_status tn_output_sync(tn_trainer *trainer);
// Unlocks it too.
void tn_output_close(tn_trainer *trainer);
