#include "host/base/scalar.h"

typedef union scalar {
    float f32;
    double f64;
    int64_t i64;
    int32_t i32;
    int16_t i16;
    int8_t i8;
    uint32_t u32;
    uint16_t u16;
    uint8_t u8;
} scalar;

const char *tn_dtype_name(tn_dtype dtype) {
    static const char *const names[] = {
        [TN_F32] = "F32", [TN_BF16] = "BF16", [TN_F16] = "F16", [TN_F64] = "F64", [TN_I64] = "I64", [TN_I32] = "I32",
        [TN_I16] = "I16", [TN_I8] = "I8",     [TN_U32] = "U32", [TN_U16] = "U16", [TN_U8] = "U8"};
    return tn_dtype_size(dtype) ? names[dtype] : "unknown";
}

static uint16_t to_bf16(float value) {
    const uint32_t bits = (scalar){.f32 = value}.u32;
    return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static double from_f16(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t to_f16(double value) {
    const int sign = signbit(value) ? 0x8000 : 0;
    const double magnitude = fabs(value);
    if (isnan(value)) return 0x7e00;
    if (magnitude >= 65520) return (uint16_t)(sign | 0x7c00);
    const int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    // The leading one, and any carry from rounding, add into the exponent field.
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)nearbyint(ldexp(magnitude, 10 - exponent))));
}

static inline int64_t saturate(double value, double low, double high) {
    return isnan(value) ? 0 : (int64_t)(value < low ? low : value > high ? high : value);
}

static inline double load(const void *data, tn_dtype dtype, int64_t index) {
    scalar in;
#define LOAD(member) (memcpy(&in, (const char *)data + index * sizeof in.member, sizeof in.member), in.member)
    switch (dtype) {
    case TN_F32: return LOAD(f32);
    case TN_BF16: return (scalar){.u32 = (uint32_t)LOAD(u16) << 16}.f32;
    case TN_F16: return from_f16(LOAD(u16));
    case TN_F64: return LOAD(f64);
    case TN_I64: return (double)LOAD(i64);
    case TN_I32: return LOAD(i32);
    case TN_I16: return LOAD(i16);
    case TN_I8: return LOAD(i8);
    case TN_U32: return LOAD(u32);
    case TN_U16: return LOAD(u16);
    default: return LOAD(u8);
    }
#undef LOAD
}

static inline void store(void *data, tn_dtype dtype, int64_t index, double value) {
    scalar out;
#define STORE(member, x) (out.member = (x), memcpy((char *)data + index * sizeof out.member, &out, sizeof out.member))
    switch (dtype) {
    case TN_F32: STORE(f32, (float)value); break;
    case TN_BF16: STORE(u16, to_bf16((float)value)); break;
    case TN_F16: STORE(u16, to_f16(value)); break;
    case TN_F64: STORE(f64, value); break;
    case TN_I64: STORE(i64, saturate(value, -0x1p63, 0x1p63 - 1024)); break;
    case TN_I32: STORE(i32, (int32_t)saturate(value, INT32_MIN, INT32_MAX)); break;
    case TN_I16: STORE(i16, (int16_t)saturate(value, INT16_MIN, INT16_MAX)); break;
    case TN_I8: STORE(i8, (int8_t)saturate(value, INT8_MIN, INT8_MAX)); break;
    case TN_U32: STORE(u32, (uint32_t)saturate(value, 0, UINT32_MAX)); break;
    case TN_U16: STORE(u16, (uint16_t)saturate(value, 0, UINT16_MAX)); break;
    default: STORE(u8, (uint8_t)saturate(value, 0, UINT8_MAX)); break;
    }
#undef STORE
}

double tn_load(const void *data, tn_dtype dtype, int64_t index) { return load(data, dtype, index); }

void tn_store(void *data, tn_dtype dtype, int64_t index, double value) { store(data, dtype, index, value); }

void tn_convert(void *to, tn_dtype to_dtype, const void *from, tn_dtype from_dtype, int64_t count) {
    if (to_dtype == from_dtype)
        memcpy(to, from, (size_t)(count * tn_dtype_size(to_dtype)));
    else if (to_dtype == TN_F32 && from_dtype == TN_BF16) // as constants, for the pair that large models load by
        for (int64_t i = 0; i < count; i++) store(to, TN_F32, i, load(from, TN_BF16, i));
    else
        for (int64_t i = 0; i < count; i++) store(to, to_dtype, i, load(from, from_dtype, i));
}
