// A matrix as bitsandbytes saves it in 4 bits: its codes under the weight's own name, and beside them, under longer
// names, the levels, the blocks' scales, and a JSON object with its shape. The scales may be quantized in turn.
#pragma once

#include "host/formats/safetensors.h"

typedef struct tn_4_bit_parts {
    const tn_stored *state; // NULL if the matrix is not quantized
    const tn_stored *levels, *scales, *nested_levels, *nested_scales;
} tn_4_bit_parts;

// Takes those that belong to `codes` out of the list.
tn_4_bit_parts tn_4_bit_take(tn_stored **list, const tn_stored *codes);

// Element i is levels[code i] * scales[i >> shift], rounded to a type.
typedef struct tn_4_bit_matrix {
    int64_t outputs, inputs;
    float levels[16], *scales;
    int32_t shift;
    tn_dtype rounding;
} tn_4_bit_matrix;

// Checks that the parts fit each other and the codes. The scales are in the arena.
tn_status tn_4_bit_read(tn_arena *arena, const tn_stored *codes, const tn_4_bit_parts *parts, tn_4_bit_matrix *matrix);
