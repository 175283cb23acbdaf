// One small training run with the plugin that is being checked. It runs in a child process with a time limit, so
// nothing that the plugin does can crash or hang the checker.
#pragma once

#include "host/kit/trial_settings.h"
#include "host/kit/watcher.h"

// A run that fails, crashes or hangs is an outcome, and no failure of this.
tn_status tn_trial_run(tn_arena *arena, const tn_trial *trial, tn_outcome *outcome);
