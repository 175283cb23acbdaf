// Mixtral: Mistral with a mixture of experts in every block.
#include <tenter/blocks/experts.h>

typedef struct mixtral {
    tn_mixture_model mixture;
    double router_jitter_noise;
} mixtral;

static const char module[] = "block_sparse_moe", *const matrices[] = {"w1", "w3", "w2"};

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const tn_decoder_model *model = self->state;
    tn_decoder_declare_attention(self, builder, block, 0, 0);
    tn_declare_experts(self, builder, block, module, matrices, model->intermediate_size);
    block->attention.window = model->sliding_window;
}

// In training, each input may be multiplied by a random number near 1. Each block has its own stretch of a row's
// stream.
static tn_tensor *mlp(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs, tn_tensor *x) {
    const double jitter = ((mixtral *)self->state)->router_jitter_noise;
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *noise = NULL;
    for (int64_t row = 0; x && jitter > 0 && self->run->training && row < x->shape[0]; row++) {
        tn_random random = self->host->random(self, inputs, row);
        random.position += (uint64_t)block->index << 40;
        tn_tensor *own = ops->uniform(self, 3, (int64_t[]){1, x->shape[1], x->shape[2]}, &random);
        noise = row ? ops->concat(self, noise, own, 0) : own;
    }
    if (noise) x = ops->multiply(self, x, ops->add_number(self, ops->scale(self, noise, 2 * jitter), 1 - jitter));
    return tn_mixture_mlp(self, block, inputs, x);
}

static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block, 32000, 1e6, .block_size = sizeof(tn_mixture_block),
                                             .mlp = mlp};
    tn_mixture_of(self)->norm_topk_prob = 1;
    return tn_mixture_create(self, &family, 8);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    static const tn_gguf_decoder known = {"llama", "linear|yarn|llama3|longrope", TN_SILU, .turns_neighbours = 1};
    return tn_mixture_describe_gguf(self, gguf, &known, module, matrices);
}

static const tn_option options[] = {
    TN_DECODER_OPTIONS("4096", "14336", "32", "32", "8", "", "131072", "1e-5", "false"),
    TN_DECODER_ACTIVATION_OPTION,
    TN_MIXTURE_OPTIONS("2"),
    TN_NUMBER(mixtral, router_jitter_noise, "0", 0, 1,
              "in training, the experts' input is scaled by 1, give or take this"),
    TN_DECODER_WINDOW_OPTION(""),
    TN_DECODER_ROPE_OPTIONS(TN_ROPE_TYPES, ""),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_mixture_build,
    .forward = tn_decoder_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = TN_DECODER_KEYS TN_WHOLE_HEADS_KEY,
    .tasks = TN_DECODER_TASKS("Mixtral"),
};
static const tn_step_table step_table = {.table = TN_STEP_TABLE, .after_criterion = tn_mixture_after_criterion};
static const tn_table *const tables[] = {&model_table.table, &step_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "mixtral",
    .version = "1.0",
    .summary = "the Mixtral mixture of experts",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(mixtral),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
