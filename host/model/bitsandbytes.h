// A matrix as bitsandbytes saves it in 4 bits: its codes under the weight's own name, and beside them, under longer
// names, the levels, the blocks' scales, and a JSON object with its shape. The scales may be quantized in turn.
#pragma once

#include "host/formats/safetensors.h"
#include "host/weights/weight.h"

typedef struct tn_4_bit_parts {
    const tn_stored *state; // NULL if the matrix is not quantized
    const tn_stored *levels, *scales, *nested_levels, *nested_scales;
} tn_4_bit_parts;

// Takes those that belong to `codes` out of the list.
tn_4_bit_parts tn_4_bit_take(tn_stored **list, const tn_stored *codes);
tn_status tn_4_bit_fill(tn_engine *engine, tn_weight *weight, const tn_stored *codes, const tn_4_bit_parts *parts);
