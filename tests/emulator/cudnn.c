// A mock of the cuDNN module, over the reference's attention. It is there only with EMULATOR_CUDNN=1, so that other
// tests run the flash kernels.
#include <stdlib.h>

#include "kernels/cuda/cudnn_module.h"
#include "kernels/reference/reference.h"
#include "tests/emulator/emulator.h"

struct tn_cudnn {
    cudaStream_t stream;
};

static tn_cudnn *open_mock(cudaStream_t stream, int capability, const char *described_card, tn_error *error) {
    REQUIRE(capability >= 90 && !described_card, "cuDNN was opened for the wrong card");
    if (!getenv("EMULATOR_CUDNN")) return NULL;
    if (has_flaw("cudnn_absent")) return tn_fail_null(error, "cuDNN does not start");
    tn_cudnn *cudnn = zeroed(sizeof *cudnn);
    cudnn->stream = stream;
    return cudnn;
}

// That of the real one on Hopper, nearly.
static int64_t workspace_of(const tn_attention_backward_args *args) {
    const tn_attention_args *it = &args->forward;
    return args->out_gradient.data ? 2 * it->samples * it->heads * it->length * it->length : 256;
}

static tn_status plan(tn_cudnn *cudnn, const tn_attention_backward_args *args, int64_t *bytes, tn_error *error) {
    const tn_attention_args *it = &args->forward;
    REQUIRE(cudnn && !it->first_key && it->dropout.probability == 0 && it->soft_cap == 0 && !it->key_bias,
            "cuDNN was given an option that its graph leaves out");
    *bytes = workspace_of(args);
    return args->out_gradient.data && has_flaw("cudnn_forward_only") ? tn_fail(error, "cuDNN has no engine") : TN_OK;
}

static void attend(void *arguments) {
    const tn_attention_backward_args *args = arguments;
    tn_device device = {.error = &(tn_error){0}};
    REQUIRE((args->out_gradient.data ? tn_reference_attention_backward(&device, args)
                                     : tn_reference_attention(&device, &args->forward)) == TN_OK,
            "%s", device.error->message);
}

static tn_status run(tn_cudnn *cudnn, const tn_attention_backward_args *args, void *workspace, tn_error *error) {
    if (has_flaw("cudnn_fails")) return tn_fail(error, "cuDNN cannot launch");
    require_device_memory(workspace, (size_t)workspace_of(args), "cuDNN's workspace");
    tn_attention_backward_args queued = *args;
    if (has_flaw("cudnn_wrong") && args->out_gradient.data) queued.forward.causal = false;
    note("cudnn_%s %ld", args->out_gradient.data ? "backward" : "forward", args->forward.samples);
    enqueue(cudnn->stream, card()->dry ? NULL : attend, &queued, sizeof queued);
    return TN_OK;
}

static void close_mock(tn_cudnn *cudnn) { free(cudnn); }

const tn_cudnn_calls tn_cudnn_module = {open_mock, plan, run, close_mock};
