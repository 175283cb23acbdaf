// The parts of `host plan` that depend on the layout. They describe the last batch of the dry run.
#pragma once

#include "host/worker/worker.h"

void tn_print_layout(const tn_worker *worker);
void tn_print_timeline(const tn_step *step);
// With several ranks, these two need the executor to have counted each stage's usage.
void tn_print_memory(const tn_worker *worker);
void tn_print_traffic(const tn_worker *worker);
// What those tables come to on the stage that has most. The first leaves out the program and its data.
double tn_most_tensor_bytes(const tn_worker *worker);
double tn_most_sent_bytes(const tn_worker *worker);
