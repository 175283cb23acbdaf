// Keys of config.json that Tenter only passes on. transformers checks their types when it loads a folder, so a wrong
// one would otherwise come to light after the run. Lists of them are written as tn_model_table.passive_keys.
#pragma once

#include <jansson.h>

#include "host/config/node.h"

// Keys of any config with which transformers would read other weights or build other layers than Tenter does.
#define TN_UNIMPLEMENTED_KEYS                                                                  \
    "quantization_config:mapping={}|per_layer_config:mapping={}|configuration_files:texts=[]|" \
    "transformers_weights:text=\"model.safetensors\""

// The list without its types, for tn_word_in.
const char *tn_config_key_names(tn_arena *arena, const char *keys);
// Gives each typed key of `config` its JSON type in `json`, or refuses a value of another type or one that is not
// implemented.
tn_status tn_config_keys_convert(tn_arena *arena, const char *keys, const tn_node *config, json_t *json);
