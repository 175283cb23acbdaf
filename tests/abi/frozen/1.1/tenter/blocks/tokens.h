// A decoder's two ends: the table of its tokens, and the head for its task, which gives the next token or a class.
#ifndef TENTER_BLOCKS_TOKENS_H
#define TENTER_BLOCKS_TOKENS_H

#include "score.h"

// For a model table's `tasks`, by the start of transformers' class names.
#define TN_DECODER_TASKS(name) \
    TN_CAUSAL_LM "=" name "ForCausalLM|" TN_SEQUENCE_CLASSIFICATION "=" name "ForSequenceClassification"

typedef struct tn_token_ends {
    // The model sets these. The names are those on disk.
    const char *table_name, *head_name;
    int64_t count, width, tied;
    double deviation;

    tn_tensor *table, *head; // the second is NULL in a classifier
    tn_score_head score;
} tn_token_ends;

static inline tn_parameter_spec tn_token_spec(const tn_token_ends *tokens) {
    return (tn_parameter_spec){sizeof(tn_parameter_spec),
                               {tokens->count, tokens->width},
                               .deviation = tokens->deviation,
                               .cut = {0, tokens->count, 1}};
}

// In `build`, in the first layer.
static inline void tn_declare_token_table(tn_instance *self, const tn_model_builder *builder, tn_token_ends *tokens) {
    tn_parameter_spec spec = tn_token_spec(tokens);
    spec.flags = TN_LOOKED_UP;
    spec.alias = tokens->tied ? tokens->head_name : NULL;
    tokens->table = builder->parameter(self, &spec, "%s", tokens->table_name);
}

// In the last.
static inline void tn_declare_token_head(tn_instance *self, const tn_model_builder *builder, tn_token_ends *tokens) {
    const tn_parameter_spec spec = tn_token_spec(tokens);
    if (builder->task && strcmp(builder->task, TN_SEQUENCE_CLASSIFICATION) == 0)
        tokens->score = tn_declare_score_head(self, builder, tokens->width, tokens->deviation);
    else
        tokens->head = tokens->tied ? builder->share(self, tokens->table)
                                    : builder->parameter(self, &spec, "%s", tokens->head_name);
}

// The logits of x [B,T,C], which has passed the last norm.
static inline tn_tensor *tn_run_token_head(tn_instance *self, const tn_token_ends *tokens, tn_batch *inputs,
                                           tn_tensor *x) {
    return tokens->head ? tn_get_ops(self)->linear(self, x, tokens->head, NULL, TN_OUT_IN)
                        : tn_run_score_head(self, &tokens->score, inputs, x);
}

#endif
