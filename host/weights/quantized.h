// A weight as 4-bit codes on the device. Its blocks are those of the whole matrix in every layout, so a shard that cuts
// through them repeats their scales for smaller ones.
#pragma once

#include "host/weights/weight.h"

// Fills the leaf's `narrow` with this rank's share. The arguments are as tn_weight_fill_codes'.
tn_status tn_quantized_store(tn_engine *engine, tn_weight *weight, const void *codes, const tn_quantization *how);
// The same from the whole weight's values, as NF4.
tn_status tn_quantized_make(tn_engine *engine, tn_weight *weight, const void *values, tn_dtype dtype);
// The size of the memory that has them, and a way to point the leaf's `narrow` into that.
int64_t tn_quantized_bytes(const tn_weight *weight);
void tn_quantized_bind(tn_weight *weight, tn_tensor *memory);
// A new tensor with this rank's values.
tn_tensor *tn_quantized_values(tn_engine *engine, const tn_weight *weight, tn_dtype dtype);
