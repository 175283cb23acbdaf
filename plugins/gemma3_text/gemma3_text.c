// Gemma 3 without its vision tower. Query and key heads have norms, and the layers that slide have a rotary embedding
// of their own. As in transformers, attn_logit_softcapping has no effect.
#include "../gemma2/gemma.h"

enum { LAYERS_OF_27B = 62 };

typedef struct gemma3 {
    gemma common;
    int64_t sliding_window_pattern;
    double rope_local_base_freq;
    struct {
        tn_rope_keys full_attention, sliding_attention;
    } rope_parameters;
    tn_rope local_rope;
} gemma3;

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const gemma3 *model = self->state;
    gemma_declare_block(self, builder, block, model->sliding_window_pattern);
    tn_decoder_declare_head_norms(self, builder, block);
    if (block->attention.window) block->rope = &model->local_rope;
}

// The decoder's own rotary embedding is that of the layers that see all tokens.
static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block, 262208, 1e6, GEMMA_FAMILY};
    gemma3 *own = self->state;
    tn_decoder_model *model = self->state;
    tn_rope_keys *full = &own->rope_parameters.full_attention, *local = &own->rope_parameters.sliding_attention;
    if (!model->sliding_window) return self->host->fail(self, TN_BAD_INPUT, "it needs a sliding_window");
    if (model->rope_theta == 0) model->rope_theta = full->rope_theta;
    model->rope_parameters = *full;
    if (tn_decoder_create(self, &family) != TN_OK ||
        tn_rope_reconcile(self, &own->rope_local_base_freq, 1e4, &(tn_rope_keys){0}, local) != TN_OK)
        return TN_BAD_INPUT;
    *full = model->rope_parameters;
    return tn_rope_create(self, &own->local_rope, local, model->head_dim, model->max_position_embeddings);
}

static void destroy(tn_instance *self) {
    tn_rope_free(self, &((gemma3 *)self->state)->local_rope);
    tn_decoder_destroy(self);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    const gemma3 *model = self->state;
    if (!tn_rope_is(model->local_rope.keys, "default"))
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp would not scale the rope of the layers that slide");
    gemma_describe_gguf(self, gguf, "gemma3", 6, LAYERS_OF_27B);
    return gguf->number(self, "rope.freq_base_swa", model->rope_local_base_freq);
}

static const tn_option options[] = {
    GEMMA_OPTIONS("131072", ""),
    TN_INTEGER(gemma3, sliding_window_pattern, "6", 1, 1e4,
               "without layer_types, the last of every so many layers does not slide"),
    TN_NUMBER(tn_decoder_model, rope_theta, "", 1, INFINITY, "the base of its rotary frequencies; by default 1000000"),
    TN_NUMBER(gemma3, rope_local_base_freq, "", 1, INFINITY, "that of the other layers; by default 10000"),
    TN_ROPE_OPTIONS(tn_decoder_model, rope_scaling, "default|linear|llama3|yarn"),
    TN_ROPE_OPTIONS(gemma3, rope_parameters.full_attention, "default|linear|llama3|yarn"),
    TN_ROPE_OPTIONS(gemma3, rope_parameters.sliding_attention, "default|linear|llama3|yarn"),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_decoder_build,
    .forward = gemma_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = GEMMA_KEYS "|attn_logit_softcapping:number?",
    .tasks = "causal-lm=Gemma3ForCausalLM|sequence-classification=Gemma3TextForSequenceClassification",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "gemma3_text",
    .version = "1.0",
    .summary = "the Gemma 3 language model, for text alone",
    .state_size = sizeof(gemma3),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = destroy,
};
