// `host plan`: what a run would do, from two steps of a dry run.
#pragma once

#include "host/worker/worker.h"

// The worker is dry, and ready to train. Prints to stdout, and writes no file.
tn_status tn_print_plan(tn_worker *worker);
