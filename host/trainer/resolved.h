// Completes trainer->resolved, so that run.yaml runs the same plugins with the same options from anywhere.
#pragma once

#include "host/trainer/state.h"

// The plugins' folders and the tokenizer's, before the standard folders join the search path.
tn_status tn_resolve_folders(tn_trainer *trainer);
// Once the model is built.
tn_status tn_resolve_plugins(tn_trainer *trainer);
