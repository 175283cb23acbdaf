// The decoder that Llama and its relatives share. Its layers are the embedding, the blocks, and the head with the last
// norm. A block is
//     x += attend(norm(x));  x += mlp(norm(x))
// with RMS norm, rotary embedding, grouped-query attention and a gated MLP.
//
// This file knows no family. A plugin's state starts with a tn_decoder_model, and its `create` gives tn_decoder_create
// a tn_decoder_family: its defaults, a function that declares one block, and any part that it runs in another way.
// plugins/qwen3 is the shortest example.
#ifndef TENTER_BLOCKS_DECODER_H
#define TENTER_BLOCKS_DECODER_H

#include <stdio.h>

#include "rope.h"
#include "tokens.h"

typedef struct tn_decoder_block {
    // These have their usual values when the family is asked to declare it.
    int64_t index;
    char name[32];          // as on disk
    tn_attention attention; // a family may set its window, scale and soft_cap
    const tn_rope *rope;    // NULL for none

    tn_tensor *attention_norm, *mlp_norm;
    tn_weight_and_bias q, k, v, o, gate, up, down;
    tn_tensor *q_norm, *k_norm; // optional, of each head
} tn_decoder_block;

typedef tn_tensor *tn_decoder_part(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs, tn_tensor *x);

typedef struct tn_decoder_family {
    void (*declare_block)(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block);
    int64_t vocab_size; // its default

    // The rest are optional.
    double rope_theta;                  // its default, if not 10000
    const char *pad_token_id;           // its default, as JSON
    const char *table_name, *head_name; // on disk, if not Llama's
    int64_t block_size;                 // of a struct of the family's that starts with a tn_decoder_block
    double norm_offset;                 // a norm multiplies by this plus its weight
    tn_decoder_part *attend, *mlp;      // in place of tn_decoder_attend and tn_decoder_mlp
} tn_decoder_family;

typedef struct tn_decoder_model {
    // Keys of config.json. The last line's are not among TN_DECODER_OPTIONS, since not all families have them.
    int64_t vocab_size, hidden_size, intermediate_size, num_hidden_layers, tie_word_embeddings;
    int64_t num_attention_heads, num_key_value_heads, head_dim;
    int64_t max_position_embeddings, original_max_position_embeddings;
    double rms_norm_eps, attention_dropout, initializer_range, rope_theta;
    tn_rope_keys rope_scaling, rope_parameters;
    const char *hidden_act;
    int64_t sliding_window;
    tn_list layer_types;
    double partial_rotary_factor;

    const tn_decoder_family *family;
    int32_t activation;
    int64_t padding_id;
    tn_token_ends tokens;
    tn_tensor *norm;
    tn_rope rope;
    tn_decoder_block **blocks;
} tn_decoder_model;

// The arguments are the family's defaults, as a run file would give them, or "" for those that the help names.
#define TN_DECODER_OPTIONS(width, inner, blocks, heads, key_heads, head_size, positions, epsilon, tied)        \
    TN_INTEGER(tn_decoder_model, vocab_size, "", 1, 1e9, "token ids; by default, as many as the data has"),    \
        TN_INTEGER(tn_decoder_model, hidden_size, width, 1, 1e6, "the width"),                                 \
        TN_INTEGER(tn_decoder_model, intermediate_size, inner, 1, 1e7, "the MLP's width"),                     \
        TN_INTEGER(tn_decoder_model, num_hidden_layers, blocks, 1, 1e4, "blocks"),                             \
        TN_INTEGER(tn_decoder_model, num_attention_heads, heads, 1, 1e6, "query heads"),                       \
        TN_OPTION(TN_OPTION_INTEGER, tn_decoder_model, num_key_value_heads, key_heads, -1, 1e9, "null",        \
                  "null is one for each query head"),                                                          \
        TN_INTEGER(tn_decoder_model, head_dim, head_size, 1, 1e6, "if not hidden_size / num_attention_heads"), \
        TN_INTEGER(tn_decoder_model, max_position_embeddings, positions, 1, 1e9,                               \
                   "the longest sequence that it is meant for"),                                               \
        TN_NUMBER(tn_decoder_model, rms_norm_eps, epsilon, 0, INFINITY, "added to the mean square"),           \
        TN_NUMBER(tn_decoder_model, attention_dropout, "0", 0, 1, "on attention's probabilities"),             \
        TN_NUMBER(tn_decoder_model, initializer_range, "0.02", 0, 1, "the deviation of new weights"),          \
        TN_FLAG(tn_decoder_model, tie_word_embeddings, tied, "the head is the token embedding")
#define TN_DECODER_ROPE_OPTIONS(types, original)                                                    \
    TN_NUMBER(tn_decoder_model, rope_theta, "", 1, INFINITY, "the base of the rotary frequencies"), \
        TN_INTEGER(tn_decoder_model, original_max_position_embeddings, original, 1, 1e9,            \
                   "overrides that of rope scaling"),                                               \
        TN_ROPE_OPTIONS(tn_decoder_model, rope_parameters, types),                                  \
        TN_ROPE_OPTIONS(tn_decoder_model, rope_scaling, types)
#define TN_DECODER_ACTIVATION_OPTION \
    TN_TEXT(tn_decoder_model, hidden_act, "silu", TN_ACTIVATION_NAMES, "of the MLP's gate")
#define TN_DECODER_WINDOW_OPTION(tokens)                                                    \
    TN_OPTION(TN_OPTION_INTEGER, tn_decoder_model, sliding_window, tokens, -1, 1e9, "null", \
              "the most tokens that one sees in a layer that slides; null is all")
#define TN_DECODER_LAYER_TYPES_OPTION \
    TN_TEXTS(tn_decoder_model, layer_types, "", "full_attention|sliding_attention", "which layers slide, one by one")

// For a model table, with the functions below. A family whose heads always turn whole adds TN_WHOLE_HEADS_KEY.
#define TN_DECODER_KEYS "pretraining_tp:integer?|is_causal:flag=true"
#define TN_WHOLE_HEADS_KEY "|partial_rotary_factor:number=1.0"
#define TN_DECODER_TABLE \
    .table = TN_MODEL_TABLE, .ignored_tensors = "*rotary_emb.inv_freq|*position_ids", .optional_prefix = "model."

static inline tn_decoder_model *tn_decoder_of(tn_instance *self) { return (tn_decoder_model *)self->state; }

// ---- create and destroy ----

static inline tn_status tn_decoder_create_rope(tn_instance *self) {
    tn_decoder_model *model = tn_decoder_of(self);
    tn_rope_keys *old = &model->rope_scaling, *now = &model->rope_parameters;
    const double usual = model->family->rope_theta != 0 ? model->family->rope_theta : 10000;
    if ((old->rope_type || old->type) && model->rope_theta == 0 && old->rope_theta == 0 && now->rope_theta != 0 &&
        now->rope_theta != usual)
        return self->host->fail(self, TN_BAD_INPUT,
                                "in transformers rope_scaling hides rope_parameters.rope_theta (%.15g) and leaves the "
                                "default; give the model the rope_theta that you mean",
                                now->rope_theta);
    if (tn_rope_reconcile(self, &model->rope_theta, usual, old, now) != TN_OK) return TN_BAD_INPUT;
    if (model->original_max_position_embeddings && tn_rope_has_original(now))
        old->original_max_position_embeddings = now->original_max_position_embeddings =
            model->original_max_position_embeddings;
    if (now->partial_rotary_factor != 0 && now->partial_rotary_factor != 1 && model->partial_rotary_factor == 0)
        return self->host->fail(self, TN_BAD_INPUT, "partial_rotary_factor is %g, and this family turns whole heads",
                                now->partial_rotary_factor);
    return tn_rope_create(self, &model->rope, now, model->head_dim, model->max_position_embeddings);
}

// The family must last as long as the instance.
static inline tn_status tn_decoder_create(tn_instance *self, const tn_decoder_family *family) {
    tn_decoder_model *model = tn_decoder_of(self);
    model->family = family;
    model->activation = tn_activation_named(model->hidden_act);
    if (!model->num_key_value_heads) model->num_key_value_heads = model->num_attention_heads;
    if (!model->head_dim) model->head_dim = model->hidden_size / model->num_attention_heads;
    if (model->num_key_value_heads < 0 || model->num_attention_heads % model->num_key_value_heads != 0)
        return self->host->fail(self, TN_BAD_INPUT,
                                "num_attention_heads (%lld) is not a multiple of num_key_value_heads (%lld)",
                                (long long)model->num_attention_heads, (long long)model->num_key_value_heads);
    if (model->sliding_window < 0) return self->host->fail(self, TN_BAD_INPUT, "sliding_window is negative");
    if (model->layer_types.count && model->layer_types.count != model->num_hidden_layers)
        return self->host->fail(self, TN_BAD_INPUT, "layer_types has %lld entries, and num_hidden_layers is %lld",
                                (long long)model->layer_types.count, (long long)model->num_hidden_layers);
    return tn_decoder_create_rope(self);
}

static inline void tn_decoder_destroy(tn_instance *self) { tn_rope_free(self, &tn_decoder_of(self)->rope); }

// ---- Declaring a block. Names are those within it, without ".weight". ----

// Whether the block has a window: as layer_types says, or without that as `usually` does.
static inline int tn_decoder_slides(tn_instance *self, const tn_decoder_block *block, int usually) {
    const tn_list *types = &tn_decoder_of(self)->layer_types;
    return types->count ? strcmp(types->texts[block->index], "sliding_attention") == 0 : usually;
}

static inline tn_tensor *tn_decoder_declare_norm(tn_instance *self, const tn_model_builder *builder, const char *layer,
                                                 const char *name, int64_t width) {
    return tn_declare_vector(self, builder, layer, name, "weight", width, 1 - tn_decoder_of(self)->family->norm_offset);
}

// A product from the model's width to `outputs`, which tensor parallelism cuts as the last two arguments say.
static inline tn_weight_and_bias tn_decoder_declare_input(tn_instance *self, const tn_model_builder *builder,
                                                          const tn_decoder_block *block, const char *name,
                                                          int64_t biased, int64_t outputs, int64_t parts,
                                                          int64_t sections) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const tn_parameter_spec spec = {
        sizeof spec, {outputs, model->hidden_size}, .deviation = model->initializer_range, .cut = {0, parts, sections}};
    return tn_declare_linear(self, builder, block->name, name, &spec, TN_OUT_IN, biased);
}

// A product from `inputs` back to that width.
static inline tn_weight_and_bias tn_decoder_declare_output(tn_instance *self, const tn_model_builder *builder,
                                                           const tn_decoder_block *block, const char *name,
                                                           int64_t biased, int64_t inputs, int64_t parts) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const tn_parameter_spec spec = {
        sizeof spec, {model->hidden_size, inputs}, .deviation = model->initializer_range, .cut = {1, parts, 1}};
    return tn_declare_linear(self, builder, block->name, name, &spec, TN_OUT_IN, biased);
}

// Attention and the norms before and after it, by Llama's names. A key head stays on one rank with its query heads.
static inline void tn_decoder_declare_attention(tn_instance *self, const tn_model_builder *builder,
                                                tn_decoder_block *block, int64_t qkv_bias, int64_t o_bias) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const int64_t parts = model->num_key_value_heads, keys = parts * model->head_dim,
                  queries = model->num_attention_heads * model->head_dim, width = model->hidden_size;
    block->attention_norm = tn_decoder_declare_norm(self, builder, block->name, "input_layernorm", width);
    block->q = tn_decoder_declare_input(self, builder, block, "self_attn.q_proj", qkv_bias, queries, parts, 1);
    block->k = tn_decoder_declare_input(self, builder, block, "self_attn.k_proj", qkv_bias, keys, parts, 1);
    block->v = tn_decoder_declare_input(self, builder, block, "self_attn.v_proj", qkv_bias, keys, parts, 1);
    block->o = tn_decoder_declare_output(self, builder, block, "self_attn.o_proj", o_bias, queries, parts);
    block->mlp_norm = tn_decoder_declare_norm(self, builder, block->name, "post_attention_layernorm", width);
}

static inline void tn_decoder_declare_head_norms(tn_instance *self, const tn_model_builder *builder,
                                                 tn_decoder_block *block) {
    const int64_t size = tn_decoder_of(self)->head_dim;
    block->q_norm = tn_decoder_declare_norm(self, builder, block->name, "self_attn.q_norm", size);
    block->k_norm = tn_decoder_declare_norm(self, builder, block->name, "self_attn.k_norm", size);
}

static inline void tn_decoder_declare_mlp(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block,
                                          int64_t biased) {
    const int64_t inner = tn_decoder_of(self)->intermediate_size;
    block->gate = tn_decoder_declare_input(self, builder, block, "mlp.gate_proj", biased, inner, inner, 1);
    block->up = tn_decoder_declare_input(self, builder, block, "mlp.up_proj", biased, inner, inner, 1);
    block->down = tn_decoder_declare_output(self, builder, block, "mlp.down_proj", biased, inner, inner);
}

// ---- build ----

static inline tn_decoder_block *tn_decoder_add_block(tn_instance *self, const tn_model_builder *builder,
                                                     int64_t index) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const int64_t size = model->family->block_size ? model->family->block_size : (int64_t)sizeof(tn_decoder_block);
    tn_decoder_block *block = (tn_decoder_block *)self->host->allocate(self, 1, size);
    if (!block) return NULL;
    *block = (tn_decoder_block){
        index, .rope = &model->rope,
        .attention = {sizeof(tn_attention), model->num_attention_heads, model->num_key_value_heads, .causal = 1,
                      .scale = 1 / sqrt((double)model->head_dim), .dropout = model->attention_dropout}};
    snprintf(block->name, sizeof block->name, "model.layers.%d", (int)index);
    builder->layer(self, "%s", block->name);
    model->family->declare_block(self, builder, block);
    return block;
}

// As in torch.nn.Embedding, its row gets no gradient, and a negative one counts from the end.
static inline int64_t tn_decoder_padding_id(tn_instance *self, const tn_model_builder *builder) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const char *id = model->family->pad_token_id;
    if (id) builder->default_config(self, "pad_token_id", strtoll(id, NULL, 10) < model->vocab_size ? id : "null");
    id = builder->config(self, "pad_token_id");
    return id ? (strtoll(id, NULL, 10) % model->vocab_size + model->vocab_size) % model->vocab_size : TN_NO_ROW;
}

static inline tn_status tn_decoder_build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    tn_decoder_model *model = tn_decoder_of(self);
    const tn_decoder_family *family = model->family;
    model->blocks = (tn_decoder_block **)self->host->allocate(self, model->num_hidden_layers, sizeof(void *));
    if (!model->blocks || tn_size_vocabulary(self, builder, data, family->vocab_size, &model->vocab_size) != TN_OK)
        return TN_FAILED;
    if (data->longest > model->max_position_embeddings)
        self->host->log(self, TN_WARNING, "samples have up to %lld tokens, and max_position_embeddings is %lld",
                        (long long)data->longest, (long long)model->max_position_embeddings);
    if (model->rope.long_frequencies && data->longest > tn_rope_original(&model->rope)) builder->couple_rows(self);
    model->padding_id = tn_decoder_padding_id(self, builder);
    model->tokens = (tn_token_ends){family->table_name ? family->table_name : "model.embed_tokens.weight",
                                    family->head_name ? family->head_name : "lm_head.weight",
                                    model->vocab_size,
                                    model->hidden_size,
                                    model->tie_word_embeddings,
                                    .deviation = model->initializer_range};
    builder->layer(self, "embedding");
    tn_declare_token_table(self, builder, &model->tokens);
    for (int64_t i = 0; i < model->num_hidden_layers; i++) model->blocks[i] = tn_decoder_add_block(self, builder, i);
    builder->layer(self, "head");
    model->norm = tn_decoder_declare_norm(self, builder, "model", "norm", model->hidden_size);
    tn_declare_token_head(self, builder, &model->tokens);
    return TN_OK;
}

// ---- forward ----

static inline tn_tensor *tn_decoder_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const tn_ops *ops = tn_get_ops(self);
    if (model->family->norm_offset != 0) weight = ops->add_number(self, weight, model->family->norm_offset);
    return ops->rms_norm(self, x, weight, model->rms_norm_eps);
}

// Queries or keys, as attention is to have them.
static inline tn_tensor *tn_decoder_place(tn_instance *self, const tn_decoder_block *block, tn_tensor *x,
                                          tn_tensor *norm, tn_tensor *positions) {
    const tn_ops *ops = tn_get_ops(self);
    if (x && norm) {
        const int64_t by_head[] = {x->shape[0], x->shape[1], x->shape[2] / norm->count, norm->count};
        x = ops->reshape(self, tn_decoder_norm(self, ops->reshape(self, x, 4, by_head), norm), 3, x->shape);
    }
    return block->rope ? tn_rope_apply(self, block->rope, x, positions) : x;
}

// All that follows the products that give q, k and v. Padding is on the right, where the causal mask already hides it.
static inline tn_tensor *tn_decoder_attend_to(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs,
                                              tn_tensor *q, tn_tensor *k, tn_tensor *v) {
    tn_attention how = block->attention;
    how.positions = self->host->field(self, inputs, "position_ids");
    if (block->rope) how.scale *= tn_rope_score_gain(block->rope);
    q = tn_decoder_place(self, block, q, block->q_norm, how.positions);
    k = tn_decoder_place(self, block, k, block->k_norm, how.positions);
    return tn_project(self, tn_get_ops(self)->attention(self, q, k, v, &how), block->o);
}

static inline tn_tensor *tn_decoder_attend(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs,
                                           tn_tensor *x) {
    tn_tensor *q = tn_project(self, x, block->q), *k = tn_project(self, x, block->k);
    return tn_decoder_attend_to(self, block, inputs, q, k, tn_project(self, x, block->v));
}

static inline tn_tensor *tn_decoder_mlp(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs,
                                        tn_tensor *x) {
    (void)inputs;
    tn_tensor *gate = tn_project(self, x, block->gate), *up = tn_project(self, x, block->up);
    return tn_project(self, tn_get_ops(self)->gate(self, gate, up, tn_decoder_of(self)->activation), block->down);
}

static inline tn_tensor *tn_decoder_forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const tn_decoder_model *model = tn_decoder_of(self);
    const tn_ops *ops = tn_get_ops(self);
    if (layer == 0)
        return ops->embedding(self, model->tokens.table, self->host->require(self, inputs, "input_ids"),
                              model->padding_id);
    if (layer > model->num_hidden_layers)
        return tn_run_token_head(self, &model->tokens, inputs, tn_decoder_norm(self, x, model->norm));
    const tn_decoder_block *block = model->blocks[layer - 1];
    tn_decoder_part *attend = model->family->attend ? model->family->attend : tn_decoder_attend,
                    *mlp = model->family->mlp ? model->family->mlp : tn_decoder_mlp;
    x = ops->add(self, x, attend(self, block, inputs, tn_decoder_norm(self, x, block->attention_norm)));
    return ops->add(self, x, mlp(self, block, inputs, tn_decoder_norm(self, x, block->mlp_norm)));
}

#endif
