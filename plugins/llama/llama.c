// Llama 2 and 3, SmolLM2, Mistral and Qwen2. They differ only in their biases, their sliding windows and their
// defaults.
#include <tenter/blocks/decoder_gguf.h>

enum { ABSENT = -1 };

typedef struct llama {
    tn_decoder_model decoder;
    const char *model_type;
    int64_t attention_bias, mlp_bias, use_sliding_window, max_window_layers;
} llama;

static int is(tn_instance *self, const char *type) { return strcmp(((llama *)self->state)->model_type, type) == 0; }

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const llama *model = self->state;
    const int attention_bias = is(self, "llama") && model->attention_bias;
    tn_decoder_declare_attention(self, builder, block, attention_bias || is(self, "qwen2"), attention_bias);
    tn_decoder_declare_mlp(self, builder, block, is(self, "llama") && model->mlp_bias);
    if (is(self, "mistral") || (is(self, "qwen2") && model->use_sliding_window &&
                                tn_decoder_slides(self, block, block->index >= model->max_window_layers)))
        block->attention.window = model->decoder.sliding_window;
}

static const struct defaults {
    const char *type;
    tn_decoder_family family;
    int64_t intermediate_size, key_value_heads, positions, window, max_window_layers;
} defaults[] = {{"llama", {declare_block, .vocab_size = 32000}, 11008, 0, 2048, 0, 0},
                {"mistral", {declare_block, .vocab_size = 32000}, 14336, 8, 131072, 4096, 0},
                {"qwen2", {declare_block, .vocab_size = 151936}, 22016, 32, 32768, 4096, 28}};

static tn_status create(tn_instance *self) {
    llama *own = self->state;
    tn_decoder_model *model = &own->decoder;
    const struct defaults *usual = defaults;
    while (!is(self, usual->type)) usual++;
    if (!model->intermediate_size) model->intermediate_size = usual->intermediate_size;
    if (!model->max_position_embeddings) model->max_position_embeddings = usual->positions;
    if (model->sliding_window == ABSENT) model->sliding_window = usual->window;
    if (model->num_key_value_heads == ABSENT) model->num_key_value_heads = usual->key_value_heads;
    if (own->max_window_layers == ABSENT) own->max_window_layers = usual->max_window_layers;
    if (model->layer_types.count && !is(self, "qwen2"))
        return self->host->fail(self, TN_BAD_INPUT, "layer_types is implemented for qwen2 only");
    if (is(self, "llama") && model->sliding_window)
        self->host->log(self, TN_WARNING,
                        "sliding_window has no effect on a llama, as in transformers; a mistral has one");
    if (is(self, "llama") && model->hidden_size % model->num_attention_heads != 0)
        return self->host->fail(self, TN_BAD_INPUT,
                                "hidden_size (%lld) is not a multiple of num_attention_heads (%lld)",
                                (long long)model->hidden_size, (long long)model->num_attention_heads);
    return tn_decoder_create(self, &usual->family);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    static const tn_gguf_decoder as_llama = {"llama", "linear|yarn|llama3|longrope", TN_SILU, .turns_neighbours = 1,
                                             .has_biases = 1},
                                 as_qwen2 = {"qwen2", "linear|yarn", TN_SILU, .has_biases = 1};
    return tn_decoder_describe_gguf(self, gguf, is(self, "qwen2") ? &as_qwen2 : &as_llama);
}

static const tn_option options[] = {
    TN_TEXT(llama, model_type, "llama", "llama|mistral|qwen2",
            "the family, whose own default a missing size or a -1 is"),
    TN_DECODER_OPTIONS("4096", "", "32", "32", "-1", "", "", "1e-6", "false"),
    TN_DECODER_ACTIVATION_OPTION,
    TN_FLAG(llama, attention_bias, "", "llama only: attention's projections have biases"),
    TN_FLAG(llama, mlp_bias, "", "llama only: the MLP's have"),
    TN_DECODER_WINDOW_OPTION("-1"),
    TN_FLAG(llama, use_sliding_window, "", "qwen2 only: sliding_window counts"),
    TN_INTEGER(llama, max_window_layers, "-1", ABSENT, 1e4, "qwen2 only: the first layer that slides; -1 is 28"),
    TN_DECODER_LAYER_TYPES_OPTION,
    TN_DECODER_ROPE_OPTIONS(TN_ROPE_TYPES, ""),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_decoder_build,
    .forward = tn_decoder_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = TN_DECODER_KEYS TN_WHOLE_HEADS_KEY,
    .tasks = "causal-lm=LlamaForCausalLM,MistralForCausalLM,Qwen2ForCausalLM|sequence-classification="
             "LlamaForSequenceClassification,MistralForSequenceClassification,Qwen2ForSequenceClassification",
    .model_types = "mistral|qwen2",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "llama",
    .version = "1.0",
    .summary = "the Llama, SmolLM2, Mistral and Qwen2 language models",
    .state_size = sizeof(llama),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
