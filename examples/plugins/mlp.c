// A multilayer perceptron for square images. Its sharded axes are all that tensor parallelism needs, and its layers
// all that a pipeline does.
#include <stdio.h>
#include <tenter/model.h>

typedef struct mlp {
    int64_t hidden_size, num_hidden_layers, image_size, num_channels;
    double dropout;

    tn_weight_and_bias *layers; // the hidden ones, and then the classifier
} mlp;

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    mlp *model = self->state;
    if (!model->image_size) model->image_size = data->height;
    if (!model->num_channels) model->num_channels = data->channels;
    if (!model->image_size || !model->num_channels) return self->host->fail(self, TN_BAD_INPUT, "it takes images");
    const int64_t labels = builder->labels(self), hidden = model->num_hidden_layers;
    if (!labels || !(model->layers = self->host->allocate(self, hidden + 1, sizeof *model->layers))) return TN_FAILED;
    for (int64_t i = 0, in = model->num_channels * model->image_size * model->image_size; i <= hidden;
         i++, in = model->hidden_size) {
        const int64_t out = i < hidden ? model->hidden_size : labels;
        // Column and row products take turns, so that a pair of them needs one exchange.
        const tn_cut cut = {i % 2, i < hidden ? model->hidden_size : 0, 1};
        const tn_parameter_spec spec = {sizeof spec, {out, in}, .deviation = 1 / sqrt((double)in), .cut = cut};
        char name[32];
        snprintf(name, sizeof name, "layers.%d", (int)i);
        builder->layer(self, "%s", name);
        model->layers[i] = tn_declare_linear(self, builder, name, "linear", &spec, TN_OUT_IN, 1);
    }
    return TN_OK;
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const mlp *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (layer == 0) {
        const int64_t flat[] = {self->host->samples(self, inputs), model->layers[0].weight->shape[1]};
        x = ops->reshape(self, self->host->require(self, inputs, "pixel_values"), 2, flat);
    }
    x = ops->linear(self, x, model->layers[layer].weight, model->layers[layer].bias, TN_OUT_IN);
    return layer < model->num_hidden_layers ? ops->dropout(self, ops->activation(self, x, TN_RELU), model->dropout) : x;
}

static const tn_option options[] = {
    TN_INTEGER(mlp, hidden_size, "256", 1, 1e6, "the width"),
    TN_INTEGER(mlp, num_hidden_layers, "2", 0, 1e3, "before the classifier"),
    TN_INTEGER(mlp, image_size, "", 1, 1e4, "by default the data's"),
    TN_INTEGER(mlp, num_channels, "", 1, 1e4, "by default the data's"),
    TN_NUMBER(mlp, dropout, "0", 0, 1, "after each hidden layer"),
};
static const tn_model_table model_table = {
    .table = TN_MODEL_TABLE, .build = build, .forward = forward, .passive_keys = "num_labels|id2label|label2id"};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "mlp",
    .version = "1.0",
    .summary = "a multilayer perceptron for images",
    .state_size = sizeof(mlp),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
