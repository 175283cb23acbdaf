// SmolLM3: Llama with no rotary embedding in some layers.
#include <tenter/blocks/decoder_gguf.h>

typedef struct smollm3 {
    tn_decoder_model decoder;
    int64_t attention_bias, mlp_bias, use_sliding_window, no_rope_layer_interval;
    tn_list no_rope_layers;
} smollm3;

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const smollm3 *model = self->state;
    tn_decoder_declare_attention(self, builder, block, model->attention_bias, model->attention_bias);
    tn_decoder_declare_mlp(self, builder, block, model->mlp_bias);
    if (model->no_rope_layers.count ? model->no_rope_layers.numbers[block->index] == 0
                                    : (block->index + 1) % model->no_rope_layer_interval == 0)
        block->rope = NULL;
    if (tn_decoder_slides(self, block, model->use_sliding_window && !block->rope))
        block->attention.window = model->decoder.sliding_window;
}

static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block, 128256, .rope_theta = 2e6, .pad_token_id = "128004"};
    const smollm3 *model = self->state;
    if (model->no_rope_layers.count && model->no_rope_layers.count < model->decoder.num_hidden_layers)
        return self->host->fail(self, TN_BAD_INPUT, "no_rope_layers needs an entry for each layer");
    return tn_decoder_create(self, &family);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    const tn_decoder_model *model = self->state;
    for (int64_t i = 0; i < model->num_hidden_layers; i++)
        if (!model->blocks[i]->rope != (i % 4 == 3))
            return self->host->fail(self, TN_BAD_INPUT, "llama.cpp would take no_rope_layers to be every fourth layer");
    return tn_decoder_describe_gguf(self, gguf,
                                    &(tn_gguf_decoder){"smollm3", "linear|yarn", TN_SILU, .turns_neighbours = 1});
}

static const tn_option options[] = {
    TN_DECODER_OPTIONS("2048", "11008", "36", "16", "4", "", "32768", "1e-6", "true"),
    TN_DECODER_ACTIVATION_OPTION,
    TN_FLAG(smollm3, attention_bias, "false", "attention's projections have biases"),
    TN_FLAG(smollm3, mlp_bias, "false", "the MLP's have"),
    TN_INTEGER(smollm3, no_rope_layer_interval, "4", 1, 1e9,
               "the last of every so many layers has no rotary embedding"),
    TN_INTEGERS(smollm3, no_rope_layers, "", 0, 1, "says so for each layer instead, by a 0"),
    TN_DECODER_WINDOW_OPTION(""),
    TN_FLAG(smollm3, use_sliding_window, "false", "the layers without rotary embedding slide"),
    TN_DECODER_LAYER_TYPES_OPTION,
    TN_DECODER_ROPE_OPTIONS(TN_ROPE_TYPES, ""),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_decoder_build,
    .forward = tn_decoder_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = TN_DECODER_KEYS TN_WHOLE_HEADS_KEY "|max_window_layers:integer",
    .tasks = TN_DECODER_TASKS("SmolLM3"),
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "smollm3",
    .version = "1.0",
    .summary = "the SmolLM3 language model",
    .state_size = sizeof(smollm3),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
