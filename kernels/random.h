// Counter-based random numbers. A value depends on its key and position alone, never on what was drawn before, so
// every back end, thread count and batch split sees the same ones.
#ifndef TN_KERNELS_RANDOM_H
#define TN_KERNELS_RANDOM_H

#include "host/base/keys.h"

static inline uint64_t tn_random_bits(tn_random *random) { return tn_key(random->key, random->position++); }
double tn_random_uniform(tn_random *random);
double tn_random_normal(tn_random *random);
double tn_random_beta(tn_random *random, double a, double b);
// Values `first` to first + count of a stream of mean + deviation * normal, drawn on all threads.
void tn_random_fill_normal(float *values, int64_t first, int64_t count, uint64_t key, double mean, double deviation);
// The same for a uniform distribution with that mean and deviation.
void tn_random_fill_uniform(float *values, int64_t first, int64_t count, uint64_t key, double mean, double deviation);

// One dropout site of one micro-batch.
typedef struct tn_dropout {
    float probability;           // 0 is off
    uint64_t site;               // differs by step, layer and call
    const uint64_t *sample_keys; // [samples], on the device
    int64_t first_head;          // of those that this rank has
} tn_dropout;

// The key of one row of a mask: a token's features (head 0), or one query's scores.
TN_PORTABLE static inline uint32_t tn_dropout_row(const tn_dropout *dropout, int64_t sample, int64_t head,
                                                  int64_t position) {
    return (uint32_t)tn_key(dropout->sample_keys[sample] ^ dropout->site,
                            (uint64_t)(dropout->first_head + head) << 32 | (uint64_t)position);
}

// Turns `x`, a row key plus a column times TN_DROPOUT_STRIDE, into that element's draw, with MurmurHash3's constants.
// It is a macro, to serve vectors too.
#define TN_DROPOUT_STRIDE 0x9e3779b9U
#define TN_DROPOUT_MIX(x) ((x) ^= (x) >> 16, (x) *= 0x85ebca6bU, (x) ^= (x) >> 13, (x) *= 0xc2b2ae35U, (x) ^= (x) >> 16)

// An element is kept if its draw is at least this.
TN_PORTABLE static inline uint32_t tn_dropout_threshold(const tn_dropout *dropout) {
    return (uint32_t)((double)dropout->probability * UINT32_MAX);
}

TN_PORTABLE static inline float tn_dropout_scale(const tn_dropout *dropout) {
    return dropout->probability < 1 ? 1 / (1 - dropout->probability) : 0;
}

// What an element is multiplied by.
TN_PORTABLE static inline float tn_dropout_factor(const tn_dropout *dropout, uint32_t row, int64_t column) {
    uint32_t draw = row + (uint32_t)column * TN_DROPOUT_STRIDE;
    TN_DROPOUT_MIX(draw);
    return draw >= tn_dropout_threshold(dropout) ? tn_dropout_scale(dropout) : 0;
}

#endif
