// An adapter for any model. As in (IA)^3, the model's weights stay fixed, and each product's outputs get a scale that
// learns. The run writes output_dir/adapter, and `tenter export` merges that into the model:
//   tenter train RUN.yaml --plugin-dir build --hook @NAME@
#include <tenter/extend.h>

// Each use of the plugin in a run gets one, zeroed and with the options filled in.
typedef struct state {
    const char *path, *ending;
    tn_tensor **scales; // by submodule; NULL for one that is left alone
} state;

// Runs once. The host stores, trains, saves and loads the new parameters, in every parallel layout.
static tn_status declare(tn_instance *self, const tn_extender *extender) {
    state *own = self->state;
    if (!(own->scales = self->host->allocate(self, extender->count, sizeof(tn_tensor *)))) return TN_FAILED;
    for (int64_t i = 0; i < extender->count; i++) {
        const tn_submodule *to = extender->submodules[i];
        if (to->kind != TN_LINEAR || (own->ending && !tn_name_ends_with(to->name, own->ending))) continue;
        const tn_parameter_spec ones = {sizeof ones, {to->outputs}, .mean = 1, .flags = TN_NO_DECAY};
        own->scales[i] = extender->parameter(self, to, &ones, "%s.scale", to->name);
    }
    return TN_OK;
}

// Runs in place of each of the model's products and convolutions. `proceed` runs the product itself.
static tn_status around(tn_instance *self, const tn_wrapped *call, tn_tensor **y) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *scale = ((state *)self->state)->scales[call->submodule->index];
    *y = call->proceed(self, call->x, call->weight, scale ? NULL : call->bias);
    if (scale) *y = ops->multiply(self, *y, scale);
    if (scale && call->bias) *y = ops->add(self, *y, call->bias);
    return TN_OK;
}

// For an export. `multiply` repeats the scale along the last axis, so that must be the outputs'.
static tn_status merge(tn_instance *self, const tn_submodule *to, tn_tensor **weight) {
    const tn_ops *ops = tn_get_ops(self);
    const int32_t swapped[] = {1, 0};
    if (to->layout == TN_OUT_IN)
        *weight = ops->permute(self, ops->reshape(self, *weight, 2, (int64_t[]){to->outputs, to->inputs}), swapped);
    *weight = ops->multiply(self, *weight, ((state *)self->state)->scales[to->index]);
    if (to->layout == TN_OUT_IN) *weight = ops->permute(self, *weight, swapped);
    return TN_OK;
}

// They are saved in adapter_config.json, and read from there when a run starts from the adapter.
static const tn_option options[] = {
    TN_PATH(state, path, "", "an adapter's folder to go on from"),
    TN_TEXT(state, ending, "", NULL, "adapt only the products whose names end so"),
};

static const tn_extend_table extend = {.table = TN_EXTEND_TABLE,
                                       .declare = declare,
                                       .around_linear = around,
                                       .around_convolution = around,
                                       .merge = merge,
                                       .adapter = 1};
static const tn_table *const tables[] = {&extend.table};

// The one symbol that a plugin exports.
TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "@NAME@",
    .version = "0.1",
    .summary = "learns a scale for each product's outputs, and leaves the weights fixed",
    .state_size = sizeof(state),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
