// An optimizer for ABI 1.0 that hands the host the structs that no template or model does: an op of its own, a chat,
// and a changed copy of an update.
#include <tenter/dataset.h>
#include <tenter/optimizer.h>
#include <tenter/own_op.h>

static tn_status halve(const tn_raw_tensor *to, const tn_raw_tensor *from) {
    for (int64_t i = 0; i < to->tensor.count; i++) ((float *)to->data)[i] = ((const float *)from->data)[i] / 2;
    return TN_OK;
}

static tn_status forward(tn_instance *self, const tn_kernel_call *call) {
    (void)self;
    return halve(&call->output, &call->inputs[0]);
}

static tn_status backward(tn_instance *self, const tn_kernel_call *call) {
    (void)self;
    return halve(&call->input_gradients[0], &call->output_gradient);
}

static tn_status after_forward(tn_instance *self, tn_tensor **logits) {
    static const tn_own_op op = {sizeof op, "halve", forward, backward, .dtype = TN_F32};
    *logits = tn_get_own_ops(self)->apply(self, &op, logits, 1, (*logits)->rank, (*logits)->shape, NULL, 0);
    return TN_OK;
}

static tn_status on_batch_start(tn_instance *self) {
    const tn_message messages[] = {{"user", "a", 1}, {"assistant", "b", 1}};
    const tn_chat chat = {sizeof chat, messages, .count = 2};
    const tn_tokens *tokens = tn_get_data(self)->encode_chat(self, &chat);
    const double count = tokens ? (double)tokens->count : 0;
    tn_get_data(self)->free_tokens(self, tokens);
    return self->host->add_metric(self, "chat_tokens", TN_MEAN, count, 1);
}

// The copy has this plugin's size, but its member `size` has the host's.
static tn_status update(tn_instance *self, const tn_update *given) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    tn_update faster = *given;
    faster.learning_rate *= 2;
    if (given->parameter->layer) return parameters->sgd(self, &faster, NULL, 0, 0);
    return parameters->adam(self, &faster, parameters->state(self, given->parameter, "mean"),
                            parameters->state(self, given->parameter, "square"), 0);
}

static const tn_step_table step = {.table = TN_STEP_TABLE, .after_forward = after_forward};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_batch_start = on_batch_start};
static const tn_optimizer_table optimizer = {.table = TN_OPTIMIZER_TABLE, .update = update};
static const tn_table *const tables[] = {&step.table, &callback.table, &optimizer.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {.abi = TN_ABI, .name = "outsider", .tables = TN_ARRAY(tables)};
