// The state of the llama plugin, which its files share.
#ifndef LLAMA_LLAMA_H
#define LLAMA_LLAMA_H

#include <tenter/model.h>

#include "rope.h"

typedef struct block {
    tn_tensor *attention_norm, *mlp_norm;
    tn_weight_and_bias q, k, v, o, gate, up, down;
    int64_t window;
} block;

typedef struct llama {
    const char *model_type, *hidden_act;
    int64_t vocab_size, hidden_size, intermediate_size, num_hidden_layers, max_position_embeddings;
    int64_t original_max_position_embeddings;
    int64_t num_attention_heads, num_key_value_heads, head_dim;
    int64_t attention_bias, mlp_bias, tie_word_embeddings;
    int64_t sliding_window, use_sliding_window, max_window_layers;
    tn_list layer_types, architectures;
    double rms_norm_eps, attention_dropout, initializer_range, rope_theta;
    rope rope_scaling, rope_parameters;

    const struct family *family;
    int64_t padding_id;
    tn_tensor *tokens, *norm, *head, *frequencies;
    block *blocks;
} llama;

// In gguf.c.
tn_status llama_describe_gguf(tn_instance *self, const tn_gguf_builder *gguf);

#endif
