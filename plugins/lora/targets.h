// Which submodules the adapter changes, by PEFT's rules.
#pragma once

#include <tenter/extend.h>

typedef struct lora_targets {
    tn_list target_modules, exclude_modules, layers_to_transform, layers_pattern, modules_to_save;
    tn_list rank_pattern, alpha_pattern;
} lora_targets;

enum { LORA_ADAPTED = 1, LORA_SAVED };

// For each submodule, one of the above or 0; NULL after a failure. It also writes the outcome into the adapter's
// config.
const char *lora_choose(tn_instance *self, const tn_extender *extender, const lora_targets *targets);
// The value of the first key of a rank_pattern or an alpha_pattern that fits the submodule, or else `usual`.
double lora_pattern_value(tn_instance *self, const tn_list *patterns, const tn_submodule *submodule, double usual);
