#include "kernels/random.h"

double tn_random_uniform(tn_random *random) { return ((double)(tn_random_bits(random) >> 12) + 0.5) * 0x1p-52; }

// Box and Muller's transform.
double tn_random_normal(tn_random *random) {
    const double radius = sqrt(-2 * log(tn_random_uniform(random)));
    return radius * cos(2 * M_PI * tn_random_uniform(random));
}

// Marsaglia and Tsang's method. It gives the logarithm, because draws for a small shape underflow.
static double log_gamma_draw(tn_random *random, double shape) {
    const double boost = shape < 1 ? log(tn_random_uniform(random)) / shape : 0;
    const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
    for (;;) {
        const double x = tn_random_normal(random), v = pow(1 + x / sqrt(9 * d), 3);
        if (v > 0 && log(tn_random_uniform(random)) < x * x / 2 + d * (1 - v + log(v))) return log(d * v) + boost;
    }
}

double tn_random_beta(tn_random *random, double a, double b) {
    if (!(a > 0 && b > 0 && isfinite(a + b))) return NAN;
    const double first = log_gamma_draw(random, a);
    return 1 / (1 + exp(log_gamma_draw(random, b) - first));
}

void tn_random_fill_normal(float *values, int64_t first, int64_t count, uint64_t key, double mean, double deviation) {
#pragma omp parallel for if (count > 4096)
    for (int64_t i = -(first % 2); i < count; i += 2) {
        const uint64_t bits = tn_key(key, (uint64_t)(first + i));
        const float radius = (float)deviation * sqrtf(-2 * logf(((float)(bits >> 41) + 0.5F) * 0x1p-23F));
        const float angle = (float)(bits & 0xffffff) * (float)(2 * M_PI * 0x1p-24);
        if (i >= 0) values[i] = (float)mean + radius * cosf(angle);
        if (i + 1 < count) values[i + 1] = (float)mean + radius * sinf(angle);
    }
}

void tn_random_fill_uniform(float *values, int64_t first, int64_t count, uint64_t key, double mean, double deviation) {
    tn_random random = {key, (uint64_t)first};
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(mean + sqrt(3) * deviation * (2 * tn_random_uniform(&random) - 1));
}
