// The parts of `host plan` that depend on the layout. They describe the last batch that was rehearsed.
#pragma once

#include "host/trainer/state.h"

void tn_print_layout(const tn_trainer *trainer);
void tn_print_timeline(const tn_trainer *trainer);
// These two need the trainer's ledgers if it has several ranks.
void tn_print_memory(const tn_trainer *trainer);
void tn_print_traffic(const tn_trainer *trainer);
