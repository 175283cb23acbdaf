// From what was asked for to a trainer that is ready: settings, plugins, ranks, device, data and model. It changes no
// file, so a run that is refused loses nothing.
#pragma once

#include "host/trainer/state.h"

// `flags` are tn_trainer_train's.
tn_status tn_set_up(tn_trainer *trainer, tn_purpose purpose, uint32_t flags);
