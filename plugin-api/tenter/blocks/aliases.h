// Sizes that transformers takes under two keys of a config, such as n_layer and num_hidden_layers. A config that gives
// the two different values is refused.
#ifndef TENTER_BLOCKS_ALIASES_H
#define TENTER_BLOCKS_ALIASES_H

#include <stdlib.h>

#include "../model.h"

static inline tn_status tn_compare_alias(tn_instance *self, const char *key, int64_t size, const char *alias,
                                         int64_t given) {
    if (given == size) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "%s (%lld) is another name for %s (%lld); make them equal", alias,
                            (long long)given, key, (long long)size);
}

// For two keys that are both options, and so 0 if they are absent. *size is that of `key`, and gets whichever value was
// given, or else `fallback`.
static inline tn_status tn_merge_alias(tn_instance *self, const char *key, int64_t *size, const char *alias,
                                       int64_t given, int64_t fallback) {
    if (!*size) *size = given ? given : fallback;
    return given ? tn_compare_alias(self, key, *size, alias, given) : TN_OK;
}

// For an alias that is one of the model's passive_keys, with the type integer.
static inline tn_status tn_check_alias(tn_instance *self, const tn_model_builder *builder, const char *key,
                                       int64_t size, const char *alias) {
    const char *given = builder->config(self, alias);
    return given ? tn_compare_alias(self, key, size, alias, strtoll(given, NULL, 10)) : TN_OK;
}

#endif
