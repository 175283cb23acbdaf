// GPT-2, as a language model or a classifier. Its layers are the embedding, the blocks, and the head with the last
// norm.
#include <inttypes.h>
#include <stdio.h>
#include <tenter/blocks/aliases.h>
#include <tenter/blocks/tokens.h>

typedef struct block {
    tn_weight_and_bias ln_1, qkv, attention_out, ln_2, up, down;
} block;

typedef struct gpt2 {
    int64_t vocab_size, n_positions, n_embd, n_layer, n_head, n_inner;
    const char *activation_function;
    double resid_pdrop, embd_pdrop, attn_pdrop, layer_norm_epsilon, initializer_range;
    int64_t scale_attn_weights, scale_attn_by_inverse_layer_idx, tie_word_embeddings, add_cross_attention;
    tn_list pruned_heads;

    tn_token_ends tokens;
    tn_tensor *positions;
    block *blocks;
    tn_weight_and_bias ln_f;
} gpt2;

// transformers' Conv1D, whose weight is [in,out].
static tn_weight_and_bias declare_linear(tn_instance *self, const tn_model_builder *builder, const char *layer,
                                         const char *name, int64_t in, int64_t out, double deviation, tn_cut cut) {
    const tn_parameter_spec spec = {sizeof spec, {in, out}, .deviation = deviation, .cut = cut};
    return tn_declare_linear(self, builder, layer, name, &spec, TN_IN_OUT, 1);
}

static void declare_block(tn_instance *self, const tn_model_builder *builder, int64_t index) {
    const gpt2 *model = self->state;
    const int64_t width = model->n_embd, inner = model->n_inner ? model->n_inner : 4 * width;
    // What adds to the residual stream starts smaller, so that the stream's variance does not grow with depth.
    const double usual = model->initializer_range, residual = usual / sqrt(2 * (double)model->n_layer);
    char name[64];
    snprintf(name, sizeof name, "transformer.h.%" PRId64, index);
    builder->layer(self, "%s", name);
    block *b = &model->blocks[index];
    b->ln_1 = tn_declare_layer_norm(self, builder, name, "ln_1", width);
    b->qkv = declare_linear(self, builder, name, "attn.c_attn", width, 3 * width, usual, (tn_cut){1, model->n_head, 3});
    b->attention_out =
        declare_linear(self, builder, name, "attn.c_proj", width, width, residual, (tn_cut){0, model->n_head, 1});
    b->ln_2 = tn_declare_layer_norm(self, builder, name, "ln_2", width);
    b->up = declare_linear(self, builder, name, "mlp.c_fc", width, inner, usual, (tn_cut){1, inner, 1});
    b->down = declare_linear(self, builder, name, "mlp.c_proj", inner, width, residual, (tn_cut){0, inner, 1});
}

static tn_status create(tn_instance *self) {
    const gpt2 *model = self->state;
    if (model->add_cross_attention || model->pruned_heads.count)
        return self->host->fail(self, TN_BAD_INPUT, "%s is not implemented",
                                model->add_cross_attention ? "add_cross_attention" : "pruned_heads");
    if (model->n_embd % model->n_head == 0) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "n_embd (%" PRId64 ") is not a multiple of n_head (%" PRId64 ")",
                            model->n_embd, model->n_head);
}

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    gpt2 *model = self->state;
    if (tn_check_alias(self, builder, "n_embd", model->n_embd, "hidden_size") ||
        tn_check_alias(self, builder, "n_positions", model->n_positions, "max_position_embeddings") ||
        tn_check_alias(self, builder, "n_head", model->n_head, "num_attention_heads") ||
        tn_check_alias(self, builder, "n_layer", model->n_layer, "num_hidden_layers"))
        return TN_BAD_INPUT;
    model->blocks = self->host->allocate(self, model->n_layer, sizeof *model->blocks);
    if (!model->blocks || tn_size_vocabulary(self, builder, data, 50257, &model->vocab_size) != TN_OK) return TN_FAILED;
    if (data->longest > model->n_positions)
        self->host->log(self, TN_WARNING,
                        "samples have up to %" PRId64 " tokens, and n_positions is %" PRId64
                        "; the run will stop at one that is not cut or packed",
                        data->longest, model->n_positions);
    const double deviation = model->initializer_range;
    const tn_parameter_spec positions = {
        sizeof positions, {model->n_positions, model->n_embd}, .deviation = deviation, .flags = TN_LOOKED_UP};
    model->tokens = (tn_token_ends){"transformer.wte.weight",   "lm_head.weight",      model->vocab_size, model->n_embd,
                                    model->tie_word_embeddings, .deviation = deviation};
    builder->layer(self, "embedding");
    tn_declare_token_table(self, builder, &model->tokens);
    model->positions = builder->parameter(self, &positions, "transformer.wpe.weight");
    for (int64_t i = 0; i < model->n_layer; i++) declare_block(self, builder, i);
    builder->layer(self, "head");
    model->ln_f = tn_declare_layer_norm(self, builder, "transformer", "ln_f", model->n_embd);
    tn_declare_token_head(self, builder, &model->tokens);
    return TN_OK;
}

static tn_tensor *count_up(tn_instance *self, int64_t length) {
    tn_tensor *positions = self->host->new_tensor(self, TN_I64, 1, &length);
    int64_t *values = self->host->edit(self, positions, TN_I64);
    for (int64_t i = 0; values && i < length; i++) values[i] = i;
    return positions;
}

static tn_tensor *embed(tn_instance *self, tn_batch *inputs) {
    const gpt2 *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *ids = self->host->require(self, inputs, "input_ids"),
              *given = self->host->field(self, inputs, "position_ids");
    if (ids && (ids->rank != 2 || (!given && ids->shape[1] > model->n_positions)))
        self->host->fail(self, TN_BAD_INPUT,
                         "input_ids must be [B,T] with T at most n_positions (%" PRId64 "), but T is %" PRId64,
                         model->n_positions, ids->shape[1]);
    if (!ids) return NULL;
    tn_tensor *positions =
        ops->embedding(self, model->positions, given ? given : count_up(self, ids->shape[1]), TN_NO_ROW);
    tn_tensor *x = ops->add(self, ops->embedding(self, model->tokens.table, ids, TN_NO_ROW), positions);
    tn_tensor *types = self->host->field(self, inputs, "token_type_ids");
    if (types) x = ops->add(self, x, ops->embedding(self, model->tokens.table, types, TN_NO_ROW));
    return ops->dropout(self, x, model->embd_pdrop);
}

static tn_tensor *normalize(tn_instance *self, tn_tensor *x, tn_weight_and_bias norm) {
    const gpt2 *model = self->state;
    return tn_get_ops(self)->layer_norm(self, x, norm.weight, norm.bias, model->layer_norm_epsilon);
}

static tn_tensor *project(tn_instance *self, tn_tensor *x, tn_weight_and_bias linear) {
    return tn_get_ops(self)->linear(self, x, linear.weight, linear.bias, TN_IN_OUT);
}

// Padding is on the right, where the causal mask already hides it.
static tn_tensor *run_block(tn_instance *self, int64_t index, tn_batch *inputs, tn_tensor *x) {
    const gpt2 *model = self->state;
    const block *b = &model->blocks[index];
    const tn_ops *ops = tn_get_ops(self);
    const double scale = model->scale_attn_weights ? sqrt((double)model->n_head / (double)model->n_embd) : 1;
    const tn_attention how = {.size = sizeof how,
                              .heads = model->n_head,
                              .causal = 1,
                              .scale = model->scale_attn_by_inverse_layer_idx ? scale / (double)(index + 1) : scale,
                              .dropout = model->attn_pdrop,
                              .positions = self->host->field(self, inputs, "position_ids")};
    tn_tensor *h = ops->attention(self, project(self, normalize(self, x, b->ln_1), b->qkv), NULL, NULL, &how);
    x = ops->add(self, x, ops->dropout(self, project(self, h, b->attention_out), model->resid_pdrop));
    h = ops->activation(self, project(self, normalize(self, x, b->ln_2), b->up),
                        tn_activation_named(model->activation_function));
    return ops->add(self, x, ops->dropout(self, project(self, h, b->down), model->resid_pdrop));
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const gpt2 *model = self->state;
    if (layer == 0) return embed(self, inputs);
    if (layer <= model->n_layer) return run_block(self, layer - 1, inputs, x);
    return tn_run_token_head(self, &model->tokens, inputs, normalize(self, x, model->ln_f));
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    static const struct {
        const char *from, *to;
        uint64_t flags;
    } names[] = {{"transformer.wte.*", "token_embd.*", 0},
                 {"transformer.wpe.*", "position_embd.*", TN_GGUF_FP32},
                 {"transformer.h.*.ln_1.*", "blk.*.attn_norm.*", 0},
                 {"transformer.h.*.attn.c_attn.*", "blk.*.attn_qkv.*", TN_GGUF_TRANSPOSED},
                 {"transformer.h.*.attn.c_proj.*", "blk.*.attn_output.*", TN_GGUF_TRANSPOSED},
                 {"transformer.h.*.ln_2.*", "blk.*.ffn_norm.*", 0},
                 {"transformer.h.*.mlp.c_fc.*", "blk.*.ffn_up.*", TN_GGUF_TRANSPOSED},
                 {"transformer.h.*.mlp.c_proj.*", "blk.*.ffn_down.*", TN_GGUF_TRANSPOSED},
                 {"transformer.ln_f.*", "output_norm.*", 0},
                 {"lm_head.*", "output.*", 0}};
    const gpt2 *model = self->state;
    if (tn_activation_named(model->activation_function) != TN_GELU_TANH)
        return self->host->fail(self, TN_BAD_INPUT, "activation_function is %s, and llama.cpp would run gelu_new",
                                model->activation_function);
    if (!model->scale_attn_weights || model->scale_attn_by_inverse_layer_idx)
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp would not honour %s",
                                model->scale_attn_weights ? "scale_attn_by_inverse_layer_idx"
                                                          : "scale_attn_weights: false");
    gguf->architecture(self, "gpt2");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        tn_gguf_rename(self, gguf, names[i].from, names[i].to, names[i].flags);
    gguf->integer(self, "context_length", model->n_positions);
    gguf->integer(self, "embedding_length", model->n_embd);
    gguf->integer(self, "block_count", model->n_layer);
    gguf->integer(self, "feed_forward_length", model->n_inner ? model->n_inner : 4 * model->n_embd);
    gguf->integer(self, "attention.head_count", model->n_head);
    return gguf->number(self, "attention.layer_norm_epsilon", model->layer_norm_epsilon);
}

static const tn_option options[] = {
    TN_INTEGER(gpt2, vocab_size, "", 1, 1e9, "token ids; by default, as many as the data has"),
    TN_INTEGER(gpt2, n_positions, "1024", 1, 1e9, "the longest sequence"),
    TN_INTEGER(gpt2, n_embd, "768", 1, 1e6, "the width"),
    TN_INTEGER(gpt2, n_layer, "12", 1, 1e4, "blocks"),
    TN_INTEGER(gpt2, n_head, "12", 1, 1e6, "attention heads"),
    TN_INTEGER(gpt2, n_inner, "", 1, 1e7, "the MLP's width; by default 4 * n_embd"),
    TN_TEXT(gpt2, activation_function, "gelu_new", TN_ACTIVATION_NAMES, "of the MLP"),
    TN_NUMBER(gpt2, resid_pdrop, "0.1", 0, 1, "dropout on what is added to the residual stream"),
    TN_NUMBER(gpt2, embd_pdrop, "0.1", 0, 1, "dropout on the embedding"),
    TN_NUMBER(gpt2, attn_pdrop, "0.1", 0, 1, "dropout on attention's probabilities"),
    TN_NUMBER(gpt2, layer_norm_epsilon, "1e-5", 0, INFINITY, "added to the variance"),
    TN_NUMBER(gpt2, initializer_range, "0.02", 0, INFINITY, "the deviation of new weights"),
    TN_FLAG(gpt2, scale_attn_weights, "true", "divide scores by the root of the head size"),
    TN_FLAG(gpt2, scale_attn_by_inverse_layer_idx, "false", "and by the block's number"),
    TN_FLAG(gpt2, tie_word_embeddings, "true", "the head is the token embedding"),
    TN_FLAG(gpt2, add_cross_attention, "false", "not implemented"),
    TN_PAIRS(gpt2, pruned_heads, "", NULL, "not implemented"),
};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE,
    .build = build,
    .forward = forward,
    .passive_keys = "n_ctx:integer|summary_type:text|summary_activation:text?|summary_use_proj:flag|"
                    "summary_proj_to_labels:flag|summary_first_dropout:number|reorder_and_upcast_attn:flag|"
                    "hidden_size:integer|max_position_embeddings:integer|num_attention_heads:integer|num_hidden_layers:"
                    "integer|is_causal:flag=true",
    .ignored_tensors = "*.attn.bias|*.attn.masked_bias|*position_ids",
    .optional_prefix = "transformer.",
    .describe_gguf = describe_gguf,
    .tasks = "causal-lm=GPT2LMHeadModel|sequence-classification=GPT2ForSequenceClassification",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "gpt2",
    .version = "1.0",
    .summary = "the GPT-2 language model",
    .state_size = sizeof(gpt2),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
