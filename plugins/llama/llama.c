// Llama 2 and 3, SmolLM2, Mistral and Qwen2, as transformers' ...ForCausalLM. They differ only in their biases, their
// sliding windows and their defaults. The layers are the embedding, the blocks, and the head with the last norm.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "llama.h"

enum { ABSENT = -1 };

static const struct family {
    const char *name, *architectures;
    int64_t vocab_size, intermediate_size, key_value_heads, positions, window;
} families[] = {{"llama", "[\"LlamaForCausalLM\"]", 32000, 11008, 0, 2048, 0},
                {"mistral", "[\"MistralForCausalLM\"]", 32000, 14336, 8, 131072, 4096},
                {"qwen2", "[\"Qwen2ForCausalLM\"]", 151936, 22016, 32, 32768, 4096}};
static const struct family *const LLAMA = &families[0], *const MISTRAL = &families[1], *const QWEN2 = &families[2];

static void apply_defaults(llama *model) {
    const struct family *family = families;
    while (strcmp(family->name, model->model_type) != 0) family++;
    model->family = family;
    if (!model->intermediate_size) model->intermediate_size = family->intermediate_size;
    if (!model->max_position_embeddings) model->max_position_embeddings = family->positions;
    if (model->sliding_window == ABSENT) model->sliding_window = family->window;
    if (model->num_key_value_heads == ABSENT) model->num_key_value_heads = family->key_value_heads;
    if (!model->num_key_value_heads) model->num_key_value_heads = model->num_attention_heads;
    if (model->max_window_layers == ABSENT) model->max_window_layers = family == QWEN2 ? 28 : 0;
    if (!model->head_dim) model->head_dim = model->hidden_size / model->num_attention_heads;
}

static tn_status create(tn_instance *self) {
    static const char *const bodies[] = {"LlamaModel", "MistralModel", "Qwen2Model", NULL};
    llama *model = self->state;
    if (tn_check_language_model(self, &model->architectures, bodies) != TN_OK) return TN_BAD_INPUT;
    apply_defaults(model);
    const int64_t heads = model->num_attention_heads;
    if (heads % model->num_key_value_heads != 0)
        return self->host->fail(self, TN_BAD_INPUT,
                                "num_attention_heads (%" PRId64 ") is not a multiple of num_key_value_heads (%" PRId64
                                ")",
                                heads, model->num_key_value_heads);
    if (model->family == LLAMA && model->hidden_size % heads != 0)
        return self->host->fail(self, TN_BAD_INPUT,
                                "hidden_size (%" PRId64 ") is not a multiple of num_attention_heads (%" PRId64 ")",
                                model->hidden_size, heads);
    if (!model->head_dim || model->head_dim % 2 != 0)
        return self->host->fail(self, TN_BAD_INPUT, "a head has %" PRId64 " features, and rotary embedding needs pairs",
                                model->head_dim);
    if (model->layer_types.count && (model->family != QWEN2 || model->layer_types.count != model->num_hidden_layers))
        return self->host->fail(self, TN_BAD_INPUT,
                                "layer_types is implemented for qwen2 only, with an entry for each layer");
    if (model->family == LLAMA && model->sliding_window)
        self->host->log(self, TN_WARNING,
                        "sliding_window has no effect on a llama, as in transformers; a mistral has one");
    if (rope_reconcile(self, &model->rope_theta, model->original_max_position_embeddings, &model->rope_scaling,
                       &model->rope_parameters) != TN_OK)
        return TN_BAD_INPUT;
    model->frequencies = self->host->retain(self, rope_frequencies(self, &model->rope_parameters, model->head_dim));
    return model->frequencies ? TN_OK : TN_FAILED;
}

static void destroy(tn_instance *self) { self->host->release(self, ((llama *)self->state)->frequencies); }

static tn_weight_and_bias declare_linear(tn_instance *self, const tn_model_builder *builder, const char *layer,
                                         const char *name, int64_t out, int64_t in, int biased, tn_cut cut) {
    const llama *model = self->state;
    const tn_parameter_spec spec = {sizeof spec, {out, in}, .deviation = model->initializer_range, .cut = cut};
    return tn_declare_linear(self, builder, layer, name, &spec, TN_OUT_IN, biased);
}

static int64_t window_of(const llama *model, int64_t index) {
    if (model->family != QWEN2) return model->family == MISTRAL ? model->sliding_window : 0;
    const int slides = model->layer_types.count ? strcmp(model->layer_types.texts[index], "sliding_attention") == 0
                                                : index >= model->max_window_layers;
    return slides && model->use_sliding_window ? model->sliding_window : 0;
}

static void declare_block(tn_instance *self, const tn_model_builder *builder, int64_t index) {
    const llama *model = self->state;
    const int64_t width = model->hidden_size, inner = model->intermediate_size;
    const int64_t queries = model->num_attention_heads * model->head_dim,
                  keys = model->num_key_value_heads * model->head_dim;
    const int attention_bias = model->family == LLAMA && model->attention_bias,
              mlp_bias = model->family == LLAMA && model->mlp_bias;
    const int qkv_bias = attention_bias || model->family == QWEN2;
    // A key head stays on one rank with the query heads that share it.
    const tn_cut to_heads = {0, model->num_key_value_heads, 1}, from_heads = {1, model->num_key_value_heads, 1};
    const tn_cut to_inner = {0, inner, 1}, from_inner = {1, inner, 1};
    char name[64];
    snprintf(name, sizeof name, "model.layers.%" PRId64, index);
    builder->layer(self, "%s", name);
    block *b = &model->blocks[index];
    b->window = window_of(model, index);
    b->attention_norm = tn_declare_vector(self, builder, name, "input_layernorm", "weight", width, 1);
    b->q = declare_linear(self, builder, name, "self_attn.q_proj", queries, width, qkv_bias, to_heads);
    b->k = declare_linear(self, builder, name, "self_attn.k_proj", keys, width, qkv_bias, to_heads);
    b->v = declare_linear(self, builder, name, "self_attn.v_proj", keys, width, qkv_bias, to_heads);
    b->o = declare_linear(self, builder, name, "self_attn.o_proj", width, queries, attention_bias, from_heads);
    b->mlp_norm = tn_declare_vector(self, builder, name, "post_attention_layernorm", "weight", width, 1);
    b->gate = declare_linear(self, builder, name, "mlp.gate_proj", inner, width, mlp_bias, to_inner);
    b->up = declare_linear(self, builder, name, "mlp.up_proj", inner, width, mlp_bias, to_inner);
    b->down = declare_linear(self, builder, name, "mlp.down_proj", width, inner, mlp_bias, from_inner);
}

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    llama *model = self->state;
    model->blocks = self->host->allocate(self, model->num_hidden_layers, sizeof *model->blocks);
    if (!model->blocks ||
        tn_size_vocabulary(self, builder, data, model->family->vocab_size, &model->vocab_size) != TN_OK)
        return TN_FAILED;
    if (data->longest > model->max_position_embeddings)
        self->host->log(self, TN_WARNING,
                        "samples have up to %" PRId64 " tokens, and max_position_embeddings is %" PRId64, data->longest,
                        model->max_position_embeddings);
    // As in torch.nn.Embedding, a negative one counts from the end.
    const char *padding = builder->config(self, "pad_token_id");
    model->padding_id =
        padding ? (strtoll(padding, NULL, 10) % model->vocab_size + model->vocab_size) % model->vocab_size : TN_NO_ROW;
    const tn_parameter_spec head = {sizeof head,
                                    {model->vocab_size, model->hidden_size},
                                    .deviation = model->initializer_range,
                                    .cut = {0, model->vocab_size, 1}};
    tn_parameter_spec table = head;
    table.flags = TN_LOOKED_UP;
    table.alias = model->tie_word_embeddings ? "lm_head.weight" : NULL;
    builder->layer(self, "embedding");
    model->tokens = builder->parameter(self, &table, "model.embed_tokens.weight");
    for (int64_t i = 0; i < model->num_hidden_layers; i++) declare_block(self, builder, i);
    builder->layer(self, "head");
    model->norm = tn_declare_vector(self, builder, "model", "norm", "weight", model->hidden_size, 1);
    model->head = model->tie_word_embeddings ? builder->share(self, model->tokens)
                                             : builder->parameter(self, &head, "lm_head.weight");
    return builder->set_config(self, "architectures", model->family->architectures);
}

static tn_tensor *project(tn_instance *self, tn_tensor *x, tn_weight_and_bias linear) {
    return tn_get_ops(self)->linear(self, x, linear.weight, linear.bias, TN_OUT_IN);
}

// Padding is on the right, where the causal mask already hides it.
static tn_tensor *run_block(tn_instance *self, const block *b, tn_tensor *positions, tn_tensor *x) {
    const llama *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const tn_attention how = {.size = sizeof how,
                              .heads = model->num_attention_heads,
                              .kv_heads = model->num_key_value_heads,
                              .causal = 1,
                              .window = b->window,
                              .dropout = model->attention_dropout,
                              .positions = positions};
    tn_tensor *h = ops->rms_norm(self, x, b->attention_norm, model->rms_norm_eps);
    tn_tensor *q = ops->rotary(self, project(self, h, b->q), model->frequencies, positions);
    tn_tensor *k = ops->rotary(self, project(self, h, b->k), model->frequencies, positions);
    h = ops->attention(self, q, k, project(self, h, b->v), &how);
    x = ops->add(self, x, project(self, h, b->o));
    h = ops->rms_norm(self, x, b->mlp_norm, model->rms_norm_eps);
    tn_tensor *gate = project(self, h, b->gate);
    h = ops->gate(self, gate, project(self, h, b->up), tn_activation_named(model->hidden_act));
    return ops->add(self, x, project(self, h, b->down));
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const llama *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (layer == 0)
        return ops->embedding(self, model->tokens, self->host->require(self, inputs, "input_ids"), model->padding_id);
    if (layer <= model->num_hidden_layers)
        return run_block(self, &model->blocks[layer - 1], self->host->field(self, inputs, "position_ids"), x);
    return ops->linear(self, ops->rms_norm(self, x, model->norm, model->rms_norm_eps), model->head, NULL, TN_OUT_IN);
}

#define NULLABLE(member, help) TN_OPTION(TN_OPTION_INTEGER, llama, member, "-1", ABSENT, 1e9, "null", help)
static const tn_option options[] = {
    TN_TEXT(llama, model_type, "llama", "llama|mistral|qwen2", "the family"),
    TN_INTEGER(llama, vocab_size, "", 1, 1e9, "token ids; by default, as many as the data has"),
    TN_INTEGER(llama, hidden_size, "4096", 1, 1e6, "the width"),
    TN_INTEGER(llama, intermediate_size, "", 1, 1e7, "the MLP's width; by default the family's"),
    TN_INTEGER(llama, num_hidden_layers, "32", 1, 1e4, "blocks"),
    TN_INTEGER(llama, num_attention_heads, "32", 1, 1e6, "query heads"),
    NULLABLE(num_key_value_heads, "null is one for each query head, and -1 the family's default"),
    TN_INTEGER(llama, head_dim, "", 1, 1e6, "by default hidden_size / num_attention_heads"),
    TN_INTEGER(llama, max_position_embeddings, "", 1, 1e9, "the longest sequence that it is meant for"),
    TN_TEXT(llama, hidden_act, "silu", TN_ACTIVATION_NAMES, "of the MLP's gate"),
    TN_NUMBER(llama, rms_norm_eps, "1e-6", 0, INFINITY, "added to the mean square"),
    TN_NUMBER(llama, attention_dropout, "0", 0, 1, "on attention's probabilities"),
    TN_NUMBER(llama, initializer_range, "0.02", 0, 1, "the deviation of new weights"),
    TN_FLAG(llama, tie_word_embeddings, "false", "the head is the token embedding"),
    TN_FLAG(llama, attention_bias, "", "llama only: attention's projections have biases"),
    TN_FLAG(llama, mlp_bias, "", "llama only: the MLP's have"),
    NULLABLE(sliding_window, "the most tokens that one sees; null is all, and -1 the family's default"),
    TN_FLAG(llama, use_sliding_window, "", "qwen2 only: sliding_window counts"),
    TN_INTEGER(llama, max_window_layers, "-1", ABSENT, 1e4, "qwen2 only: the first layer with a window; -1 is 28"),
    TN_TEXTS(llama, layer_types, "", "full_attention|sliding_attention", "qwen2 only: says so for each layer instead"),
    TN_NUMBER(llama, rope_theta, "", 1, INFINITY, "the base of the rotary frequencies; by default 10000"),
    TN_INTEGER(llama, original_max_position_embeddings, "", 1, 1e9, "overrides that of llama3 scaling"),
    ROPE_OPTIONS(llama, rope_parameters),
    ROPE_OPTIONS(llama, rope_scaling),
    TN_TEXTS(llama, architectures, "", NULL, "the folder's class: a language model, or one with no head"),
};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE,
    .build = build,
    .forward = forward,
    .passive_keys = "pretraining_tp:integer?|is_causal:flag=true|partial_rotary_factor:number=1.0",
    .ignored_tensors = "*rotary_emb.inv_freq|*position_ids",
    .optional_prefix = "model.",
    .model_types = "mistral|qwen2",
    .describe_gguf = llama_describe_gguf,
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
    .destroy = destroy,
};
