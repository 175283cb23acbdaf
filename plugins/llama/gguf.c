// The model as llama.cpp knows it. Llama and Mistral are its architecture "llama", and Qwen2 is "qwen2".
#include <inttypes.h>

#include "llama.h"

static int is_qwen2(const llama *model) { return strcmp(model->model_type, "qwen2") == 0; }

static tn_status check(tn_instance *self) {
    const llama *model = self->state;
    if (tn_activation_named(model->hidden_act) != TN_SILU)
        return self->host->fail(self, TN_BAD_INPUT, "hidden_act is %s, and llama.cpp would run silu",
                                model->hidden_act);
    if (model->blocks->q.bias && model->head_dim * model->num_attention_heads != model->hidden_size)
        return self->host->fail(
            self, TN_BAD_INPUT,
            "where attention has biases, llama.cpp needs a head_dim of hidden_size / num_attention_heads");
    if (is_qwen2(model) && strcmp(model->rope_parameters.rope_type, "llama3") == 0)
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp's qwen2 would not honour the rope_type llama3");
    return TN_OK;
}

// These architectures have no sliding window in llama.cpp. A text that fits into the window does not need one.
static int64_t context_length(tn_instance *self) {
    const llama *model = self->state;
    int64_t length = model->max_position_embeddings;
    for (const block *b = model->blocks; b < model->blocks + model->num_hidden_layers; b++)
        if (b->window && b->window < length) length = b->window;
    if (length < model->max_position_embeddings)
        self->host->log(
            self, TN_WARNING,
            "llama.cpp has no sliding_window for this model, so the file's context length is the window's %" PRId64
            " tokens; do not run it with more",
            length);
    return length;
}

static void name_tensors(tn_instance *self, const tn_gguf_builder *gguf) {
    static const char *const names[][2] = {{"model.embed_tokens.*", "token_embd.*"},
                                           {"model.layers.*.input_layernorm.*", "blk.*.attn_norm.*"},
                                           {"model.layers.*.self_attn.v_proj.*", "blk.*.attn_v.*"},
                                           {"model.layers.*.self_attn.o_proj.*", "blk.*.attn_output.*"},
                                           {"model.layers.*.post_attention_layernorm.*", "blk.*.ffn_norm.*"},
                                           {"model.layers.*.mlp.gate_proj.*", "blk.*.ffn_gate.*"},
                                           {"model.layers.*.mlp.up_proj.*", "blk.*.ffn_up.*"},
                                           {"model.layers.*.mlp.down_proj.*", "blk.*.ffn_down.*"},
                                           {"model.norm.*", "output_norm.*"},
                                           {"lm_head.*", "output.*"}};
    const llama *model = self->state;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) tn_gguf_rename(self, gguf, names[i][0], names[i][1], 0);
    tn_gguf_rule q = {sizeof q, "model.layers.*.self_attn.q_proj.*", .to = "blk.*.attn_q.*"},
                 k = {sizeof k, "model.layers.*.self_attn.k_proj.*", .to = "blk.*.attn_k.*"};
    // transformers rotates each feature with the one half a head away, and llama.cpp's llama with its neighbour.
    if (!is_qwen2(model)) {
        q.swap = (tn_gguf_swap){model->num_attention_heads, 2, model->head_dim / 2};
        k.swap = (tn_gguf_swap){model->num_key_value_heads, 2, model->head_dim / 2};
    }
    gguf->rule(self, &q);
    gguf->rule(self, &k);
}

// Llama 3's scaling is a tensor of what each frequency is divided by.
static tn_status describe_rope(tn_instance *self, const tn_gguf_builder *gguf) {
    const llama *model = self->state;
    const rope *settings = &model->rope_parameters;
    gguf->integer(self, "rope.dimension_count", model->head_dim);
    gguf->number(self, "rope.freq_base", settings->rope_theta);
    if (strcmp(settings->rope_type, "default") == 0) return TN_OK;
    if (strcmp(settings->rope_type, "linear") == 0) {
        gguf->text(self, "rope.scaling.type", "linear");
        return gguf->number(self, "rope.scaling.factor", settings->factor);
    }
    const rope unscaled = {"default", .rope_theta = settings->rope_theta};
    tn_tensor *tensor = rope_frequencies(self, &unscaled, model->head_dim);
    float *divisors = self->host->edit(self, tensor, TN_F32);
    const float *scaled = self->host->read(self, model->frequencies, TN_F32);
    if (!divisors || !scaled) return TN_FAILED;
    for (int64_t i = 0; i < tensor->count; i++) divisors[i] /= scaled[i];
    return gguf->constant(self, "rope_freqs.weight", tensor);
}

tn_status llama_describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    const llama *model = self->state;
    if (check(self) != TN_OK) return TN_BAD_INPUT;
    gguf->architecture(self, is_qwen2(model) ? "qwen2" : "llama");
    gguf->integer(self, "vocab_size", model->vocab_size);
    gguf->integer(self, "context_length", context_length(self));
    gguf->integer(self, "embedding_length", model->hidden_size);
    gguf->integer(self, "block_count", model->num_hidden_layers);
    gguf->integer(self, "feed_forward_length", model->intermediate_size);
    gguf->integer(self, "attention.head_count", model->num_attention_heads);
    gguf->integer(self, "attention.head_count_kv", model->num_key_value_heads);
    gguf->integer(self, "attention.key_length", model->head_dim);
    gguf->integer(self, "attention.value_length", model->head_dim);
    gguf->number(self, "attention.layer_norm_rms_epsilon", model->rms_norm_eps);
    name_tensors(self, gguf);
    return describe_rope(self, gguf);
}
