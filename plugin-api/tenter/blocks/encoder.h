// The BERT family of encoders: embeddings, blocks that normalize after each residual addition, and a head for masked
// language modelling, for sequences or for tokens.
//
// A family's plugin has a tn_encoder as its state, which its options fill. It describes its differences in a
// tn_encoder_family, and passes that to tn_build_encoder. Its `forward` is tn_run_encoder.
#ifndef TENTER_BLOCKS_ENCODER_H
#define TENTER_BLOCKS_ENCODER_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "../model.h"

// The names are those of modules on disk.
typedef struct tn_encoder_family {
    const char *embeddings, *blocks;
    struct {
        const char *query, *key, *value, *attention_out, *attention_norm, *up, *down, *mlp_norm;
    } in_block;
    const char *pooler, *classifier; // the two products of a sequence's head
    const char *lm_dense, *lm_norm, *lm_decoder_weight, *lm_decoder_bias;
    const char *lm_bias; // if transformers keeps a second bias that it ties to the decoder's

    int64_t vocab_size;
    const char *pad_token_id;  // the default, as JSON
    int counts_from_padding;   // positions start after pad_token_id, and padding has that one
    int keeps_attention_whole; // no dropout on attention's output
    int drops_before_pooler;
    int32_t pooler_activation; // 0 is tanh
    int32_t lm_activation;     // 0 is the blocks'
} tn_encoder_family;

typedef struct tn_encoder_block {
    tn_weight_and_bias query, key, value, attention_out, attention_norm, up, down, mlp_norm;
} tn_encoder_block;

typedef struct tn_encoder {
    // The config, under BERT's names.
    int64_t vocab_size, hidden_size, num_hidden_layers, num_attention_heads, intermediate_size;
    int64_t max_position_embeddings, type_vocab_size, tie_word_embeddings;
    const char *hidden_act;
    double hidden_dropout_prob, attention_probs_dropout_prob, classifier_dropout, initializer_range, layer_norm_eps;

    const tn_encoder_family *family;
    int64_t padding_id; // or TN_NO_ROW
    tn_tensor *words, *positions, *types;
    tn_weight_and_bias embedding_norm;
    tn_encoder_block *blocks;
    tn_weight_and_bias dense, norm, out; // of the head. A masked LM's has all three, and a token classifier's the last
} tn_encoder;

// ---- Building ----

// For a family whose config has BERT's keys.
// clang-format off
#define TN_BERT_OPTIONS \
    TN_INTEGER(tn_encoder, vocab_size, "", 1, 1e9, "token ids; by default, as many as the data has"), \
    TN_INTEGER(tn_encoder, hidden_size, "768", 1, 1e6, "the width"), \
    TN_INTEGER(tn_encoder, num_hidden_layers, "12", 1, 1e4, "blocks"), \
    TN_INTEGER(tn_encoder, num_attention_heads, "12", 1, 1e6, "attention heads"), \
    TN_INTEGER(tn_encoder, intermediate_size, "3072", 1, 1e7, "the MLP's width"), \
    TN_INTEGER(tn_encoder, max_position_embeddings, "512", 1, 1e9, "rows of the table of positions"), \
    TN_INTEGER(tn_encoder, type_vocab_size, "2", 1, 1e6, "token types"), \
    TN_TEXT(tn_encoder, hidden_act, "gelu", TN_ACTIVATION_NAMES, "of the MLP"), \
    TN_NUMBER(tn_encoder, hidden_dropout_prob, "0.1", 0, 1, "on the embedding, and before each residual addition"), \
    TN_NUMBER(tn_encoder, attention_probs_dropout_prob, "0.1", 0, 1, "on attention's probabilities"), \
    TN_NUMBER(tn_encoder, initializer_range, "0.02", 0, INFINITY, "the deviation of new weights"), \
    TN_NUMBER(tn_encoder, layer_norm_eps, "1e-12", 0, INFINITY, "added to the variance"), \
    TN_FLAG(tn_encoder, tie_word_embeddings, "true", "a masked LM's decoder is the token embedding")
#define TN_BERT_PASSIVE_KEYS \
    "classifier_dropout:number?|gradient_checkpointing:flag|position_embedding_type:text=\"absolute\"|" \
    "is_decoder:flag=false|add_cross_attention:flag=false|is_causal:flag=false|pruned_heads:mapping={}"
#define TN_BERT_BLOCK_NAMES \
    {"attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense", \
     "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"}
// clang-format on

// With those keys, before tn_build_encoder. It is no option, since null stands for another one's value.
static inline tn_status tn_read_classifier_dropout(tn_instance *self, const tn_model_builder *builder) {
    tn_encoder *model = (tn_encoder *)self->state;
    const char *given = builder->config(self, "classifier_dropout");
    model->classifier_dropout = given ? strtod(given, NULL) : model->hidden_dropout_prob;
    if (model->classifier_dropout >= 0 && model->classifier_dropout <= 1) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "classifier_dropout must be from 0 to 1, not %s", given);
}

static inline tn_weight_and_bias tn_encoder_linear(tn_instance *self, const tn_model_builder *builder,
                                                   const char *layer, const char *name, int64_t in, int64_t out,
                                                   tn_cut cut) {
    const double deviation = ((const tn_encoder *)self->state)->initializer_range;
    const tn_parameter_spec spec = {sizeof spec, {out, in}, 0, deviation, 0, NULL, cut};
    return tn_declare_linear(self, builder, layer, name, &spec, TN_OUT_IN, 1);
}

static inline void tn_declare_encoder_block(tn_instance *self, const tn_model_builder *builder, int64_t index) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    const tn_encoder_family *family = model->family;
    const int64_t width = model->hidden_size, inner = model->intermediate_size, heads = model->num_attention_heads;
    const tn_cut to_heads = {0, heads, 1}, from_heads = {1, heads, 1}, to_inner = {0, inner, 1},
                 from_inner = {1, inner, 1};
    char name[128];
    snprintf(name, sizeof name, "%s.%" PRId64, family->blocks, index);
    builder->layer(self, "%s", name);
    tn_encoder_block *b = &model->blocks[index];
    b->query = tn_encoder_linear(self, builder, name, family->in_block.query, width, width, to_heads);
    b->key = tn_encoder_linear(self, builder, name, family->in_block.key, width, width, to_heads);
    b->value = tn_encoder_linear(self, builder, name, family->in_block.value, width, width, to_heads);
    b->attention_out = tn_encoder_linear(self, builder, name, family->in_block.attention_out, width, width, from_heads);
    b->attention_norm = tn_declare_layer_norm(self, builder, name, family->in_block.attention_norm, width);
    b->up = tn_encoder_linear(self, builder, name, family->in_block.up, width, inner, to_inner);
    b->down = tn_encoder_linear(self, builder, name, family->in_block.down, inner, width, from_inner);
    b->mlp_norm = tn_declare_layer_norm(self, builder, name, family->in_block.mlp_norm, width);
}

static inline void tn_declare_encoder_embedding(tn_instance *self, const tn_model_builder *builder) {
    tn_encoder *model = (tn_encoder *)self->state;
    const char *name = model->family->embeddings;
    tn_parameter_spec table = {sizeof table, {0, model->hidden_size}, 0, model->initializer_range, TN_LOOKED_UP, NULL,
                               {0, 0, 0}};
    tn_parameter_spec words = table;
    words.shape[0] = words.cut.parts = model->vocab_size;
    words.alias = model->tie_word_embeddings ? model->family->lm_decoder_weight : NULL;
    builder->layer(self, "embedding");
    model->words = builder->parameter(self, &words, "%s.word_embeddings.weight", name);
    table.shape[0] = model->max_position_embeddings;
    model->positions = builder->parameter(self, &table, "%s.position_embeddings.weight", name);
    table.shape[0] = model->type_vocab_size;
    if (model->type_vocab_size)
        model->types = builder->parameter(self, &table, "%s.token_type_embeddings.weight", name);
    model->embedding_norm = tn_declare_layer_norm(self, builder, name, "LayerNorm", model->hidden_size);
}

// A product of the head, or with no outputs a norm.
static inline tn_weight_and_bias tn_declare_head_module(tn_instance *self, const tn_model_builder *builder,
                                                        const char *name, int64_t outputs, uint64_t flags) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    const int64_t width = model->hidden_size;
    const tn_parameter_spec matrix = {sizeof matrix, {outputs, width}, 0, model->initializer_range, flags,
                                      NULL,          {0, 0, 0}};
    tn_parameter_spec vector = {sizeof vector, {outputs ? outputs : width}, 1, 0, flags | TN_NO_DECAY, NULL, {0, 0, 0}};
    tn_weight_and_bias module;
    module.weight = builder->parameter(self, outputs ? &matrix : &vector, "%s.weight", name);
    vector.mean = 0;
    module.bias = builder->parameter(self, &vector, "%s.bias", name);
    return module;
}

static inline void tn_declare_masked_lm_head(tn_instance *self, const tn_model_builder *builder) {
    tn_encoder *model = (tn_encoder *)self->state;
    const tn_encoder_family *family = model->family;
    const int64_t rows = model->vocab_size;
    const tn_parameter_spec decoder = {
        sizeof decoder, {rows, model->hidden_size}, 0, model->initializer_range, TN_OPTIONAL, NULL, {0, rows, 1}};
    tn_parameter_spec bias = {sizeof bias, {rows}, 0, 0, TN_OPTIONAL | TN_NO_DECAY, NULL, {0, rows, 1}};
    const int tied_bias = model->tie_word_embeddings && family->lm_bias;
    model->dense = tn_declare_head_module(self, builder, family->lm_dense, model->hidden_size, TN_OPTIONAL);
    model->norm = tn_declare_head_module(self, builder, family->lm_norm, 0, TN_OPTIONAL);
    model->out.weight = model->tie_word_embeddings
                            ? builder->share(self, model->words)
                            : builder->parameter(self, &decoder, "%s", family->lm_decoder_weight);
    bias.alias = tied_bias ? family->lm_decoder_bias : NULL;
    model->out.bias = builder->parameter(self, &bias, "%s", tied_bias ? family->lm_bias : family->lm_decoder_bias);
    if (tied_bias || !family->lm_bias) return;
    // Untied, the second bias does nothing, but transformers looks for it in a folder.
    bias.cut.parts = 0;
    builder->parameter(self, &bias, "%s", family->lm_bias);
}

static inline void tn_declare_encoder_head(tn_instance *self, const tn_model_builder *builder) {
    tn_encoder *model = (tn_encoder *)self->state;
    const int of_sequences = strcmp(builder->task, TN_SEQUENCE_CLASSIFICATION) == 0;
    builder->layer(self, "head");
    if (of_sequences)
        model->dense = tn_declare_head_module(self, builder, model->family->pooler, model->hidden_size, TN_OPTIONAL);
    if (strcmp(builder->task, TN_MASKED_LM) == 0)
        tn_declare_masked_lm_head(self, builder);
    else
        model->out = tn_declare_head_module(self, builder, of_sequences ? model->family->classifier : "classifier",
                                            builder->labels(self), TN_HEAD);
}

static inline int64_t tn_encoder_most_tokens(const tn_encoder *model) {
    return model->max_position_embeddings - (model->family->counts_from_padding ? model->padding_id + 1 : 0);
}

static inline tn_status tn_size_encoder(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    tn_encoder *model = (tn_encoder *)self->state;
    if (model->hidden_size % model->num_attention_heads != 0)
        return self->host->fail(self, TN_BAD_INPUT,
                                "the width (%" PRId64 ") is not a multiple of the heads (%" PRId64 ")",
                                model->hidden_size, model->num_attention_heads);
    if (tn_size_vocabulary(self, builder, data, model->family->vocab_size, &model->vocab_size) != TN_OK)
        return TN_BAD_INPUT;
    builder->default_config(self, "pad_token_id", model->family->pad_token_id);
    const char *padding = builder->config(self, "pad_token_id");
    model->padding_id = padding ? strtoll(padding, NULL, 10) : (int64_t)TN_NO_ROW;
    if (padding ? model->padding_id < 0 || model->padding_id >= model->vocab_size : model->family->counts_from_padding)
        return self->host->fail(self, TN_BAD_INPUT, "pad_token_id must be an id of the vocabulary, not %s",
                                padding ? padding : "null");
    if (data->longest <= tn_encoder_most_tokens(model)) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT,
                            "samples have up to %" PRId64 " tokens, and max_position_embeddings allows %" PRId64
                            "; set the dataset's seq_len to that",
                            data->longest, tn_encoder_most_tokens(model));
}

// The table's `tasks` may list masked-lm, sequence-classification and token-classification.
static inline tn_status tn_build_encoder(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data,
                                         const tn_encoder_family *family) {
    tn_encoder *model = (tn_encoder *)self->state;
    model->family = family;
    model->blocks = (tn_encoder_block *)self->host->allocate(self, model->num_hidden_layers, sizeof *model->blocks);
    if (!model->blocks || tn_size_encoder(self, builder, data) != TN_OK) return TN_FAILED;
    tn_declare_encoder_embedding(self, builder);
    for (int64_t i = 0; i < model->num_hidden_layers; i++) tn_declare_encoder_block(self, builder, i);
    tn_declare_encoder_head(self, builder);
    return TN_OK;
}

// ---- Running ----

static inline tn_tensor *tn_encoder_normalize(tn_instance *self, tn_tensor *x, tn_weight_and_bias norm) {
    const double epsilon = ((const tn_encoder *)self->state)->layer_norm_eps;
    return tn_get_ops(self)->layer_norm(self, x, norm.weight, norm.bias, epsilon);
}

static inline tn_tensor *tn_encoder_positions(tn_instance *self, tn_tensor *ids) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    tn_tensor *positions = self->host->new_tensor(self, TN_I64, 2, ids->shape);
    const int64_t *tokens = (const int64_t *)self->host->read(self, ids, TN_I64);
    int64_t *values = (int64_t *)self->host->edit(self, positions, TN_I64);
    for (int64_t i = 0, seen = 0; tokens && values && i < ids->count; i++) {
        const int64_t place = i % ids->shape[1], counts = tokens[i] != model->padding_id;
        seen = (place ? seen : 0) + counts;
        values[i] = model->family->counts_from_padding ? model->padding_id + counts * seen : place;
    }
    return positions;
}

static inline tn_tensor *tn_run_encoder_embedding(tn_instance *self, tn_batch *inputs) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    const tn_host *host = self->host;
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *ids = host->require(self, inputs, "input_ids"), *positions = host->field(self, inputs, "position_ids"),
              *types = host->field(self, inputs, "token_type_ids");
    if (!ids) return NULL;
    if (ids->rank != 2 || (!positions && ids->shape[1] > tn_encoder_most_tokens(model))) {
        host->fail(self, TN_BAD_INPUT, "input_ids must be [B,T] with T at most %" PRId64 ", but T is %" PRId64,
                   tn_encoder_most_tokens(model), ids->shape[1]);
        return NULL;
    }
    tn_tensor *x = ops->embedding(self, model->words, ids, model->padding_id);
    if (model->types && !types) types = host->new_tensor(self, TN_I64, 2, ids->shape);
    if (model->types) x = ops->add(self, x, ops->embedding(self, model->types, types, TN_NO_ROW));
    x = ops->add(self, x,
                 ops->embedding(self, model->positions, positions ? positions : tn_encoder_positions(self, ids),
                                model->family->counts_from_padding ? model->padding_id : (int64_t)TN_NO_ROW));
    return ops->dropout(self, tn_encoder_normalize(self, x, model->embedding_norm), model->hidden_dropout_prob);
}

// NULL if it hides nothing, since attention is then faster.
static inline tn_tensor *tn_key_mask_of(tn_instance *self, tn_batch *inputs) {
    tn_tensor *mask = self->host->field(self, inputs, "attention_mask");
    const int64_t *kept = mask ? (const int64_t *)self->host->read(self, mask, TN_I64) : NULL;
    for (int64_t i = 0; kept && i < mask->count; i++)
        if (!kept[i]) return mask;
    return NULL;
}

static inline tn_tensor *tn_run_encoder_block(tn_instance *self, const tn_encoder_block *b, tn_batch *inputs,
                                              tn_tensor *x) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    const tn_ops *ops = tn_get_ops(self);
    const double dropout = model->hidden_dropout_prob;
    const tn_attention how = {.size = sizeof how,
                              .heads = model->num_attention_heads,
                              .dropout = model->attention_probs_dropout_prob,
                              .key_mask = tn_key_mask_of(self, inputs)};
    tn_tensor *q = tn_project(self, x, b->query), *k = tn_project(self, x, b->key), *v = tn_project(self, x, b->value);
    tn_tensor *h = tn_project(self, ops->attention(self, q, k, v, &how), b->attention_out);
    h = ops->dropout(self, h, model->family->keeps_attention_whole ? 0 : dropout);
    x = tn_encoder_normalize(self, ops->add(self, x, h), b->attention_norm);
    h = ops->activation(self, tn_project(self, x, b->up), tn_activation_named(model->hidden_act));
    h = ops->dropout(self, tn_project(self, h, b->down), dropout);
    return tn_encoder_normalize(self, ops->add(self, x, h), b->mlp_norm);
}

// The first token stands for the sequence.
static inline tn_tensor *tn_run_pooler(tn_instance *self, tn_tensor *x) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    const tn_encoder_family *family = model->family;
    const tn_ops *ops = tn_get_ops(self);
    const int64_t shape[] = {x->shape[0], model->hidden_size};
    x = ops->reshape(self, ops->slice(self, x, 1, 0, 1), 2, shape);
    x = ops->dropout(self, x, family->drops_before_pooler ? model->classifier_dropout : 0);
    x = tn_project(self, x, model->dense);
    return family->pooler_activation ? ops->activation(self, x, family->pooler_activation) : ops->tanh(self, x);
}

static inline tn_tensor *tn_run_encoder_head(tn_instance *self, tn_tensor *x) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (model->norm.weight) {
        const int32_t own = model->family->lm_activation, function = own ? own : tn_activation_named(model->hidden_act);
        x = tn_encoder_normalize(self, ops->activation(self, tn_project(self, x, model->dense), function), model->norm);
    } else {
        x = ops->dropout(self, model->dense.weight ? tn_run_pooler(self, x) : x, model->classifier_dropout);
    }
    return tn_project(self, x, model->out);
}

static inline tn_tensor *tn_run_encoder(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const tn_encoder *model = (const tn_encoder *)self->state;
    if (layer == 0) return tn_run_encoder_embedding(self, inputs);
    if (layer > model->num_hidden_layers) return tn_run_encoder_head(self, x);
    return tn_run_encoder_block(self, &model->blocks[layer - 1], inputs, x);
}

#endif
