// The run that a plugin is checked in: a tiny model on random data, with the plugin in every role that it can take. The
// user's settings override the trial's own, except for output_dir.
#pragma once

#include "host/kit/trial.h"

// It runs the plugin's constructors, so it is for the child process.
tn_status tn_trial_configure(tn_trainer *trainer, const tn_trial *trial, tn_error *error);
