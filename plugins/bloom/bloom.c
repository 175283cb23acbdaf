// BLOOM. It has layer norm, biases and a plain MLP, and no embedding of positions: ALiBi makes a head's score fall with
// the distance to the key. Its layers are the embedding, the blocks, and the head with the last norm.
#include <stdio.h>
#include <tenter/blocks/aliases.h>
#include <tenter/blocks/fused_heads.h>
#include <tenter/blocks/tokens.h>

typedef struct block {
    tn_weight_and_bias attention_norm, qkv, attention_out, mlp_norm, up, down;
} block;

typedef struct bloom {
    int64_t vocab_size, hidden_size, n_layer, n_head, n_embed, num_hidden_layers, num_attention_heads;
    int64_t apply_residual_connection_post_layernorm, tie_word_embeddings, pretraining_tp, slow_but_exact;
    double layer_norm_epsilon, initializer_range, hidden_dropout, attention_dropout;

    tn_token_ends tokens;
    tn_weight_and_bias embedding_norm, norm;
    block *blocks;
} bloom;

// Three sizes have a second name, which the published folders use.
static tn_status create(tn_instance *self) {
    bloom *model = self->state;
    if (tn_merge_alias(self, "hidden_size", &model->hidden_size, "n_embed", model->n_embed, 64) ||
        tn_merge_alias(self, "n_layer", &model->n_layer, "num_hidden_layers", model->num_hidden_layers, 2) ||
        tn_merge_alias(self, "n_head", &model->n_head, "num_attention_heads", model->num_attention_heads, 8))
        return TN_BAD_INPUT;
    if (model->slow_but_exact && model->pretraining_tp > 1)
        return self->host->fail(self, TN_BAD_INPUT,
                                "slow_but_exact, with which transformers drops two biases, is not "
                                "implemented; give the model slow_but_exact: false");
    if (model->hidden_size % model->n_head == 0) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "hidden_size (%lld) is not a multiple of n_head (%lld)",
                            (long long)model->hidden_size, (long long)model->n_head);
}

static tn_weight_and_bias declare_linear(tn_instance *self, const tn_model_builder *builder, const char *layer,
                                         const char *name, int64_t out, int64_t in, tn_cut cut) {
    const tn_parameter_spec spec = {
        sizeof spec, {out, in}, .deviation = ((bloom *)self->state)->initializer_range, .cut = cut};
    return tn_declare_linear(self, builder, layer, name, &spec, TN_OUT_IN, 1);
}

static void declare_block(tn_instance *self, const tn_model_builder *builder, int64_t index) {
    const bloom *model = self->state;
    const int64_t width = model->hidden_size, inner = 4 * width, heads = model->n_head;
    block *b = &model->blocks[index];
    char name[32];
    snprintf(name, sizeof name, "transformer.h.%d", (int)index);
    builder->layer(self, "%s", name);
    b->attention_norm = tn_declare_layer_norm(self, builder, name, "input_layernorm", width);
    b->qkv =
        declare_linear(self, builder, name, "self_attention.query_key_value", 3 * width, width, (tn_cut){0, heads, 1});
    b->attention_out = declare_linear(self, builder, name, "self_attention.dense", width, width, (tn_cut){1, heads, 1});
    b->mlp_norm = tn_declare_layer_norm(self, builder, name, "post_attention_layernorm", width);
    b->up = declare_linear(self, builder, name, "mlp.dense_h_to_4h", inner, width, (tn_cut){0, inner, 1});
    b->down = declare_linear(self, builder, name, "mlp.dense_4h_to_h", width, inner, (tn_cut){1, inner, 1});
}

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    bloom *model = self->state;
    const int64_t width = model->hidden_size;
    model->blocks = self->host->allocate(self, model->n_layer, sizeof *model->blocks);
    if (!model->blocks || tn_size_vocabulary(self, builder, data, 250880, &model->vocab_size) != TN_OK)
        return TN_FAILED;
    model->tokens = (tn_token_ends){
        "transformer.word_embeddings.weight", "lm_head.weight", model->vocab_size, width, model->tie_word_embeddings,
        .deviation = model->initializer_range};
    builder->layer(self, "embedding");
    tn_declare_token_table(self, builder, &model->tokens);
    model->embedding_norm = tn_declare_layer_norm(self, builder, "transformer", "word_embeddings_layernorm", width);
    for (int64_t i = 0; i < model->n_layer; i++) declare_block(self, builder, i);
    builder->layer(self, "head");
    model->norm = tn_declare_layer_norm(self, builder, "transformer", "ln_f", width);
    tn_declare_token_head(self, builder, &model->tokens);
    return TN_OK;
}

// The slopes of a power of two heads fall evenly to 1/256. More heads get those that lie between the first of them.
static float slope_of(int64_t head, int64_t heads) {
    const int64_t power = (int64_t)1 << ilogb((double)heads);
    return (float)exp2(-8 * (head < power ? (double)head + 1 : (double)(head - power) + 0.5) / (double)power);
}

// [B or 1,heads,T]. The query's part of the distance is the same for all its keys, so softmax does not see it.
static tn_tensor *alibi(tn_instance *self, tn_tensor *positions, int64_t length) {
    const int64_t heads = ((bloom *)self->state)->n_head, rows = positions ? positions->count / length : 1;
    const float *places = positions ? self->host->read(self, positions, TN_F32) : NULL;
    tn_tensor *tensor = self->host->new_tensor(self, TN_F32, 3, (int64_t[]){rows, heads, length});
    float *bias = self->host->edit(self, tensor, TN_F32);
    for (int64_t i = 0; bias && i < rows * heads; i++) {
        const float slope = slope_of(i % heads, heads);
        for (int64_t t = 0; t < length; t++) *bias++ = slope * (places ? places[i / heads * length + t] : (float)t);
    }
    return tensor;
}

static tn_tensor *normalize(tn_instance *self, tn_tensor *x, tn_weight_and_bias norm) {
    return tn_get_ops(self)->layer_norm(self, x, norm.weight, norm.bias, ((bloom *)self->state)->layer_norm_epsilon);
}

static tn_fused_heads heads_of(const bloom *model) {
    return (tn_fused_heads){model->n_head, model->n_head, model->hidden_size / model->n_head};
}

// Padding is on the right, where the causal mask already hides it.
static tn_tensor *run_block(tn_instance *self, const block *b, tn_tensor *positions, tn_tensor *x) {
    const bloom *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const tn_attention how = {sizeof how,
                              model->n_head,
                              .causal = 1,
                              .dropout = model->attention_dropout,
                              .positions = positions,
                              .key_bias = alibi(self, positions, x->shape[1])};
    tn_tensor *normed = normalize(self, x, b->attention_norm), *h = tn_project(self, normed, b->qkv), *parts[3];
    for (int i = TN_QUERIES; i <= TN_VALUES; i++) parts[i] = tn_fused_part(self, heads_of(model), h, i);
    h = tn_project(self, ops->attention(self, parts[TN_QUERIES], parts[TN_KEYS], parts[TN_VALUES], &how),
                   b->attention_out);
    x = ops->add(self, model->apply_residual_connection_post_layernorm ? normed : x,
                 ops->dropout(self, h, model->hidden_dropout));
    normed = normalize(self, x, b->mlp_norm);
    h = tn_project(self, ops->activation(self, tn_project(self, normed, b->up), TN_GELU_TANH), b->down);
    return ops->add(self, model->apply_residual_connection_post_layernorm ? normed : x,
                    ops->dropout(self, h, model->hidden_dropout));
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const bloom *model = self->state;
    if (layer > model->n_layer) return tn_run_token_head(self, &model->tokens, inputs, normalize(self, x, model->norm));
    if (layer > 0)
        return run_block(self, &model->blocks[layer - 1], self->host->field(self, inputs, "position_ids"), x);
    x = tn_get_ops(self)->embedding(self, model->tokens.table, self->host->require(self, inputs, "input_ids"),
                                    TN_NO_ROW);
    return normalize(self, x, model->embedding_norm);
}

// llama.cpp has all of q, then k and then v. ALiBi sets no limit to the context, so the file has that of BLOOM's
// training.
static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    static const char *const names[][2] = {{"transformer.word_embeddings.*", "token_embd.*"},
                                           {"transformer.word_embeddings_layernorm.*", "token_embd_norm.*"},
                                           {"transformer.h.*.input_layernorm.*", "blk.*.attn_norm.*"},
                                           {"transformer.h.*.self_attention.dense.*", "blk.*.attn_output.*"},
                                           {"transformer.h.*.post_attention_layernorm.*", "blk.*.ffn_norm.*"},
                                           {"transformer.h.*.mlp.dense_h_to_4h.*", "blk.*.ffn_up.*"},
                                           {"transformer.h.*.mlp.dense_4h_to_h.*", "blk.*.ffn_down.*"},
                                           {"transformer.ln_f.*", "output_norm.*"},
                                           {"lm_head.*", "output.*"}};
    const bloom *model = self->state;
    const int64_t width = model->hidden_size;
    if (model->apply_residual_connection_post_layernorm)
        return self->host->fail(self, TN_BAD_INPUT,
                                "llama.cpp would not honour apply_residual_connection_post_layernorm");
    int64_t *rows = self->host->scratch(self, 3 * width, sizeof *rows);
    for (int64_t i = 0; rows && i < 3 * width; i++)
        rows[i] = tn_fused_row(heads_of(model), (int)(i / width), i % width);
    gguf->architecture(self, "bloom");
    gguf->rule(self, &(tn_gguf_rule){sizeof(tn_gguf_rule), "transformer.h.*.self_attention.query_key_value.*",
                                     "blk.*.attn_qkv.*", .rows = rows, 3 * width});
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) tn_gguf_rename(self, gguf, names[i][0], names[i][1], 0);
    gguf->integer(self, "context_length", 2048);
    gguf->integer(self, "embedding_length", width);
    gguf->integer(self, "block_count", model->n_layer);
    gguf->integer(self, "feed_forward_length", 4 * width);
    gguf->integer(self, "attention.head_count", model->n_head);
    return gguf->number(self, "attention.layer_norm_epsilon", model->layer_norm_epsilon);
}

static const tn_option options[] = {
    TN_INTEGER(bloom, vocab_size, "", 1, 1e9, "token ids; by default, as many as the data has"),
    TN_INTEGER(bloom, hidden_size, "", 1, 1e6, "the width; by default 64"),
    TN_INTEGER(bloom, n_layer, "", 1, 1e4, "blocks; by default 2"),
    TN_INTEGER(bloom, n_head, "", 1, 1e6, "attention heads; by default 8"),
    TN_INTEGER(bloom, n_embed, "", 1, 1e6, "another name for hidden_size"),
    TN_INTEGER(bloom, num_hidden_layers, "", 1, 1e4, "another name for n_layer"),
    TN_INTEGER(bloom, num_attention_heads, "", 1, 1e6, "another name for n_head"),
    TN_NUMBER(bloom, layer_norm_epsilon, "1e-5", 0, INFINITY, "added to the variance"),
    TN_NUMBER(bloom, initializer_range, "0.02", 0, INFINITY, "the deviation of new weights"),
    TN_NUMBER(bloom, hidden_dropout, "0", 0, 1, "on what is added to the residual stream"),
    TN_NUMBER(bloom, attention_dropout, "0", 0, 1, "on attention's probabilities"),
    TN_FLAG(bloom, apply_residual_connection_post_layernorm, "false",
            "a block adds to its norms' outputs, not their inputs"),
    TN_FLAG(bloom, tie_word_embeddings, "true", "the head is the token embedding"),
    TN_INTEGER(bloom, pretraining_tp, "1", 1, 1e6, "has no effect without slow_but_exact"),
    TN_FLAG(bloom, slow_but_exact, "false", "not implemented"),
};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE,
    .build = build,
    .forward = forward,
    .describe_gguf = describe_gguf,
    .passive_keys = "is_causal:flag=true",
    .optional_prefix = "transformer.",
    .tasks = TN_DECODER_TASKS("Bloom"),
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "bloom",
    .version = "1.0",
    .summary = "the BLOOM language model",
    .state_size = sizeof(bloom),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
