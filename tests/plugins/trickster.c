// Small uses of ABI 1.1 that no example makes, and the mistakes that `plugin check` is to find.
#include <tenter/extend.h>
#include <tenter/own_op.h>

typedef struct trickster {
    const char *trick;
} trickster;

static int does(tn_instance *self, const char *trick) {
    return strcmp(((const trickster *)self->state)->trick, trick) == 0;
}

static tn_status pair_rows(tn_instance *self, tn_batch *batch) {
    if (!does(self, "pairs")) return TN_OK;
    tn_tensor *field = self->host->new_tensor(self, TN_I64, 1, (int64_t[]){self->host->samples(self, batch)});
    int64_t *groups = self->host->edit(self, field, TN_I64);
    for (int64_t i = 0; groups && i < field->count; i++) groups[i] = i / 2;
    return self->host->set_field(self, batch, "group", field);
}

static tn_status twice(tn_instance *self, const tn_kernel_call *call) {
    (void)self;
    for (int64_t i = 0; i < call->output.tensor.count; i++)
        ((float *)call->output.data)[i] = 2 * ((const float *)call->inputs[0].data)[i];
    return TN_OK;
}

static tn_status once(tn_instance *self, const tn_kernel_call *call) {
    (void)self;
    memcpy(call->input_gradients[0].data, call->output_gradient.data,
           (size_t)call->output.tensor.count * sizeof(float));
    return TN_OK;
}

static tn_status around_layer(tn_instance *self, const tn_wrapped *call, tn_tensor **y) {
    static const tn_own_op wrong = {sizeof wrong, "twice", twice, once, TN_F32, 0},
                           meant = {sizeof meant, "twice", twice, once, TN_F32, 1};
    const tn_ops *ops = tn_get_ops(self);
    if (!(*y = call->proceed(self, call->x, NULL, NULL)) || call->layer != 1) return TN_OK;
    if (does(self, "add_loss")) ops->add_loss(self, ops->scale(self, ops->sum(self, ops->power(self, *y, 2)), 0.01));
    if (does(self, "forgetful") && !self->run->recomputing) *y = ops->scale(self, *y, 3);
    if (does(self, "derivative") || does(self, "surrogate"))
        *y = tn_get_own_ops(self)->apply(self, does(self, "surrogate") ? &meant : &wrong, y, 1, (*y)->rank, (*y)->shape,
                                         NULL, 0);
    return TN_OK;
}

static tn_status on_validation_end(tn_instance *self, const tn_figures *figures) {
    (void)figures;
    if (does(self, "decode"))
        self->host->log(self, TN_INFO, "<%s>", tn_get_data(self)->decode(self, (int32_t[]){104, 195, 169}, 3, 0, NULL));
    if (!does(self, "close")) return TN_OK;
    const tn_model_services *models = tn_get_models(self);
    tn_frozen_model *model = models->open(self, self->host->setting(self, "model.path"));
    models->close(self, model);
    return models->generate(self, model, &(tn_prompt){sizeof(tn_prompt), .text = "a"}, 1, NULL) ? TN_OK : TN_FAILED;
}

static const tn_option options[] = {
    TN_TEXT(trickster, trick, NULL, "pairs|add_loss|forgetful|derivative|surrogate|decode|close", "what it does"),
};
static const tn_process_table process = {.table = TN_PROCESS_TABLE, .process = pair_rows};
static const tn_extend_table extend = {.table = TN_EXTEND_TABLE, .around_layer = around_layer};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_validation_end = on_validation_end};
static const tn_table *const tables[] = {&process.table, &extend.table, &callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "trickster",
    .version = "1.0",
    .summary = "small uses of ABI 1.1",
    .state_size = sizeof(trickster),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
