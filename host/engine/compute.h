// Running kernels on tensors, with no regard to gradients. Given NULL, a function that returns a tensor returns NULL.
#pragma once

#include "host/engine/tensor.h"

// Runs the tensor's pending product, if it has one. Returns the tensor.
tn_tensor *tn_materialize(tn_engine *engine, tn_tensor *tensor);
// The tensor as a kernel's operand: settled, or uploaded from the host as fp32.
tn_tensor *tn_operand(tn_engine *engine, tn_tensor *tensor);
// The same in a given type.
tn_tensor *tn_operand_as(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
tn_tensor *tn_upload(tn_engine *engine, const void *values, tn_dtype dtype, int64_t count);

// A pending product in the engine's type. It keeps the operands that `args` points into; the bias may be NULL.
tn_tensor *tn_defer_product(tn_engine *engine, int32_t rank, const int64_t *shape, const tn_matmul_args *args,
                            tn_tensor *a, tn_tensor *b, tn_tensor *bias);
// The arguments of the tensor's product if it is pending and may be fused, for the caller to finish and launch.
const tn_matmul_args *tn_fusable(const tn_engine *engine, const tn_tensor *tensor);

// out = x, or out += x, over [rows,columns].
tn_status tn_copy(tn_engine *engine, tn_matrix out, tn_matrix x, int64_t rows, int64_t columns, bool accumulate);
// The same over all of a tensor, which may be pending; `out` is contiguous.
tn_status tn_copy_tensor(tn_engine *engine, tn_matrix out, tn_tensor *x, bool accumulate);
// A new tensor shaped as `a`: args->function of a and b, where b may be NULL or smaller, and then repeats.
tn_tensor *tn_map(tn_engine *engine, tn_dtype dtype, tn_tensor *a, tn_tensor *b, tn_map_args args);
