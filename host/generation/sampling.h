// Chooses the next token from a row of logits, with transformers' logits processors in their order.
#pragma once

#include "host/formats/generation_config.h"

// The text that a token is chosen for.
typedef struct tn_sequence {
    int32_t *ids; // the prompt, and then what has been generated
    int64_t length, prompt_length;
    tn_random random;
} tn_sequence;

// It changes the logits, and `scratch` has room for as many. A token of minus infinity is never chosen. Gives -1 if a
// logit is NaN. Any threads may call it at once.
int32_t tn_choose_token(const tn_generation_config *how, tn_sequence *sequence, float *logits, float *scratch,
                        int64_t count);
