// The files of a PEFT folder: an adapter's config and weights, which name a base model but do not hold it.
//
// Tenter adds a file of its own, with a checksum of the base's weights and the changes that the run made to the base's
// config. A config.json would not do, since transformers would then take the folder for a whole model.
#pragma once

#include <jansson.h>

#include "host/config/node.h"

#define TN_ADAPTER_CONFIG "adapter_config.json"
#define TN_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define TN_ADAPTER_BASE "base_model.json"
#define TN_ADAPTER_PREFIX "base_model.model." // of each tensor's name

// NULL gives false.
bool tn_folder_is_adapter(const char *folder);
// A key of its config. NULL, with no failure, if that is no text.
char *tn_adapter_config_text(tn_arena *arena, const char *adapter, const char *key);
// The plugin that its peft_type names. NULL after a failure.
const char *tn_adapter_plugin(tn_arena *arena, const char *adapter);
// The folder of the model that it was trained on: its own, if it holds one too. NULL after a failure.
const char *tn_adapter_base(tn_arena *arena, const char *adapter);
// Refuses a base with other weights than the adapter was trained on, if the folder says. Otherwise it adds the changes
// to the base's config to `options`, unless those have the key.
tn_status tn_adapter_match_base(tn_arena *arena, const char *adapter, const char *base, tn_node *options);
