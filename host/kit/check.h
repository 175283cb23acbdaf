// `plugin check`: puts a plugin through its trials, and prints a line for each finding.
#pragma once

#include "host/kit/trial.h"

// Fails if it finds a fault, and refuses if the plugin takes part in no run, as for lack of an option.
tn_status tn_check_plugin(tn_arena *arena, const tn_subject *subject);
