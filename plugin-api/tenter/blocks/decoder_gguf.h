// How llama.cpp knows the decoder of decoder.h. A family gives its own rules first, since the first that matches
// counts, then calls tn_decoder_describe_gguf, and then adds its own keys.
#ifndef TENTER_BLOCKS_DECODER_GGUF_H
#define TENTER_BLOCKS_DECODER_GGUF_H

#include "decoder.h"

// What llama.cpp's code for an architecture does.
typedef struct tn_gguf_decoder {
    const char *architecture;
    const char *rope_types; // that it honours, as "a|b", besides default and dynamic
    int32_t activation;
    int32_t turns_neighbours; // its rotary embedding pairs adjacent features, and not those half a head apart
    int32_t has_biases, slides;
} tn_gguf_decoder;

// The feature of transformers' queries or keys that goes in place i for an architecture that turns neighbours.
static inline int64_t tn_gguf_neighbour(int64_t i, int64_t head_size) {
    return i - i % head_size + i % 2 * (head_size / 2) + i % head_size / 2;
}

static inline void tn_gguf_name_heads(tn_instance *self, const tn_gguf_builder *gguf, const char *from, const char *to,
                                      int64_t heads, int turns_neighbours) {
    const int64_t size = tn_decoder_of(self)->head_dim;
    int64_t *rows = turns_neighbours ? (int64_t *)self->host->scratch(self, heads * size, sizeof *rows) : NULL;
    for (int64_t i = 0; rows && i < heads * size; i++) rows[i] = tn_gguf_neighbour(i, size);
    gguf->rule(self, &(tn_gguf_rule){sizeof(tn_gguf_rule), from, to, .rows = rows, heads * size});
}

// llama.cpp's norms multiply by their weights as they are.
static inline void tn_gguf_name_norm(tn_instance *self, const tn_gguf_builder *gguf, const char *from, const char *to) {
    gguf->rule(self,
               &(tn_gguf_rule){sizeof(tn_gguf_rule), from, to, .shift = tn_decoder_of(self)->family->norm_offset});
}

static inline void tn_gguf_name_decoder(tn_instance *self, const tn_gguf_builder *gguf, int turns_neighbours) {
    const tn_decoder_model *model = tn_decoder_of(self);
    tn_gguf_rename(self, gguf, model->tokens.table_name, "token_embd.weight", 0);
    tn_gguf_name_norm(self, gguf, "model.layers.*.input_layernorm.*", "blk.*.attn_norm.*");
    tn_gguf_name_heads(self, gguf, "model.layers.*.self_attn.q_proj.*", "blk.*.attn_q.*", model->num_attention_heads,
                       turns_neighbours);
    tn_gguf_name_heads(self, gguf, "model.layers.*.self_attn.k_proj.*", "blk.*.attn_k.*", model->num_key_value_heads,
                       turns_neighbours);
    tn_gguf_rename(self, gguf, "model.layers.*.self_attn.v_proj.*", "blk.*.attn_v.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.self_attn.o_proj.*", "blk.*.attn_output.*", 0);
    tn_gguf_name_norm(self, gguf, "model.layers.*.self_attn.q_norm.*", "blk.*.attn_q_norm.*");
    tn_gguf_name_norm(self, gguf, "model.layers.*.self_attn.k_norm.*", "blk.*.attn_k_norm.*");
    tn_gguf_name_norm(self, gguf, "model.layers.*.post_attention_layernorm.*", "blk.*.ffn_norm.*");
    tn_gguf_rename(self, gguf, "model.layers.*.mlp.gate_proj.*", "blk.*.ffn_gate.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.mlp.up_proj.*", "blk.*.ffn_up.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.mlp.down_proj.*", "blk.*.ffn_down.*", 0);
    tn_gguf_name_norm(self, gguf, "model.norm.*", "output_norm.*");
    tn_gguf_rename(self, gguf, model->tokens.head_name, "output.weight", 0);
}

// A tensor of what each plain frequency is divided by.
static inline tn_status tn_gguf_rope_divisors(tn_instance *self, const tn_gguf_builder *gguf, const char *name,
                                              const tn_rope *rope, tn_tensor *frequencies) {
    tn_tensor *tensor = self->host->new_tensor(self, TN_F32, 1, frequencies->shape);
    float *divisors = (float *)self->host->edit(self, tensor, TN_F32);
    const float *scaled = (const float *)self->host->read(self, frequencies, TN_F32);
    for (int64_t i = 0; divisors && scaled && i < tensor->count; i++)
        divisors[i] = 1 / tn_rope_wavelength(rope, i) / scaled[i];
    return gguf->constant(self, name, tensor);
}

static inline tn_status tn_gguf_describe_rope(tn_instance *self, const tn_gguf_builder *gguf, const tn_rope *rope) {
    const tn_rope_keys *keys = rope->keys;
    gguf->integer(self, "rope.dimension_count", rope->turning);
    gguf->number(self, "rope.freq_base", keys->rope_theta);
    if (tn_rope_is(keys, "default") || tn_rope_is(keys, "dynamic")) return TN_OK;
    if (tn_rope_is(keys, "llama3"))
        return tn_gguf_rope_divisors(self, gguf, "rope_freqs.weight", rope, rope->frequencies);
    if (!tn_rope_is(keys, "linear"))
        gguf->integer(self, "rope.scaling.original_context_length", tn_rope_original(rope));
    if (tn_rope_is(keys, "longrope")) {
        self->host->log(self, TN_WARNING,
                        "llama.cpp takes longrope's long_factor whenever it is run with a context of more than %lld "
                        "tokens, however short the text",
                        (long long)tn_rope_original(rope));
        gguf->number(self, "rope.scaling.attn_factor", rope->gain);
        tn_gguf_rope_divisors(self, gguf, "rope_factors_short.weight", rope, rope->frequencies);
        return tn_gguf_rope_divisors(self, gguf, "rope_factors_long.weight", rope, rope->long_frequencies);
    }
    if (tn_rope_is(keys, "yarn") &&
        (rope->gain != 1 + log(tn_rope_factor(rope)) / 10 || (keys->beta_fast != 0 && keys->beta_fast != 32) ||
         (keys->beta_slow != 0 && keys->beta_slow != 1)))
        return self->host->fail(self, TN_BAD_INPUT,
                                "llama.cpp would run yarn with the usual attention_factor, beta_fast and beta_slow");
    gguf->text(self, "rope.scaling.type", keys->rope_type);
    return gguf->number(self, "rope.scaling.factor", tn_rope_factor(rope));
}

// An architecture with no sliding window is right for a text that fits into the window.
static inline int64_t tn_gguf_context_length(tn_instance *self, int slides) {
    const tn_decoder_model *model = tn_decoder_of(self);
    int64_t length = model->max_position_embeddings;
    for (int64_t i = 0; i < model->num_hidden_layers && !slides; i++) {
        const int64_t window = model->blocks[i]->attention.window;
        if (window && window < length) length = window;
    }
    if (length < model->max_position_embeddings)
        self->host->log(self, TN_WARNING,
                        "llama.cpp has no sliding_window for this model, so the file's context length is the window's "
                        "%lld tokens; do not run it with more",
                        (long long)length);
    return length;
}

static inline tn_status tn_gguf_check_decoder(tn_instance *self, const tn_gguf_decoder *known) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const tn_rope_keys *rope = model->rope.keys;
    const int biased = model->blocks[0]->q.bias || model->blocks[0]->down.bias;
    if (model->activation != known->activation)
        return self->host->fail(self, TN_BAD_INPUT, "hidden_act is %s, and llama.cpp would run %s", model->hidden_act,
                                known->activation == TN_SILU ? "silu" : "gelu_pytorch_tanh");
    if (biased && !known->has_biases)
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp's %s has no biases", known->architecture);
    if (model->blocks[0]->q.bias && model->head_dim * model->num_attention_heads != model->hidden_size)
        return self->host->fail(
            self, TN_BAD_INPUT,
            "where attention has biases, llama.cpp needs a head_dim of hidden_size / num_attention_heads");
    if (!tn_rope_is(rope, "default") && !tn_rope_is(rope, "dynamic") && !strstr(known->rope_types, rope->rope_type))
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp's %s would not honour the rope_type %s",
                                known->architecture, rope->rope_type);
    return TN_OK;
}

static inline tn_status tn_decoder_describe_gguf(tn_instance *self, const tn_gguf_builder *gguf,
                                                 const tn_gguf_decoder *known) {
    const tn_decoder_model *model = tn_decoder_of(self);
    if (tn_gguf_check_decoder(self, known) != TN_OK) return TN_BAD_INPUT;
    gguf->architecture(self, known->architecture);
    gguf->integer(self, "vocab_size", model->vocab_size);
    gguf->integer(self, "context_length", tn_gguf_context_length(self, known->slides));
    gguf->integer(self, "embedding_length", model->hidden_size);
    gguf->integer(self, "block_count", model->num_hidden_layers);
    gguf->integer(self, "feed_forward_length", model->intermediate_size);
    gguf->integer(self, "attention.head_count", model->num_attention_heads);
    gguf->integer(self, "attention.head_count_kv", model->num_key_value_heads);
    gguf->integer(self, "attention.key_length", model->head_dim);
    gguf->integer(self, "attention.value_length", model->head_dim);
    gguf->number(self, "attention.layer_norm_rms_epsilon", model->rms_norm_eps);
    tn_gguf_name_decoder(self, gguf, known->turns_neighbours);
    return tn_gguf_describe_rope(self, gguf, &model->rope);
}

#endif
