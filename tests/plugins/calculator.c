// Adds a formula of the logits x [B,T,V] to the loss, so that each op and its derivative can be compared with
// PyTorch's.
#include <tenter/model.h>

typedef struct calculator {
    const char *formula, *teacher;
    tn_frozen_model *model;
} calculator;

static tn_tensor *elementwise(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *positive = ops->add_number(self, ops->abs(self, x), 0.5),
              *waves = ops->subtract(self, ops->sin(self, x), ops->cos(self, x));
    tn_tensor *terms[] = {ops->log(self, positive),
                          ops->sqrt(self, positive),
                          ops->tanh(self, x),
                          ops->sigmoid(self, x),
                          ops->softplus(self, x),
                          ops->clamp(self, x, -0.2, 0.3),
                          ops->maximum(self, x, waves),
                          ops->minimum(self, x, positive),
                          ops->divide(self, waves, positive),
                          ops->multiply(self, ops->sign(self, x), ops->round(self, ops->exp(self, x))),
                          ops->multiply(self, x, ops->greater(self, x, waves))};
    tn_tensor *total = ops->full(self, 0, NULL, 1);
    for (size_t i = 0; i < sizeof terms / sizeof(tn_tensor *); i++)
        total = ops->add(self, total, ops->scale(self, terms[i], 1 / (double)(i + 1)));
    return total;
}

static tn_tensor *axes(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *outer = ops->multiply(self, ops->mean_along(self, x, 1), ops->max_along(self, x, -1));
    return ops->add(self, ops->matmul(self, outer, x, TN_TRANSPOSE_B), ops->sum_along(self, x, 2));
}

// Each token goes to its two best of the V experts, as in a mixture.
static tn_tensor *routing(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *places, *best = ops->top_k(self, x, 2, &places), *gates = ops->take(self, ops->softmax(self, x), places);
    if (!gates) return NULL;
    tn_tensor *sent = ops->reshape(self, ops->multiply(self, best, gates), 2, (int64_t[]){gates->count, 1});
    tn_tensor *ids = self->host->new_tensor(self, TN_I32, 1, &gates->count);
    const int32_t *chosen = self->host->read(self, places, TN_I32);
    int32_t *experts = self->host->edit(self, ids, TN_I32);
    if (chosen && experts) memcpy(experts, chosen, (size_t)ids->count * sizeof *experts);
    return ops->scatter_add(self, sent, ids, x->shape[2]);
}

static tn_tensor *attention(tn_instance *self, tn_tensor *x, const tn_batch *batch) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *ids = ops->cast(self, self->host->require(self, batch, "input_ids"), TN_F32),
              *q = ops->slice(self, x, 2, 0, 8);
    tn_tensor *bias = ops->reshape(self, ops->scale(self, ids, 0.05), 3, (int64_t[]){x->shape[0], 1, x->shape[1]});
    const tn_attention how = {sizeof how, 2, .soft_cap = 0.25, .key_bias = bias,
                              .key_mask = self->host->require(self, batch, "attention_mask")};
    return ops->attention(self, q, ops->slice(self, x, 2, 8, 8), q, &how);
}

// Each sample is an image of one channel. The filters are 2 x 3, and come from the first sample.
static tn_tensor *windows(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    const tn_windows uneven = {sizeof uneven, {1, 2}, {2, 1}}, pooled = {sizeof pooled, {2, 1}, {0, 1}};
    tn_tensor *row = ops->slice(self, ops->slice(self, x, 0, 0, 1), 1, 0, 1);
    tn_tensor *filters = ops->reshape(self, ops->slice(self, row, 2, 0, 12), 4, (int64_t[]){2, 1, 2, 3});
    x = ops->reshape(self, x, 4, (int64_t[]){x->shape[0], x->shape[1], x->shape[2], 1});
    return ops->max_pool(self, ops->convolution(self, x, filters, ops->slice(self, row, 2, 12, 2), &uneven), 2,
                         &pooled);
}

static tn_status add_formula(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    calculator *it = self->state;
    tn_tensor *x = loss->outputs, *y = NULL;
    if (strcmp(it->formula, "elementwise") == 0) y = elementwise(self, x);
    if (strcmp(it->formula, "axes") == 0) y = axes(self, x);
    if (strcmp(it->formula, "routing") == 0) y = routing(self, x);
    if (strcmp(it->formula, "attention") == 0) y = attention(self, x, loss->labels);
    if (strcmp(it->formula, "windows") == 0) y = windows(self, x);
    if (strcmp(it->formula, "mean") == 0) y = ops->mean_along(self, x, 0); // which couples rows, and does not say so
    if (strcmp(it->formula, "teacher") == 0) {
        if (!it->model) it->model = tn_get_models(self)->open(self, it->teacher); // as late as can be
        y = ops->subtract(self, x, tn_get_models(self)->predict(self, it->model, loss->labels));
    }
    if (y) loss->sum = ops->add(self, loss->sum, ops->scale(self, ops->sum(self, ops->power(self, y, 2)), 0.01));
    return TN_OK;
}

static tn_status compute(tn_instance *self, tn_loss *loss) {
    loss->sum = tn_get_ops(self)->cross_entropy(self, loss->outputs, self->host->require(self, loss->labels, "labels"),
                                                NULL, 0, &loss->weight);
    return add_formula(self, loss);
}

static const tn_option options[] = {
    TN_TEXT(calculator, formula, NULL, "elementwise|axes|routing|attention|windows|mean|teacher",
            "what is squared and added"),
    TN_PATH(calculator, teacher, "", "a model folder"),
};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_table *const tables[] = {&criterion.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "calculator",
    .version = "1.0",
    .summary = "cross-entropy plus a formula of the logits",
    .state_size = sizeof(calculator),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
