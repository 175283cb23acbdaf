// The Vision Transformer, as transformers' ViTForImageClassification. Its layers are the embedding, the blocks, and the
// head with the last norm.
#include <inttypes.h>
#include <stdio.h>
#include <tenter/model.h>

typedef struct block {
    tn_weight_and_bias norm_before, query, key, value, attention_out, norm_after, up, down;
} block;

typedef struct vit {
    int64_t hidden_size, num_hidden_layers, num_attention_heads, intermediate_size;
    const char *hidden_act, *problem_type;
    double hidden_dropout_prob, attention_probs_dropout_prob, initializer_range, layer_norm_eps;
    int64_t image_size, patch_size, num_channels, qkv_bias;
    tn_list pruned_heads;

    int64_t labels;
    tn_tensor *class_token, *positions;
    tn_weight_and_bias patches, norm, classifier;
    block *blocks;
} vit;

static tn_status create(tn_instance *self) {
    const vit *model = self->state;
    if (model->pruned_heads.count) return self->host->fail(self, TN_BAD_INPUT, "pruned_heads is not implemented");
    if (model->hidden_size % model->num_attention_heads == 0) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT,
                            "hidden_size (%" PRId64 ") is not a multiple of num_attention_heads (%" PRId64 ")",
                            model->hidden_size, model->num_attention_heads);
}

// What the config leaves open comes from the data, or for a pretrained model from transformers' defaults.
static tn_status size_model(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    vit *model = self->state;
    const int from_data = !builder->pretrained;
    if (!model->image_size) model->image_size = from_data && data->height ? data->height : 224;
    if (!model->num_channels) model->num_channels = from_data && data->channels ? data->channels : 3;
    if (!(model->labels = builder->labels(self))) return TN_BAD_INPUT;
    if (model->patch_size > model->image_size)
        return self->host->fail(self, TN_BAD_INPUT, "patch_size is larger than image_size (%" PRId64 ")",
                                model->image_size);
    return TN_OK;
}

static tn_weight_and_bias declare_linear(tn_instance *self, const tn_model_builder *builder, const char *layer,
                                         const char *name, int64_t in, int64_t out, int64_t biased, tn_cut cut) {
    const vit *model = self->state;
    const tn_parameter_spec spec = {sizeof spec, {out, in}, .deviation = model->initializer_range, .cut = cut};
    return tn_declare_linear(self, builder, layer, name, &spec, TN_OUT_IN, biased);
}

static void declare_embedding(tn_instance *self, const tn_model_builder *builder) {
    vit *model = self->state;
    const int64_t width = model->hidden_size, patch = model->patch_size, across = model->image_size / patch;
    const double deviation = model->initializer_range;
    const tn_parameter_spec token = {sizeof token, {1, 1, width}, .deviation = deviation};
    const tn_parameter_spec positions = {sizeof positions, {1, across * across + 1, width}, .deviation = deviation};
    const tn_parameter_spec projection = {
        sizeof projection, {width, model->num_channels, patch, patch}, .deviation = deviation};
    builder->layer(self, "embedding");
    model->class_token = builder->parameter(self, &token, "vit.embeddings.cls_token");
    model->positions = builder->parameter(self, &positions, "vit.embeddings.position_embeddings");
    model->patches.weight = builder->parameter(self, &projection, "vit.embeddings.patch_embeddings.projection.weight");
    model->patches.bias =
        tn_declare_vector(self, builder, "vit.embeddings", "patch_embeddings.projection", "bias", width, 0);
}

static void declare_block(tn_instance *self, const tn_model_builder *builder, int64_t index) {
    const vit *model = self->state;
    const int64_t width = model->hidden_size, inner = model->intermediate_size;
    const tn_cut to_heads = {0, model->num_attention_heads, 1}, from_heads = {1, model->num_attention_heads, 1};
    char name[64];
    snprintf(name, sizeof name, "vit.encoder.layer.%" PRId64, index);
    builder->layer(self, "%s", name);
    block *b = &model->blocks[index];
    b->norm_before = tn_declare_layer_norm(self, builder, name, "layernorm_before", width);
    b->query =
        declare_linear(self, builder, name, "attention.attention.query", width, width, model->qkv_bias, to_heads);
    b->key = declare_linear(self, builder, name, "attention.attention.key", width, width, model->qkv_bias, to_heads);
    b->value =
        declare_linear(self, builder, name, "attention.attention.value", width, width, model->qkv_bias, to_heads);
    b->attention_out = declare_linear(self, builder, name, "attention.output.dense", width, width, 1, from_heads);
    b->norm_after = tn_declare_layer_norm(self, builder, name, "layernorm_after", width);
    b->up = declare_linear(self, builder, name, "intermediate.dense", width, inner, 1, (tn_cut){0, inner, 1});
    b->down = declare_linear(self, builder, name, "output.dense", inner, width, 1, (tn_cut){1, inner, 1});
}

static void declare_head(tn_instance *self, const tn_model_builder *builder) {
    vit *model = self->state;
    const tn_parameter_spec weight = {
        sizeof weight, {model->labels, model->hidden_size}, .deviation = model->initializer_range, .flags = TN_HEAD};
    const tn_parameter_spec bias = {sizeof bias, {model->labels}, .flags = TN_HEAD | TN_NO_DECAY};
    builder->layer(self, "head");
    model->norm = tn_declare_layer_norm(self, builder, "vit", "layernorm", model->hidden_size);
    model->classifier.weight = builder->parameter(self, &weight, "classifier.weight");
    model->classifier.bias = builder->parameter(self, &bias, "classifier.bias");
}

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    vit *model = self->state;
    model->blocks = self->host->allocate(self, model->num_hidden_layers, sizeof *model->blocks);
    if (!model->blocks || size_model(self, builder, data) != TN_OK) return TN_FAILED;
    declare_embedding(self, builder);
    for (int64_t i = 0; i < model->num_hidden_layers; i++) declare_block(self, builder, i);
    declare_head(self, builder);
    return TN_OK;
}

static tn_tensor *normalize(tn_instance *self, tn_tensor *x, tn_weight_and_bias norm) {
    const vit *model = self->state;
    return tn_get_ops(self)->layer_norm(self, x, norm.weight, norm.bias, model->layer_norm_eps);
}

static tn_tensor *embed(tn_instance *self, tn_batch *inputs) {
    const vit *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *images = self->host->require(self, inputs, "pixel_values");
    const int64_t side = model->image_size, *shape = images ? images->shape : NULL;
    if (images && (images->rank != 4 || shape[1] != model->num_channels || shape[2] != side || shape[3] != side))
        self->host->fail(self, TN_BAD_INPUT,
                         "num_channels and image_size call for images of %" PRId64 " x %" PRId64 " x %" PRId64
                         ", not %" PRId64 " x %" PRId64 " x %" PRId64,
                         model->num_channels, side, side, shape[1], shape[2], shape[3]);
    tn_tensor *x = tn_project(self, ops->patches(self, images, model->patch_size), model->patches);
    x = ops->add(self, ops->concat(self, model->class_token, x, 1), model->positions);
    return ops->dropout(self, x, model->hidden_dropout_prob);
}

static tn_tensor *run_block(tn_instance *self, const block *b, tn_tensor *x) {
    const vit *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const tn_attention how = {
        .size = sizeof how, .heads = model->num_attention_heads, .dropout = model->attention_probs_dropout_prob};
    tn_tensor *h = normalize(self, x, b->norm_before);
    tn_tensor *q = tn_project(self, h, b->query), *k = tn_project(self, h, b->key), *v = tn_project(self, h, b->value);
    h = ops->attention(self, q, k, v, &how);
    x = ops->add(self, x, ops->dropout(self, tn_project(self, h, b->attention_out), model->hidden_dropout_prob));
    h = ops->activation(self, tn_project(self, normalize(self, x, b->norm_after), b->up),
                        tn_activation_named(model->hidden_act));
    return ops->add(self, x, ops->dropout(self, tn_project(self, h, b->down), model->hidden_dropout_prob));
}

// Only the class token is classified, and the norm treats tokens one by one, so it need not see the others.
static tn_tensor *classify(tn_instance *self, tn_tensor *x) {
    const vit *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const int64_t shape[] = {x->shape[0], model->hidden_size};
    return tn_project(self, normalize(self, ops->reshape(self, ops->slice(self, x, 1, 0, 1), 2, shape), model->norm),
                      model->classifier);
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const vit *model = self->state;
    if (layer == 0) return embed(self, inputs);
    return layer <= model->num_hidden_layers ? run_block(self, &model->blocks[layer - 1], x) : classify(self, x);
}

static const tn_option options[] = {
    TN_INTEGER(vit, hidden_size, "768", 1, 1e6, "the width"),
    TN_INTEGER(vit, num_hidden_layers, "12", 1, 1e4, "blocks"),
    TN_INTEGER(vit, num_attention_heads, "12", 1, 1e6, "attention heads"),
    TN_INTEGER(vit, intermediate_size, "3072", 1, 1e7, "the MLP's width"),
    TN_TEXT(vit, hidden_act, "gelu", TN_ACTIVATION_NAMES, "of the MLP"),
    TN_NUMBER(vit, hidden_dropout_prob, "0", 0, 1,
              "dropout on the embedding and on what is added to the residual stream"),
    TN_NUMBER(vit, attention_probs_dropout_prob, "0", 0, 1, "dropout on attention's probabilities"),
    TN_NUMBER(vit, initializer_range, "0.02", 0, INFINITY, "the deviation of new weights"),
    TN_NUMBER(vit, layer_norm_eps, "1e-12", 0, INFINITY, "added to the variance"),
    TN_INTEGER(vit, image_size, "", 1, 1e6, "the side of the square images; by default the data's"),
    TN_INTEGER(vit, patch_size, "16", 1, 1e6, "the side of a patch"),
    TN_INTEGER(vit, num_channels, "", 1, 1e6, "by default the data's"),
    TN_FLAG(vit, qkv_bias, "true", "queries, keys and values have biases"),
    TN_TEXT(vit, problem_type, "", "single_label_classification", "no other is implemented"),
    TN_PAIRS(vit, pruned_heads, "", NULL, "not implemented"),
};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE,
    .build = build,
    .forward = forward,
    .passive_keys = "encoder_stride:integer|pooler_output_size:integer|pooler_act:text|is_causal:flag=false",
    .ignored_tensors = "*pooler.*",
    .renamed_modules = "encoder.layer.=layers.|attention.query=q_proj|attention.key=k_proj|attention.value=v_proj|"
                       "attention.output.dense=attention.o_proj|intermediate.dense=mlp.fc1|output.dense=mlp.fc2",
    .optional_prefix = "vit.",
    .tasks = "image-classification=ViTForImageClassification",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "vit",
    .version = "1.0",
    .summary = "the Vision Transformer image classifier",
    .state_size = sizeof(vit),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
