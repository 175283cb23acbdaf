// A small convolutional classifier: a 3x3 convolution, batch norm, ReLU, 2x2 max pooling, and a head on the mean over
// the image. Batch norm's statistics are those of one micro-batch, so it couples rows.
#include <tenter/model.h>

typedef struct convnet {
    int64_t hidden_size;
    tn_weight_and_bias conv, head;
    tn_batch_norm norm;
} convnet;

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    convnet *it = self->state;
    const int64_t width = it->hidden_size;
    if (!data->channels) return self->host->fail(self, TN_BAD_INPUT, "it needs images");
    builder->layer(self, "stem");
    const tn_parameter_spec filters = {
        sizeof filters, {width, data->channels, 3, 3}, .deviation = sqrt(2.0 / 9 / (double)data->channels)};
    it->conv = tn_declare_linear(self, builder, "stem", "conv", &filters, TN_OUT_IN, 1);
    it->norm = tn_declare_batch_norm(self, builder, "stem", "norm", width);
    builder->layer(self, "head");
    const tn_parameter_spec head = {sizeof head, {builder->labels(self), width}, .deviation = 0.02, .flags = TN_HEAD};
    it->head = tn_declare_linear(self, builder, "head", "linear", &head, TN_OUT_IN, 1);
    return TN_OK;
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    static const tn_windows every_pixel = {sizeof every_pixel, .stride = {1, 1}, .padding = {1, 1}},
                            side_by_side = {sizeof side_by_side, .stride = {2, 2}};
    const tn_ops *ops = tn_get_ops(self);
    const convnet *it = self->state;
    if (layer == 0) {
        x = ops->permute(self, self->host->require(self, inputs, "pixel_values"), (int32_t[]){0, 2, 3, 1});
        x = ops->convolution(self, x, it->conv.weight, it->conv.bias, &every_pixel);
        return ops->max_pool(self, ops->batch_norm(self, x, &it->norm, NULL, TN_RELU), 2, &side_by_side);
    }
    const int64_t means[] = {x->shape[0], it->hidden_size};
    x = ops->reshape(self, ops->mean_along(self, ops->mean_along(self, x, 1), 2), 2, means);
    return ops->linear(self, x, it->head.weight, it->head.bias, TN_OUT_IN);
}

static const tn_option options[] = {
    TN_INTEGER(convnet, hidden_size, "32", 1, 1e5, "how many filters"),
};
static const tn_model_table model = {.table = TN_MODEL_TABLE,
                                     .build = build,
                                     .forward = forward,
                                     .passive_keys = "num_labels:integer|id2label:names|label2id:ids"};
static const tn_table *const tables[] = {&model.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "convnet",
    .version = "1.0",
    .summary = "a convolutional image classifier with batch norm",
    .flags = TN_COUPLES_ROWS,
    .state_size = sizeof(convnet),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
