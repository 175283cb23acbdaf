// The types in which a GGUF file stores values. The quantized ones cut a row into blocks, each an fp16 scale followed
// by small integers, and are rounded to the bit as llama.cpp's reference code rounds them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Numbered as in the file.
typedef enum tn_gguf_type {
    TN_GGML_F32 = 0,
    TN_GGML_F16 = 1,
    TN_GGML_Q4_0 = 2,
    TN_GGML_Q8_0 = 8,
    TN_GGML_BF16 = 30
} tn_gguf_type;

enum { TN_GGUF_BLOCK = 32 }; // values

static inline bool tn_gguf_is_quantized(tn_gguf_type type) { return type == TN_GGML_Q4_0 || type == TN_GGML_Q8_0; }

// For a quantized type, `count` is of whole blocks' values.
int64_t tn_gguf_bytes(tn_gguf_type type, int64_t count);
// The values must be finite. False if one is too large for the type.
bool tn_gguf_encode(void *out, tn_gguf_type type, const float *values, int64_t count);
