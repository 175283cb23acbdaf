// The hook that observes a trial from inside: it times the plugin's slots, counts its tensors, and interrupts the run.
// It changes no batch, weight or figure.
#pragma once

#include "host/kit/trial.h"

// The outcome is complete once the trainer has been freed.
tn_status tn_watcher_attach(tn_trainer *trainer, const tn_trial *trial, tn_outcome *outcome);
