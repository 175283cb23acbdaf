// ResNet, as transformers' ResNetForImageClassification. Its layers are the stem, the residual blocks and the head.
// Between them, images have their channels last.
#include <inttypes.h>
#include <stdio.h>
#include <tenter/model.h>

// A convolution with its batch norm.
typedef struct unit {
    tn_tensor *weight;
    tn_windows windows;
    tn_batch_norm norm;
} unit;

typedef struct block {
    unit shortcut; // with no weight where the input is added as it is
    unit units[3];
    int count;
} block;

typedef struct resnet {
    int64_t num_channels, embedding_size;
    tn_list hidden_sizes, depths;
    const char *layer_type, *hidden_act, *problem_type;
    int64_t downsample_in_first_stage, downsample_in_bottleneck;

    unit stem;
    block *blocks;
    int64_t block_count;
    tn_weight_and_bias classifier;
} resnet;

enum { REDUCTION = 4 }; // of the channels, inside a bottleneck

static int is_bottleneck(const resnet *model) { return strcmp(model->layer_type, "bottleneck") == 0; }

static tn_status create(tn_instance *self) {
    resnet *model = self->state;
    if (!model->depths.count || model->depths.count != model->hidden_sizes.count)
        return self->host->fail(self, TN_BAD_INPUT, "depths and hidden_sizes must each have a number for each stage");
    for (int64_t i = 0; i < model->depths.count; i++) {
        if (is_bottleneck(model) && model->hidden_sizes.numbers[i] < REDUCTION)
            return self->host->fail(self, TN_BAD_INPUT, "a bottleneck needs hidden_sizes of %d or more", REDUCTION);
        model->block_count += (int64_t)model->depths.numbers[i];
    }
    return TN_OK;
}

static unit declare_unit(tn_instance *self, const tn_model_builder *builder, const char *layer, const char *part,
                         int64_t in, int64_t out, int64_t side, int64_t stride) {
    const tn_parameter_spec kaiming = {
        sizeof kaiming, {out, in, side, side}, .deviation = sqrt(2 / (double)(out * side * side))};
    char name[128];
    snprintf(name, sizeof name, "%s.%s", layer, part);
    unit it = {.windows = {sizeof it.windows, {stride, stride}, {side / 2, side / 2}}};
    it.weight = builder->parameter(self, &kaiming, "%s.convolution.weight", name);
    it.norm = tn_declare_batch_norm(self, builder, name, "normalization", out);
    return it;
}

static block declare_block(tn_instance *self, const tn_model_builder *builder, const char *name, int64_t in,
                           int64_t out, int64_t stride) {
    const resnet *model = self->state;
    const int64_t inner = out / REDUCTION, early_stride = model->downsample_in_bottleneck ? stride : 1;
    block it = {.count = is_bottleneck(model) ? 3 : 2};
    builder->layer(self, "%s", name);
    if (in != out || stride != 1) it.shortcut = declare_unit(self, builder, name, "shortcut", in, out, 1, stride);
    if (is_bottleneck(model)) {
        it.units[0] = declare_unit(self, builder, name, "layer.0", in, inner, 1, early_stride);
        it.units[1] = declare_unit(self, builder, name, "layer.1", inner, inner, 3, stride / early_stride);
        it.units[2] = declare_unit(self, builder, name, "layer.2", inner, out, 1, 1);
    } else {
        it.units[0] = declare_unit(self, builder, name, "layer.0", in, out, 3, stride);
        it.units[1] = declare_unit(self, builder, name, "layer.1", out, out, 3, 1);
    }
    return it;
}

static void declare_head(tn_instance *self, const tn_model_builder *builder, int64_t width, int64_t labels) {
    resnet *model = self->state;
    const double deviation = 1 / sqrt(3 * (double)width);
    const tn_parameter_spec weight = {sizeof weight, {labels, width}, 0, deviation, .flags = TN_HEAD | TN_UNIFORM},
                            bias = {sizeof bias, {labels}, 0, deviation, .flags = weight.flags | TN_NO_DECAY};
    builder->layer(self, "head");
    model->classifier.weight = builder->parameter(self, &weight, "classifier.1.weight");
    model->classifier.bias = builder->parameter(self, &bias, "classifier.1.bias");
}

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    resnet *model = self->state;
    const int64_t labels = builder->labels(self);
    block *next = model->blocks = self->host->allocate(self, model->block_count, sizeof *model->blocks);
    if (!labels || !next) return TN_FAILED;
    if (!model->num_channels) model->num_channels = !builder->pretrained && data->channels ? data->channels : 3;
    int64_t width = model->embedding_size;
    builder->layer(self, "embedding");
    model->stem = declare_unit(self, builder, "resnet.embedder", "embedder", model->num_channels, width, 7, 2);
    for (int64_t stage = 0; stage < model->depths.count; stage++)
        for (int64_t i = 0; i < (int64_t)model->depths.numbers[stage]; i++) {
            const int64_t out = (int64_t)model->hidden_sizes.numbers[stage];
            const int downsamples = i == 0 && (stage > 0 || model->downsample_in_first_stage);
            char name[80];
            snprintf(name, sizeof name, "resnet.encoder.stages.%" PRId64 ".layers.%" PRId64, stage, i);
            *next++ = declare_block(self, builder, name, width, out, downsamples ? 2 : 1);
            width = out;
        }
    declare_head(self, builder, width, labels);
    return TN_OK;
}

static tn_tensor *run_unit(tn_instance *self, const unit *it, tn_tensor *x, tn_tensor *residual, int32_t function) {
    const tn_ops *ops = tn_get_ops(self);
    return ops->batch_norm(self, ops->convolution(self, x, it->weight, NULL, &it->windows), &it->norm, residual,
                           function);
}

static tn_tensor *embed(tn_instance *self, tn_batch *inputs) {
    const resnet *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *x = self->host->require(self, inputs, "pixel_values");
    if (x && (x->rank != 4 || x->shape[1] != model->num_channels))
        self->host->fail(self, TN_BAD_INPUT, "num_channels calls for pixel_values of %" PRId64 " x height x width",
                         model->num_channels);
    x = ops->permute(self, x, (int32_t[]){0, 2, 3, 1});
    x = run_unit(self, &model->stem, x, NULL, tn_activation_named(model->hidden_act));
    return ops->max_pool(self, x, 3, &(tn_windows){sizeof(tn_windows), {2, 2}, {1, 1}});
}

// Inside a block, transformers has ReLU whatever hidden_act says.
static tn_tensor *run_block(tn_instance *self, const block *it, tn_tensor *x) {
    const resnet *model = self->state;
    tn_tensor *residual = it->shortcut.weight ? run_unit(self, &it->shortcut, x, NULL, 0) : x;
    for (int i = 0; i < it->count - 1; i++) x = run_unit(self, &it->units[i], x, NULL, TN_RELU);
    return run_unit(self, &it->units[it->count - 1], x, residual, tn_activation_named(model->hidden_act));
}

static tn_tensor *classify(tn_instance *self, tn_tensor *x) {
    const resnet *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const int64_t pixels[] = {x->shape[0], x->shape[1] * x->shape[2], x->shape[3]}, means[] = {pixels[0], pixels[2]};
    x = ops->reshape(self, ops->mean_along(self, ops->reshape(self, x, 3, pixels), 1), 2, means);
    return ops->linear(self, x, model->classifier.weight, model->classifier.bias, TN_OUT_IN);
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const resnet *model = self->state;
    if (layer == 0) return embed(self, inputs);
    return layer <= model->block_count ? run_block(self, &model->blocks[layer - 1], x) : classify(self, x);
}

static const tn_option options[] = {
    TN_INTEGER(resnet, num_channels, "", 1, 1e6, "by default the data's"),
    TN_INTEGER(resnet, embedding_size, "64", 1, 1e6, "the stem's channels"),
    TN_INTEGERS(resnet, hidden_sizes, "[256, 512, 1024, 2048]", 1, 1e6, "each stage's channels"),
    TN_INTEGERS(resnet, depths, "[3, 4, 6, 3]", 1, 1e4, "each stage's blocks"),
    TN_TEXT(resnet, layer_type, "bottleneck", "basic|bottleneck", "a block has two convolutions, or three"),
    TN_TEXT(resnet, hidden_act, "relu", TN_ACTIVATION_NAMES, "after the stem and after each block"),
    TN_FLAG(resnet, downsample_in_first_stage, "false", "the first stage halves the image too"),
    TN_FLAG(resnet, downsample_in_bottleneck, "false", "a bottleneck strides in its first convolution, not its second"),
    TN_TEXT(resnet, problem_type, "", "single_label_classification", "no other is implemented"),
};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE,
    .build = build,
    .forward = forward,
    .passive_keys = "out_features:texts|out_indices:integers|stage_names:texts",
    .optional_prefix = "resnet.",
    .tasks = "image-classification=ResNetForImageClassification",
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "resnet",
    .version = "1.0",
    .summary = "the ResNet image classifier",
    .flags = TN_COUPLES_ROWS,
    .state_size = sizeof(resnet),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
