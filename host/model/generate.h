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

// Prints what follows the prompt to stdout.
tn_status tn_generate(tn_model *model, tn_tokenizer *tokenizer, tn_chat_template *template, const tn_generation *how);
