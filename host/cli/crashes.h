// When a plugin crashes, aborts or calls exit, the program says which, and where in the run.
#pragma once

#include <tenter/trainer.h>

// NULL before the trainer goes.
void tn_crashes_attribute(tn_trainer *trainer);
