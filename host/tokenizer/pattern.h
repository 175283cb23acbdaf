// What a tokenizer splits or replaces by: a plain string, or a regex in the dialect of the `tokenizers` library.
// A search has a limit on its steps, so none hangs. A pattern never changes, so any threads may use it.
#pragma once

#include "host/tokenizer/text.h"

typedef struct tn_pattern tn_pattern;

tn_pattern *tn_pattern_new(tn_slice source, bool regex, tn_error *error);
// From the "pattern" of a component: {"String": ...} or {"Regex": ...}.
tn_pattern *tn_pattern_read(const json_t *component, tn_error *error);
void tn_pattern_free(tn_pattern *pattern); // accepts NULL
// Whether tn_pattern_new made it from just these.
bool tn_pattern_is(const tn_pattern *pattern, const char *source, bool regex);
uint64_t tn_pattern_checksum(const tn_pattern *pattern, uint64_t sum);

// One thread's working memory for any patterns. All zero is a new one.
typedef struct tn_matcher {
    void *found, *limits, *stack;
} tn_matcher;
void tn_matcher_free(tn_matcher *matcher);

typedef struct tn_match {
    int64_t start, end;
} tn_match;
#define TN_NO_MATCH ((tn_match){-1, -1})

// Moves `match` to the next one in valid UTF-8. It is TN_NO_MATCH before the first and after the last.
tn_status tn_pattern_next(const tn_pattern *pattern, tn_matcher *matcher, tn_slice text, tn_match *match,
                          tn_error *error);
