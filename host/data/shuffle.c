#include "host/data/shuffle.h"

#include "kernels/random.h"

// A Feistel network permutes the next power of four; following it until it lands below `count` permutes those alone.
int64_t tn_shuffled(uint64_t key, int64_t count, int64_t position) {
    enum { ROUNDS = 8 };
    int bits = 2; // of each half; fewer would shuffle the smallest sets unevenly
    while (bits < 32 && (uint64_t)(count - 1) >> 2 * bits) bits++;
    const uint64_t mask = (UINT64_C(1) << bits) - 1;
    uint64_t value = (uint64_t)position;
    do {
        for (uint64_t round = 0; round < ROUNDS; round++) {
            const uint64_t low = value & mask;
            value = low << bits | (((value >> bits) + tn_key(tn_key(key, round), low)) & mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}
