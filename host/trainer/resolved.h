// Completes the resolved settings, so that run.yaml runs the same plugins with the same options from anywhere.
#pragma once

#include "host/worker/worker.h"

// The plugins' folders and the tokenizer's, before the standard folders join the search path.
tn_status tn_resolve_folders(tn_arena *arena, tn_node *resolved, const tn_settings *settings, const tn_folder *folders);
// Once the model is built.
tn_status tn_resolve_plugins(tn_arena *arena, tn_node *resolved, const tn_worker *worker);
