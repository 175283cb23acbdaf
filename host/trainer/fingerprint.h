// What tells a run's datasets from others, wherever their files lie.
#pragma once

#include "host/trainer/state.h"

// Sets trainer->fingerprint.
tn_status tn_fingerprint_data(tn_trainer *trainer);
