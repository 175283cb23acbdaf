// Soft-capped logits, as in Gemma 2: cap * tanh(logits / cap). It is an op of the plugin's own, with a CUDA kernel.
#include "soft-cap.h"

#include <tenter/own_op.h>

typedef struct soft_cap {
    double cap;
} soft_cap;

static tn_status run(tn_instance *self, soft_cap_pass pass, void *stream) {
#ifdef WITH_CUDA
    const char *fault = stream ? soft_cap_launch(pass, stream) : NULL;
#else
    const char *fault = stream ? "it was built without nvcc, so it runs only on the CPU" : NULL;
#endif
    for (int64_t i = 0; !stream && i < pass.count; i++) soft_cap_element(&pass, i);
    return fault ? self->host->fail(self, TN_FAILED, "%s", fault) : TN_OK;
}

static tn_status forward(tn_instance *self, const tn_kernel_call *call) {
    const soft_cap_pass pass = {call->output.data, call->inputs[0].data, NULL, call->output.tensor.count,
                                *(const float *)call->arguments};
    return run(self, pass, call->cuda_stream);
}

static tn_status backward(tn_instance *self, const tn_kernel_call *call) {
    const soft_cap_pass pass = {call->input_gradients[0].data, call->output.data, call->output_gradient.data,
                                call->output.tensor.count, *(const float *)call->arguments};
    return run(self, pass, call->cuda_stream);
}

static tn_status before_criterion(tn_instance *self, tn_tensor **outputs, tn_batch *labels) {
    (void)labels;
    static const tn_own_op op = {sizeof op, "soft_cap", forward, backward, TN_F32, 0};
    const float cap = (float)((const soft_cap *)self->state)->cap;
    *outputs =
        tn_get_own_ops(self)->apply(self, &op, outputs, 1, (*outputs)->rank, (*outputs)->shape, &cap, sizeof cap);
    return TN_OK;
}

static const tn_option options[] = {TN_NUMBER(soft_cap, cap, "30", 1e-6, 1e30, "that no logit passes")};
static const tn_step_table step = {.table = TN_STEP_TABLE, .before_criterion = before_criterion};
static const tn_table *const tables[] = {&step.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "soft-cap",
    .version = "1.0",
    .summary = "bounds the logits smoothly",
    .flags = TN_MAY_REHEARSE,
    .state_size = sizeof(soft_cap),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
