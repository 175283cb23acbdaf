// Qwen3 with a mixture of experts, in all blocks or in some.
#include <tenter/blocks/experts.h>

typedef struct qwen3_moe {
    tn_mixture_model mixture;
    int64_t attention_bias, use_sliding_window, decoder_sparse_step, moe_intermediate_size;
    tn_list mlp_only_layers;
} qwen3_moe;

static const char module[] = "mlp", *const matrices[] = {"gate_proj", "up_proj", "down_proj"};

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const qwen3_moe *model = self->state;
    int sparse = (block->index + 1) % model->decoder_sparse_step == 0;
    for (int64_t i = 0; i < model->mlp_only_layers.count; i++)
        sparse &= model->mlp_only_layers.numbers[i] != (double)block->index;
    tn_decoder_declare_attention(self, builder, block, model->attention_bias, model->attention_bias);
    tn_decoder_declare_head_norms(self, builder, block);
    if (sparse)
        tn_declare_experts(self, builder, block, module, matrices, model->moe_intermediate_size);
    else
        tn_decoder_declare_mlp(self, builder, block, 0);
    if (model->use_sliding_window) block->attention.window = tn_decoder_of(self)->sliding_window;
}

static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block, 151936, .block_size = sizeof(tn_mixture_block),
                                             .mlp = tn_mixture_mlp};
    return tn_mixture_create(self, &family, 128);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    tn_mixture_describe_gguf(self, gguf, &(tn_gguf_decoder){"qwen3moe", "linear|yarn", .activation = TN_SILU}, module,
                             matrices);
    return gguf->integer(self, "expert_feed_forward_length", ((qwen3_moe *)self->state)->moe_intermediate_size);
}

static const tn_option options[] = {
    TN_DECODER_OPTIONS("2048", "6144", "24", "32", "4", "", "32768", "1e-6", "false"),
    TN_DECODER_ACTIVATION_OPTION,
    TN_MIXTURE_OPTIONS("8"),
    TN_INTEGER(qwen3_moe, moe_intermediate_size, "768", 1, 1e7, "an expert's width"),
    TN_FLAG(tn_mixture_model, norm_topk_prob, "false", "the chosen experts' weights add up to 1"),
    TN_INTEGER(qwen3_moe, decoder_sparse_step, "1", 1, 1e4, "the last of every so many blocks has experts"),
    TN_INTEGERS(qwen3_moe, mlp_only_layers, "", 0, 1e4, "but not these"),
    TN_FLAG(qwen3_moe, attention_bias, "false", "attention's projections have biases"),
    TN_DECODER_WINDOW_OPTION("4096"),
    TN_FLAG(qwen3_moe, use_sliding_window, "false", "all layers slide"),
    TN_DECODER_ROPE_OPTIONS(TN_ROPE_TYPES, ""),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_mixture_build,
    .forward = tn_decoder_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = TN_DECODER_KEYS TN_WHOLE_HEADS_KEY "|max_window_layers:integer",
    .tasks = TN_DECODER_TASKS("Qwen3Moe"),
};
static const tn_step_table step_table = {.table = TN_STEP_TABLE, .after_criterion = tn_mixture_after_criterion};
static const tn_table *const tables[] = {&model_table.table, &step_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "qwen3_moe",
    .version = "1.0",
    .summary = "the Qwen3 mixture of experts",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(qwen3_moe),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
