// What saving and resuming agree on: the parts of checkpoint.json.
#pragma once

#include <jansson.h>

#include "host/trainer/state.h"

// NULL if the run has none.
tn_guest *tn_guest_with_key(const tn_trainer *trainer, const char *key);
tn_guest *tn_guest_numbered(const tn_trainer *trainer, int64_t number);
// The sizes of the groups.
json_t *tn_record_layout(const tn_trainer *trainer);

// The resolved settings by their dotted keys, as text. NULL if memory runs out.
json_t *tn_record_settings(const tn_trainer *trainer);
// Counters, the loss scale, and the metrics of the periods that are under way.
json_t *tn_record_progress(tn_trainer *trainer);
tn_status tn_restore_progress(tn_trainer *trainer, json_t *progress);
