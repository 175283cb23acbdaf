// time-products DEVICE, with lines of "m n k transpose_a transpose_b" on stdin: prints each fp32 product's GFLOP/s.
#include <stdio.h>
#include <stdlib.h>

#include "host/base/clock.h"
#include "kernels/backends.h"

static tn_matrix matrix_of(const tn_block *block, int64_t stride) {
    float *values = block->data;
    for (int64_t i = 0; i < block->bytes / 4; i++) values[i] = (float)(i % 17 - 8);
    return (tn_matrix){values, TN_F32, stride};
}

// The quickest of the calls that fit into a third of a second, and of three at least.
static double seconds_of(tn_device *device, const tn_matmul_args *args) {
    double least = INFINITY;
    const double end = tn_seconds() + 0.33;
    for (int call = 0; call < 3 || tn_seconds() < end; call++) {
        const double start = tn_seconds();
        if (device->kernels.matmul(device, args) != TN_OK) break;
        least = fmin(least, tn_seconds() - start);
    }
    return least;
}

static void time_product(tn_device *device, char *line) {
    int64_t numbers[5];
    for (int i = 0; i < 5; i++) numbers[i] = strtoll(line, &line, 10);
    const int64_t m = numbers[0], n = numbers[1], k = numbers[2];
    tn_block *out = tn_pool_take(&device->pool, 4 * m * n, device->error);
    tn_block *a = tn_pool_take(&device->pool, 4 * m * k, device->error);
    tn_block *b = tn_pool_take(&device->pool, 4 * k * n, device->error);
    if (out && a && b) {
        tn_matmul_args args = {matrix_of(out, n), .m = m, .n = n, .k = k};
        args.transpose_a = numbers[3], args.transpose_b = numbers[4];
        args.a = matrix_of(a, args.transpose_a ? m : k), args.b = matrix_of(b, args.transpose_b ? k : n);
        printf("%.1f\n", 2e-9 * (double)(m * n * k) / seconds_of(device, &args));
    }
    tn_pool_give(&device->pool, out), tn_pool_give(&device->pool, a), tn_pool_give(&device->pool, b);
}

int main(int argc, char **argv) {
    tn_error error = {0};
    char line[128];
    tn_device *device = tn_backend_open(argc > 1 ? argv[1] : "cpu", &error);
    while (device && !error.status && fgets(line, sizeof line, stdin)) time_product(device, line);
    if (device) device->runtime->close(device);
    if (error.status) fprintf(stderr, "%s\n", error.message);
    return error.status;
}
