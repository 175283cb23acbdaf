// `host plan`: what a run would do, from two steps on a device that only counts.
#pragma once

#include <tenter/trainer.h>

// In place of tn_trainer_train. Prints to stdout, and writes no file.
// `ranks` is the job's size, or 0 for the least that the layout allows.
tn_status tn_trainer_preview(tn_trainer *trainer, int32_t ranks);
