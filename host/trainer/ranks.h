// A run on several ranks: coming together, and checking that all have the same run. In one process these do little.
#pragma once

#include "host/trainer/state.h"

// Once the settings are read, and no more children are to be forked.
tn_status tn_ranks_meet(tn_trainer *trainer);
// Refuses a difference in the settings, the plugins' files or the data, as far as those are known yet.
tn_status tn_ranks_compare(tn_trainer *trainer);
