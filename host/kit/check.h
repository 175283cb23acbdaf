// `plugin check`: trains with a plugin several times, and prints a line for each finding. The plugin's code runs only
// in child processes, and their files go into a temporary folder that is removed afterwards.
#pragma once

#include "host/kit/trial.h"

// Fails if it finds a fault, and refuses if the plugin takes part in no run, as for lack of an option.
tn_status tn_check_plugin(tn_arena *arena, const tn_subject *subject);
