// SIGHUP, SIGINT, SIGTERM and SIGUSR1 have training finish its step, save, and end.
#pragma once

#include <tenter/trainer.h>

// With NULL, once the run is over, they are ignored.
void tn_signals_interrupt(tn_trainer *trainer);
