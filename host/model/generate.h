// Text from a language model, a token at a time, with a KV cache.
#pragma once

#include "host/chat/chat.h"
#include "host/model/model.h"

typedef struct tn_generation {
    const char *prompt;
    bool chat;
    int64_t max_tokens;
    double temperature; // 0 takes the likeliest token
    double top_p;       // draws from the fewest tokens that together have this probability
} tn_generation;

// What follows the prompt, in the engine's scope. Unless `echo` is NULL, it is also printed there as it comes.
const char *tn_generate(tn_model *model, tn_tokenizer *tokenizer, tn_chat_template *template, const tn_generation *how,
                        FILE *echo);
// The text of token ids, likewise. With `continues`, they follow other text.
const char *tn_decode(tn_engine *engine, const tn_tokenizer *tokenizer, const int32_t *ids, int64_t count,
                      bool continues);
