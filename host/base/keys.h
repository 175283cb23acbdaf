// Folds numbers and texts into a 64-bit key, for random streams and for checksums. Stored results depend on every bit.
#pragma once

#include "host/base/scalar.h"

// The mixing constants are SplitMix64's.
TN_PORTABLE static inline uint64_t tn_key(uint64_t key, uint64_t part) {
    uint64_t x = key + (part + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static inline uint64_t tn_key_text(uint64_t key, const char *text) {
    for (; *text; text++) key = tn_key(key, (unsigned char)*text);
    return tn_key(key, 0);
}
