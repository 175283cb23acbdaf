// Text from a causal language model: a completion for each of a batch of prompts. A row gets what it would get alone,
// but for the rounding of its logits.
#pragma once

#include "host/chat/chat.h"
#include "host/formats/generation_config.h"
#include "host/model/model.h"

// The passes of one kind so far, with the choosing of their tokens.
typedef struct tn_pass_totals {
    int64_t tokens;
    double seconds;
} tn_pass_totals;

typedef struct tn_generator {
    tn_model *model;
    tn_tokenizer *tokenizer;
    tn_chat_template *template;
    tn_sampling sampling; // a negative max_new_tokens asks for none
    FILE *echo;           // optional, for one prompt: its completion is printed there as it comes

    tn_pass_totals prefill, decode; // over prompts, and over one more token of each text
} tn_generator;

// How it chooses tokens: as the model's folder says, except where `sampling` says otherwise.
tn_status tn_generator_settings(const tn_generator *generator, tn_generation_config *how);
// As tn_model_services.generate. What it gives is in the engine's scope.
const tn_completion *const *tn_generate(tn_generator *generator, const tn_prompt *prompts, int64_t count);
// The text of token ids, likewise, and its length in bytes. With `continues`, they follow other text.
const char *tn_decode(tn_engine *engine, const tn_tokenizer *tokenizer, const int32_t *ids, int64_t count,
                      bool continues, int64_t *length);
