// A thread takes a row. The output's row holds the terms of the row's sum in the meantime, and is still in the cache
// when it gets its final values.
#include "kernels/cpu/simd/simd.h"

static void forward_row(tn_matrix out, tn_matrix x, int64_t columns) {
    vec tops = vec_all(-INFINITY);
    for (int64_t j = 0; j < columns; j += LANES)
        tops = vec_max(vec_within(row_load(x, j, columns), 0, columns - j, -INFINITY), tops);
    const float top = vec_largest(tops); // taken off first, so that no exponential overflows
    for (int64_t j = 0; j < columns; j += LANES) row_store(out, j, columns, vec_exp(row_load(x, j, columns) - top));
    const float share = 1 / SIMD(sum_of_row)(out, columns);
    for (int64_t j = 0; j < columns; j += LANES) row_store(out, j, columns, row_load(out, j, columns) * share);
}

tn_status SIMD(softmax)(tn_device *device, const tn_softmax_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++) forward_row(at(args->out, i, 0), at(args->x, i, 0), args->columns);
    return TN_OK;
}

static void backward_row(tn_matrix x_gradient, tn_matrix out, tn_matrix out_gradient, int64_t columns) {
    for (int64_t j = 0; j < columns; j += LANES)
        row_store(x_gradient, j, columns, row_load(out, j, columns) * row_load(out_gradient, j, columns));
    const float expected = SIMD(sum_of_row)(x_gradient, columns);
    for (int64_t j = 0; j < columns; j += LANES)
        row_store(x_gradient, j, columns, row_load(out, j, columns) * (row_load(out_gradient, j, columns) - expected));
}

tn_status SIMD(softmax_backward)(tn_device *device, const tn_softmax_backward_args *args) {
    const int64_t rows = args->forward.rows, columns = args->forward.columns;
#pragma omp parallel for num_threads(tn_cpu_threads(device, rows * args->forward.columns)) schedule(static)
    for (int64_t i = 0; i < rows; i++)
        backward_row(at(args->x_gradient, i, 0), at(args->forward.out, i, 0), at(args->out_gradient, i, 0), columns);
    return TN_OK;
}
