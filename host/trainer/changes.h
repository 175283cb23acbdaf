// What differs between a run and the checkpoint that it is to resume from.
#pragma once

#include <jansson.h>

#include "host/trainer/state.h"

// Prints each change, and refuses those after which the run would not be one run. Marks each instance as `known` if the
// checkpoint had the same plugin in its place, and as `unchanged` if also with the same options.
tn_status tn_check_changes(tn_trainer *trainer, const char *checkpoint, json_t *record);
