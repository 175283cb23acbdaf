// cuDNN's fused attention, which reaches tensor-core instructions on Hopper and later that our flash kernels do not
// use. It is an optional module of its own, since cuDNN is large and its front end is C++.
//
// Both passes are deterministic, and the log-sum-exp is the one that our kernels use, so either pass may be theirs.
// A call is of the backward pass if it has an out_gradient. It has no first_key, dropout, cap or bias.
#ifndef TN_CUDA_CUDNN_MODULE_H
#define TN_CUDA_CUDNN_MODULE_H

#include "kernels/cuda/cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_cudnn tn_cudnn;

typedef struct tn_cudnn_calls {
    // For the current card, whose compute capability is given as 90 for 9.0. With cuDNN's JSON description of a card,
    // which is otherwise NULL, it can plan with none at hand.
    tn_cudnn *(*open)(cudaStream_t stream, int capability, const char *described_card, tn_error *error);
    // Compiles a kernel for the call's sizes and strides, or finds it again. It fails if cuDNN has none.
    tn_status (*plan)(tn_cudnn *cudnn, const tn_attention_backward_args *args, int64_t *workspace_bytes,
                      tn_error *error);
    // Queues a call that has been planned.
    tn_status (*run)(tn_cudnn *cudnn, const tn_attention_backward_args *args, void *workspace, tn_error *error);
    void (*close)(tn_cudnn *cudnn);
} tn_cudnn_calls;

// The module's one export.
__attribute__((visibility("default"))) extern const tn_cudnn_calls tn_cudnn_module;

// ---- fused_attention.c, in the CUDA module ----

// Runs the call on cuDNN if that is there, takes it, and has passed its check. Otherwise it clears *ran.
tn_status tn_cudnn_try(tn_device *device, const tn_attention_backward_args *args, bool *ran);
void tn_cudnn_close(tn_cuda *cuda);

#ifdef __cplusplus
}
#endif

#endif
