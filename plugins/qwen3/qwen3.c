// Qwen3: Llama with an RMS norm on each query head and key head.
#include <tenter/blocks/decoder_gguf.h>

typedef struct qwen3 {
    tn_decoder_model decoder;
    int64_t attention_bias, use_sliding_window, max_window_layers;
} qwen3;

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const qwen3 *model = self->state;
    tn_decoder_declare_attention(self, builder, block, model->attention_bias, model->attention_bias);
    tn_decoder_declare_head_norms(self, builder, block);
    tn_decoder_declare_mlp(self, builder, block, 0);
    if (model->use_sliding_window && tn_decoder_slides(self, block, block->index >= model->max_window_layers))
        block->attention.window = model->decoder.sliding_window;
}

static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block, .vocab_size = 151936};
    return tn_decoder_create(self, &family);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    return tn_decoder_describe_gguf(self, gguf, &(tn_gguf_decoder){"qwen3", "linear|yarn", .activation = TN_SILU});
}

static const tn_option options[] = {
    TN_DECODER_OPTIONS("4096", "22016", "32", "32", "32", "128", "32768", "1e-6", "false"),
    TN_DECODER_ACTIVATION_OPTION,
    TN_FLAG(qwen3, attention_bias, "false", "attention's projections have biases"),
    TN_DECODER_WINDOW_OPTION("4096"),
    TN_FLAG(qwen3, use_sliding_window, "false", "sliding_window counts"),
    TN_INTEGER(qwen3, max_window_layers, "28", 0, 1e4, "the first layer that slides"),
    TN_DECODER_LAYER_TYPES_OPTION,
    TN_DECODER_ROPE_OPTIONS(TN_ROPE_TYPES, ""),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_decoder_build,
    .forward = tn_decoder_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = TN_DECODER_KEYS TN_WHOLE_HEADS_KEY,
    .tasks = TN_DECODER_TASKS("Qwen3"),
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "qwen3",
    .version = "1.0",
    .summary = "the Qwen3 language model",
    .state_size = sizeof(qwen3),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
