// Runs kernels on tensors, with no regard to gradients. Given NULL, a function that returns a tensor returns NULL.
//
// A matrix product is not run when it is asked for. It stays pending: a tensor with a shape, and with its operands in
// place of values. If the next op is an activation or an addition, that op runs the product with itself as the
// epilogue, which saves writing the result to memory and reading it back. Any other use materializes it. Plugins
// therefore name only mathematics, and what is fused can change without a change to the ABI.
#pragma once

#include "host/engine/tensor.h"

// The tensor with values. A pending product is run, in place. A parameter's handle may give another tensor, which has
// the values that were acquired for it.
tn_tensor *tn_materialize(tn_engine *engine, tn_tensor *tensor);
// The tensor as a kernel's operand: materialized, or uploaded from the host as fp32.
tn_tensor *tn_operand(tn_engine *engine, tn_tensor *tensor);
// The same in a given type.
tn_tensor *tn_operand_as(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
// The same in the engine's type, for a product. A parameter's storage supplies that, and may keep it for the next use.
tn_tensor *tn_acquire(tn_engine *engine, tn_tensor *tensor);
// NULL unless it is the handle of a weight that is stored so.
const tn_narrow *tn_narrow_of(tn_engine *engine, const tn_tensor *tensor);
// Makes a weight the product's right operand, whose stride and transposition are set. A narrow one stays as it is
// stored. Gives the tensor that owns the memory. It may be called again, for the backward pass.
tn_tensor *tn_bind_weight(tn_engine *engine, tn_tensor *weight, tn_matmul_args *args);
// The tensor with values that may be changed in place, or with a piece that may.
tn_tensor *tn_writable(tn_engine *engine, tn_tensor *tensor);
tn_tensor *tn_upload(tn_engine *engine, const void *values, tn_dtype dtype, int64_t count);

// A pending product in the engine's type. It keeps the operands that `args` points into; the bias may be NULL.
tn_tensor *tn_defer_product(tn_engine *engine, int32_t rank, const int64_t *shape, const tn_matmul_args *args,
                            tn_tensor *a, tn_tensor *b, tn_tensor *bias);
// Whether it is a product that may stay pending.
static inline bool tn_is_pending(const tn_engine *engine, const tn_tensor *tensor) {
    return tensor && engine->fuse_model && tn_body_of(tensor)->pending && !tn_body_of(tensor)->pending->part.joint;
}
// The arguments of the tensor's product if it is pending and can take an epilogue, for the caller to finish and launch.
const tn_matmul_args *tn_fusable(const tn_engine *engine, const tn_tensor *tensor);
// Launches a product, and caps its result unless `soft_cap` is 0.
tn_status tn_run_product(tn_device *device, const tn_matmul_args *args, float soft_cap);

static inline tn_status tn_zero(tn_engine *engine, const tn_tensor *tensor) {
    return engine->device->runtime->zero(engine->device, tn_data(tensor), tn_bytes(tensor));
}
// out = x, or out += x, over [rows,columns].
tn_status tn_copy(tn_engine *engine, tn_matrix out, tn_matrix x, int64_t rows, int64_t columns, bool accumulate);
// The same over all of a tensor, which may be pending; `out` is contiguous.
tn_status tn_copy_tensor(tn_engine *engine, tn_matrix out, tn_tensor *x, bool accumulate);
// A new tensor whose axis i is x's axes[i]. The axes must be valid, and x an operand.
tn_tensor *tn_permute(tn_engine *engine, const tn_tensor *x, const int32_t *axes);
// A new tensor shaped as `like`, in which the operand's axes of 1 repeat. Shapes are aligned at their ends.
tn_tensor *tn_expand(tn_engine *engine, const tn_tensor *x, const tn_tensor *like);
// The opposite, as fp32: the sums over the axes on which `like` has 1.
tn_tensor *tn_sum_to(tn_engine *engine, const tn_tensor *x, const tn_tensor *like);
// A view of the values in the shape of `like`.
tn_tensor *tn_shaped(tn_engine *engine, tn_tensor *x, const tn_tensor *like);
// A new tensor shaped as `a`: args->function of a and b, where b may be NULL or smaller, and then repeats.
tn_tensor *tn_map(tn_engine *engine, tn_dtype dtype, tn_tensor *a, tn_tensor *b, tn_map_args args);
