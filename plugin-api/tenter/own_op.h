// An op of a plugin's own, with its forward and backward kernels, on the engine's memory and in the device's queue.
#ifndef TENTER_OWN_OP_H
#define TENTER_OWN_OP_H

#include "plugin.h"

enum { TN_MOST_INPUTS = 3, TN_MOST_ARGUMENT_BYTES = 128 };

// Contiguous values, in host memory on the CPU and in device memory on a GPU. `data` is NULL if there are none.
typedef struct tn_raw_tensor {
    tn_tensor tensor;
    void *data;
} tn_raw_tensor;

// A kernel only reads the inputs. It writes every element of the output or, in backward, of each input's gradient that
// has data. It calls no service but `fail` and `log`.
typedef struct tn_kernel_call {
    uint64_t size;
    void
        *cuda_stream; // NULL on the CPU. On a GPU, launch on this and do not wait; the card is the thread's current one
    const void *arguments;
    tn_raw_tensor inputs[TN_MOST_INPUTS], output;
    tn_raw_tensor input_gradients[TN_MOST_INPUTS], output_gradient;
    // Since ABI 1.1. Gradients are those of the micro-batch's loss->sum, times this. It is 1, unless they are in fp16.
    double gradient_scale;
} tn_kernel_call;

// It must last as long as the instance. No kernel is called while the engine only counts memory.
typedef struct tn_own_op {
    uint64_t size;
    const char *name; // for messages
    tn_status (*forward)(tn_instance *self, const tn_kernel_call *call);
    tn_status (*backward)(tn_instance *self,
                          const tn_kernel_call *call); // optional: without it the output is a constant
    uint64_t dtype; // TN_F32 to have all tensors in that; 0 for the run's own type, which may be bf16 or fp16
    // Since ABI 1.1: 1 if `backward` is not meant to be the derivative of `forward`, so `plugin check` does not test
    // that.
    uint64_t surrogate;
} tn_own_op;

typedef struct tn_own_op_services {
    uint64_t size;
    // Runs the op on whole inputs, into a new tensor of the given shape. The arguments are copied for the backward
    // pass.
    tn_tensor *(*apply)(tn_instance *self, const tn_own_op *op, tn_tensor *const *inputs, int32_t count, int32_t rank,
                        const int64_t *shape, const void *arguments, int64_t argument_bytes);
} tn_own_op_services;

static inline const tn_own_op_services *tn_get_own_ops(tn_instance *self) {
    return (const tn_own_op_services *)self->host->service(self, "own-op/1");
}

#endif
