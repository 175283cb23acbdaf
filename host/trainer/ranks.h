// A run on several ranks: coming together, checking that all have the same run, and deciding as one. In one process
// these do little or nothing.
#pragma once

#include "host/trainer/state.h"

// Once the settings are read, and no more children are to be forked.
tn_status tn_ranks_meet(tn_trainer *trainer);
// Refuses a difference in the settings, the plugins' files or the data, as far as those are known yet.
tn_status tn_ranks_compare(tn_trainer *trainer);
// What any rank has asked for, or been told by a signal, now holds for all. *flag, if given, is set if it is on any.
tn_status tn_ranks_vote(tn_trainer *trainer, bool *flag);
// Says which rank a failure is this one's.
void tn_ranks_sign_failure(tn_trainer *trainer);
