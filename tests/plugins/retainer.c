// A model of four layers that retains a tensor in one of them, and uses it later.
#include <tenter/model.h>

enum { LAYERS = 4 };

typedef struct retainer {
    const char *use;
    tn_tensor *weights[LAYERS], *kept, *earlier;
} retainer;

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    (void)data;
    retainer *state = self->state;
    for (int i = 0; i < LAYERS; i++) {
        const tn_parameter_spec spec = {sizeof spec, {8, 8}, .deviation = 0.5};
        builder->layer(self, "layer%d", i);
        state->weights[i] = builder->parameter(self, &spec, "layer%d.weight", i);
    }
    return TN_OK;
}

static int is(const tn_instance *self, const char *use) {
    return strcmp(((const retainer *)self->state)->use, use) == 0;
}

static void hold(tn_instance *self, tn_tensor **place, tn_tensor *tensor) {
    tn_tensor *old = *place;
    *place = tensor ? self->host->retain(self, tensor) : NULL;
    self->host->release(self, old);
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    retainer *state = self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (layer == 1 && is(self, "skip") && !self->run->recomputing) hold(self, &state->kept, x);
    if (x)
        x = ops->linear(self, x, state->weights[layer], NULL, TN_OUT_IN);
    else
        x = ops->embedding(self, state->weights[0], self->host->require(self, inputs, "input_ids"), TN_NO_ROW);
    if (layer == 1 && !is(self, "skip") && !self->run->recomputing)
        hold(self, &state->kept, ops->scale(self, ops->sum(self, ops->power(self, x, 2)), 0.01));
    return layer == 2 && (is(self, "layer") || is(self, "skip")) ? ops->multiply(self, x, state->kept) : x;
}

static tn_status after_criterion(tn_instance *self, tn_loss *loss) {
    retainer *state = self->state;
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *term = is(self, "loss") ? state->kept : is(self, "next-time") ? state->earlier : NULL;
    if (term) loss->sum = ops->add(self, loss->sum, term);
    hold(self, &state->earlier, state->kept);
    return is(self, "metric") ? ops->add_metric(self, "term", TN_MEAN, ops->scale(self, state->kept, 2), 1) : TN_OK;
}

static void destroy(tn_instance *self) {
    retainer *state = self->state;
    hold(self, &state->kept, NULL);
    hold(self, &state->earlier, NULL);
}

static const tn_option options[] = {
    TN_TEXT(retainer, use, "loss", "loss|layer|skip|metric|next-time", "of the tensor")};
static const tn_model_table model = {.table = TN_MODEL_TABLE, .build = build, .forward = forward};
static const tn_step_table step = {.table = TN_STEP_TABLE, .after_criterion = after_criterion};
static const tn_table *const tables[] = {&model.table, &step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "retainer",
    .state_size = sizeof(retainer),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .destroy = destroy,
};
