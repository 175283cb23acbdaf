// A small convolutional classifier: a 3x3 convolution, batch norm, ReLU, 2x2 max pooling, and a head on the mean over
// the image. Batch norm's averages are buffers, and its statistics are those of one micro-batch.
#include <tenter/model.h>
#include <tenter/optimizer.h>

typedef struct convnet {
    int64_t hidden_size;
    tn_tensor *filters, *mean, *variance;
    tn_weight_and_bias norm, head;
} convnet;

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    convnet *it = self->state;
    const int64_t width = it->hidden_size;
    if (!data->channels) return self->host->fail(self, TN_BAD_INPUT, "it needs images");
    builder->layer(self, "stem");
    const tn_parameter_spec filters = {
        sizeof filters, {width, 3, 3, data->channels}, .deviation = sqrt(2.0 / 9 / (double)data->channels)};
    const tn_parameter_spec zeros = {sizeof zeros, {width}, .flags = TN_BUFFER},
                            ones = {sizeof ones, {width}, 1, .flags = TN_BUFFER};
    it->filters = builder->parameter(self, &filters, "stem.conv.weight");
    it->norm = tn_declare_layer_norm(self, builder, "stem", "norm", width);
    it->mean = builder->parameter(self, &zeros, "stem.norm.running_mean");
    it->variance = builder->parameter(self, &ones, "stem.norm.running_var");
    builder->layer(self, "head");
    const tn_parameter_spec head = {sizeof head, {builder->labels(self), width}, .deviation = 0.02, .flags = TN_HEAD};
    it->head = tn_declare_linear(self, builder, "head", "linear", &head, TN_OUT_IN, 1);
    return TN_OK;
}

// Of x [N,C].
static tn_tensor *batch_norm(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    const convnet *it = self->state;
    tn_tensor *mean = self->run->training ? ops->mean_along(self, x, 0) : it->mean,
              *centered = ops->subtract(self, x, mean);
    tn_tensor *variance = self->run->training ? ops->mean_along(self, ops->power(self, centered, 2), 0) : it->variance;
    if (x && self->run->training && !self->run->recomputing) {
        const double rows = (double)x->shape[0];
        tn_get_parameters(self)->move_toward(self, it->mean, mean, 0.1);
        tn_get_parameters(self)->move_toward(self, it->variance, ops->scale(self, variance, rows / (rows - 1)), 0.1);
    }
    x = ops->divide(self, centered, ops->sqrt(self, ops->add_number(self, variance, 1e-5)));
    return ops->add(self, ops->multiply(self, x, it->norm.weight), it->norm.bias);
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    const convnet *it = self->state;
    if (layer == 1) return ops->linear(self, x, it->head.weight, it->head.bias, TN_OUT_IN);
    if (!(x = self->host->require(self, inputs, "pixel_values"))) return NULL;
    const int64_t images = x->shape[0], channels = x->shape[1], height = x->shape[2], width = x->shape[3];
    x = ops->unfold(self, ops->permute(self, x, (int32_t[]){0, 2, 3, 1}), 3, 1, 1);
    x = ops->linear(self, ops->reshape(self, x, 2, (int64_t[]){images * height * width, 9 * channels}), it->filters,
                    NULL, TN_OUT_IN);
    x = ops->reshape(self, ops->activation(self, batch_norm(self, x), TN_RELU), 4,
                     (int64_t[]){images, height, width, it->hidden_size});
    x = ops->max_along(self, ops->unfold(self, x, 2, 2, 0), 3);
    x = ops->mean_along(self, ops->reshape(self, x, 3, (int64_t[]){images, height / 2 * (width / 2), it->hidden_size}),
                        1);
    return ops->reshape(self, x, 2, (int64_t[]){images, it->hidden_size});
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
