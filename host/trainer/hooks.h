// Which hooks a run has, in this order: the run file's and the command line's, those that are on by default, and those
// that the program has attached.
#pragma once

#include "host/trainer/state.h"

tn_status tn_start_hooks(tn_trainer *trainer);
// The PEFT folder that an extension among the hooks has as its `path`, or NULL.
const char *tn_hooks_adapter(tn_trainer *trainer);
