// What Gemma 2 and 3 share. A norm multiplies by 1 + its weight, and a block also norms what it adds. The embedding is
// scaled by the root of the width, and scores and logits may have a soft cap.
#ifndef GEMMA_GEMMA_H
#define GEMMA_GEMMA_H

#include <tenter/blocks/decoder_gguf.h>

typedef struct gemma {
    tn_decoder_model decoder;
    int64_t attention_bias, query_pre_attn_scalar;
    double attn_logit_softcapping, final_logit_softcapping;
} gemma;

typedef struct gemma_block {
    tn_decoder_block common;
    tn_tensor *after_attention, *after_mlp;
} gemma_block;

#define GEMMA_OPTIONS(positions, cap)                                                                                  \
    TN_DECODER_OPTIONS("2304", "9216", "26", "8", "4", "256", positions, "1e-6", "true"),                              \
        {"hidden_activation", TN_OPTION_TEXT,     offsetof(tn_decoder_model, hidden_act), "gelu_pytorch_tanh", 0, 0,   \
         TN_ACTIVATION_NAMES, "of the MLP's gate"},                                                                    \
        TN_FLAG(gemma, attention_bias, "false", "attention's projections have biases"),                                \
        TN_INTEGER(gemma, query_pre_attn_scalar, "256", 1, 1e9, "scores are divided by its root"),                     \
        TN_OPTION(TN_OPTION_NUMBER, gemma, final_logit_softcapping, cap, 1e-6, INFINITY, "null", "bounds the logits"), \
        TN_DECODER_WINDOW_OPTION("4096"), TN_DECODER_LAYER_TYPES_OPTION
#define GEMMA_KEYS                     \
    TN_DECODER_KEYS TN_WHOLE_HEADS_KEY \
        "|hidden_act:text?|cache_implementation:text?|use_bidirectional_attention:flag=false"

// The last of every `pattern` layers sees all tokens. What Llama has before its MLP comes after attention here.
static inline void gemma_declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block,
                                       int64_t pattern) {
    const gemma *model = self->state;
    gemma_block *own = (gemma_block *)block;
    const int64_t width = model->decoder.hidden_size;
    tn_decoder_declare_attention(self, builder, block, model->attention_bias, model->attention_bias);
    own->after_attention = block->mlp_norm;
    block->mlp_norm = tn_decoder_declare_norm(self, builder, block->name, "pre_feedforward_layernorm", width);
    tn_decoder_declare_mlp(self, builder, block, 0);
    own->after_mlp = tn_decoder_declare_norm(self, builder, block->name, "post_feedforward_layernorm", width);
    block->attention.scale = 1 / sqrt((double)model->query_pre_attn_scalar);
    block->attention.soft_cap = model->attn_logit_softcapping;
    if (tn_decoder_slides(self, block, (block->index + 1) % pattern != 0))
        block->attention.window = model->decoder.sliding_window;
}

static inline tn_tensor *gemma_attend(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs,
                                      tn_tensor *x) {
    return tn_decoder_norm(self, tn_decoder_attend(self, block, inputs, x),
                           ((const gemma_block *)block)->after_attention);
}

static inline tn_tensor *gemma_mlp(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs, tn_tensor *x) {
    return tn_decoder_norm(self, tn_decoder_mlp(self, block, inputs, x), ((const gemma_block *)block)->after_mlp);
}

#define GEMMA_FAMILY \
    .pad_token_id = "0", .block_size = sizeof(gemma_block), .norm_offset = 1, .attend = gemma_attend, .mlp = gemma_mlp

static inline tn_tensor *gemma_forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const gemma *model = self->state;
    x = tn_decoder_forward(self, layer, inputs, x);
    if (layer == 0) return tn_get_ops(self)->scale(self, x, sqrt((double)model->decoder.hidden_size));
    if (layer <= model->decoder.num_hidden_layers || !model->decoder.tokens.head) return x;
    return tn_get_ops(self)->soft_cap(self, x, model->final_logit_softcapping);
}

// llama.cpp works out the scores' scale by itself, and knows the 27B model by its number of layers.
static inline tn_status gemma_describe_gguf(tn_instance *self, const tn_gguf_builder *gguf, const char *architecture,
                                            int64_t pattern, int64_t layers_of_27b) {
    const gemma *own = self->state;
    const tn_decoder_model *model = &own->decoder;
    const int64_t scalar =
        model->num_hidden_layers == layers_of_27b ? model->hidden_size / model->num_attention_heads : model->head_dim;
    if (own->query_pre_attn_scalar != scalar)
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp would take query_pre_attn_scalar to be %lld",
                                (long long)scalar);
    for (int64_t i = 0; i < model->num_hidden_layers; i++)
        if (!model->blocks[i]->attention.window != ((i + 1) % pattern == 0))
            return self->host->fail(self, TN_BAD_INPUT,
                                    "llama.cpp would give a sliding_window to all but the last of every %lld layers",
                                    (long long)pattern);
    tn_gguf_name_norm(self, gguf, "model.layers.*.post_attention_layernorm.*", "blk.*.post_attention_norm.*");
    tn_gguf_name_norm(self, gguf, "model.layers.*.pre_feedforward_layernorm.*", "blk.*.ffn_norm.*");
    tn_gguf_name_norm(self, gguf, "model.layers.*.post_feedforward_layernorm.*", "blk.*.post_ffw_norm.*");
    tn_decoder_describe_gguf(self, gguf, &(tn_gguf_decoder){architecture, "linear", TN_GELU_TANH, .slides = 1});
    if (own->final_logit_softcapping != 0) gguf->number(self, "final_logit_softcapping", own->final_logit_softcapping);
    return gguf->integer(self, "attention.sliding_window", model->sliding_window);
}

#endif
