#include "host/formats/gguf_types.h"

#include "host/base/scalar.h"

enum { SCALE_BYTES = 2, HALF_BLOCK = TN_GGUF_BLOCK / 2 };

int64_t tn_gguf_bytes(tn_gguf_type type, int64_t count) {
    switch (type) {
    case TN_GGML_Q4_0: return count / TN_GGUF_BLOCK * (SCALE_BYTES + HALF_BLOCK);
    case TN_GGML_Q8_0: return count / TN_GGUF_BLOCK * (SCALE_BYTES + TN_GGUF_BLOCK);
    case TN_GGML_F32: return count * 4;
    default: return count * 2;
    }
}

// With its sign; the first of equals.
static float furthest_from_zero(const float *block) {
    float furthest = block[0];
    for (int i = 1; i < TN_GGUF_BLOCK; i++)
        if (fabsf(block[i]) > fabsf(furthest)) furthest = block[i];
    return furthest;
}

// A scale that is too small to invert is stored as zero anyway.
static float inverse_of(float scale) { return scale != 0 && isfinite(1 / scale) ? 1 / scale : 0; }

// Each fills a block's integers, and gives its scale.
static float quantize_to_8(uint8_t *out, const float *block) {
    const float scale = fabsf(furthest_from_zero(block)) / 127, inverse = inverse_of(scale);
    for (int i = 0; i < TN_GGUF_BLOCK; i++) out[i] = (uint8_t)(int)roundf(block[i] * inverse);
    return scale;
}

// Four bits hold -8 to 7, so the scale's sign puts the furthest value at -8.
static float quantize_to_4(uint8_t *out, const float *block) {
    const float scale = furthest_from_zero(block) / -8, inverse = inverse_of(scale);
    uint8_t levels[TN_GGUF_BLOCK];
    for (int i = 0; i < TN_GGUF_BLOCK; i++) {
        const float scaled = block[i] * inverse;
        levels[i] = (uint8_t)tn_min((int)(scaled + 8.5F), 15);
    }
    for (int i = 0; i < HALF_BLOCK; i++) out[i] = (uint8_t)(levels[i] | levels[i + HALF_BLOCK] << 4);
    return scale;
}

static bool are_finite_halves(const uint8_t *halves, int64_t count) {
    enum { EXPONENT = 0x7c }; // in the high byte
    bool finite = true;
    for (int64_t i = 0; i < count; i++) finite &= (halves[2 * i + 1] & EXPONENT) != EXPONENT;
    return finite;
}

bool tn_gguf_encode(void *out, tn_gguf_type type, const float *values, int64_t count) {
    if (!tn_gguf_is_quantized(type)) {
        tn_convert(out, type == TN_GGML_F32 ? TN_F32 : type == TN_GGML_F16 ? TN_F16 : TN_BF16, values, TN_F32, count);
        return type != TN_GGML_F16 || are_finite_halves(out, count);
    }
    for (int64_t done = 0; done < count; done += TN_GGUF_BLOCK) {
        uint8_t *block = (uint8_t *)out + tn_gguf_bytes(type, done);
        const float scale = (type == TN_GGML_Q8_0 ? quantize_to_8 : quantize_to_4)(block + SCALE_BYTES, values + done);
        tn_store(block, TN_F16, 0, scale);
        if (!are_finite_halves(block, 1)) return false;
    }
    return true;
}
