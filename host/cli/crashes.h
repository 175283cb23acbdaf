// When a plugin crashes, aborts or calls exit, the program says which one, and where in the run. The signal is then
// passed on, so there is still a core dump. A plugin's call of exit never gives status 0.
#pragma once

#include <tenter/trainer.h>

// NULL before the trainer goes.
void tn_crashes_attribute(tn_trainer *trainer);
