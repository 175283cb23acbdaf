// The model as a transformers folder, and the engine's tensors as files.
#pragma once

#include "host/formats/safetensors.h"
#include "host/parallel/collect.h"
#include "host/trainer/state.h"

// Puts a parameter or a state of one at the start of a list.
void tn_export_list(tn_arena *arena, tn_stored **list, const char *name, tn_holding holding);
// All ranks call this and tn_export_weights with the same list, and the first writes. Its list may end with bytes.
tn_status tn_export_tensors(tn_trainer *trainer, tn_arena *arena, const char *path, const tn_stored *tensors);
// At the start: reads the files that go from the source folders into each export, so that those may then move.
tn_status tn_export_gather(tn_trainer *trainer);
// Into a folder that exists: config.json, and the tokenizer's and the preprocessor's files.
tn_status tn_export_description(tn_trainer *trainer, tn_arena *arena, const char *folder);
// model.safetensors. It fails if a weight is not finite.
tn_status tn_export_weights(tn_trainer *trainer, tn_arena *arena, const char *folder);
// Fires on_export, and writes output_dir/model.
tn_status tn_export_model(tn_trainer *trainer);
