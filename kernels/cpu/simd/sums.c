#include "kernels/cpu/simd/simd.h"

enum { BAND_VECTORS = 8, BAND = BAND_VECTORS * LANES }; // columns whose sums stay in registers

// Of x [rows,columns], at most a band wide.
INLINE void sum_band(tn_matrix out, tn_matrix x, int64_t rows, int64_t columns, bool accumulate) {
    if (!x.data || !out.data) __builtin_unreachable(); // which spares the loops a test
    vec sums[BAND_VECTORS] = {{0}};
    for (int64_t i = 0; i < rows; i++) {
#pragma GCC unroll 8
        for (int64_t j = 0; j < BAND_VECTORS; j++)
            if (j * LANES < columns) sums[j] += row_load(at(x, i, 0), j * LANES, columns);
    }
#pragma GCC unroll 8
    for (int64_t j = 0; j < BAND_VECTORS; j++)
        if (j * LANES < columns) row_store_or_add(out, j * LANES, columns, sums[j], accumulate);
}

// Each chunk of the rows gives one row of the output.
static void sum_chunks(tn_device *device, const tn_sum_rows_args *args, int64_t chunks) {
    const int64_t rows = args->rows, columns = args->columns;
#pragma omp parallel for collapse(2) num_threads(tn_cpu_threads(device, columns *rows)) schedule(static)
    for (int64_t chunk = 0; chunk < chunks; chunk++)
        for (int64_t j = 0; j < columns; j += BAND) {
            const int64_t first = chunk_start(chunk, chunks, rows),
                          count = chunk_start(chunk + 1, chunks, rows) - first;
            const tn_matrix out = at(args->out, chunk, j), x = at(args->x, first, j);
            if (j + BAND <= columns && x.dtype == TN_F32) // as constants, which need no tests
                sum_band(out, floats(x.data, x.stride), count, BAND, args->accumulate);
            else
                sum_band(out, x, count, tn_min(BAND, columns - j), args->accumulate);
        }
}

tn_status SIMD(sum_rows)(tn_device *device, const tn_sum_rows_args *args) {
    const int64_t chunks = row_chunks(args->rows);
    if (args->rows <= MOST_CHUNKS) {
        sum_chunks(device, args, 1);
        return TN_OK;
    }
    tn_block *memory = take_floats(device, chunks * args->columns);
    if (!memory) return TN_FAILED;
    const tn_matrix partial = floats(memory->data, args->columns);
    sum_chunks(device, &(tn_sum_rows_args){partial, args->x, args->rows, args->columns, false}, chunks);
    sum_chunks(device, &(tn_sum_rows_args){args->out, partial, chunks, args->columns, args->accumulate}, 1);
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

// fp32 sums cover short spans only, and the spans add up in fp64.
static double reduce_range(tn_matrix x, int64_t first, int64_t end, bool squares) {
    enum { VECTORS = 4, GROUP = VECTORS * LANES, SPAN = 4096 };
    double total = 0;
    for (; first < end; first += SPAN) {
        const int64_t stop = tn_min(first + SPAN, end);
        vec sums[VECTORS] = {{0}};
        for (int64_t i = first; i < stop; i += GROUP)
            for (int64_t j = 0; j < VECTORS && i + j * LANES < stop; j++) {
                const vec value = row_load(x, i + j * LANES, stop);
                sums[j] += squares ? value * value : value;
            }
        total += vec_sum(sums[0] + sums[1] + sums[2] + sums[3]);
    }
    return total;
}

tn_status SIMD(reduce)(tn_device *device, const tn_reduce_args *args) {
    const int64_t size = tn_round_up(tn_divide_up(args->count, MOST_CHUNKS), 4096);
    const int64_t chunks = tn_divide_up(args->count, size);
    double partial[MOST_CHUNKS], total = 0;
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->count)) schedule(static)
    for (int64_t i = 0; i < chunks; i++)
        partial[i] = reduce_range(args->x, i * size, tn_min((i + 1) * size, args->count), false);
    for (int64_t i = 0; i < chunks; i++) total += partial[i];
    *args->out = (float)total;
    return TN_OK;
}

tn_status SIMD(sum_squares)(tn_device *device, const tn_sum_squares_args *args) {
    const tn_floats *end = args->tensors + args->count;
    int64_t pieces = 0;
    for (const tn_floats *it = args->tensors; it < end; it++) pieces += tn_divide_up(it->count, LIST_PIECE);
    tn_block *memory = tn_pool_take(&device->pool, pieces * (int64_t)sizeof(double), device->error);
    if (!memory) return TN_FAILED;
#pragma omp parallel num_threads(tn_cpu_threads(device, pieces *LIST_PIECE))
    {
        double *partial = memory->data;
        for (const tn_floats *it = args->tensors; it < end; partial += tn_divide_up(it->count, LIST_PIECE), it++) {
#pragma omp for schedule(guided) nowait
            for (int64_t i = 0; i < it->count; i += LIST_PIECE)
                partial[i / LIST_PIECE] =
                    reduce_range(floats(it->values, 0), i, tn_min(i + LIST_PIECE, it->count), true);
        }
    }
    double total = 0;
    for (int64_t i = 0; i < pieces; i++) total += ((const double *)memory->data)[i];
    *args->out = (float)total;
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

// The product goes through the device's table, where oneDNN may have taken it over.
tn_status SIMD(matmul_with_sums)(tn_device *device, const tn_matmul_with_sums_args *args) {
    TN_TRY(SIMD(sum_rows)(device, &args->sums));
    return device->kernels.matmul(device, &args->product);
}

float SIMD(sum_of_row)(tn_matrix row, int64_t columns) { return (float)reduce_range(row, 0, columns, false); }

tn_status SIMD(row_sum)(tn_device *device, const tn_row_sum_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++)
        ((float *)args->sums.data)[i * args->sums.stride] = SIMD(sum_of_row)(at(args->x, i, 0), args->columns);
    return TN_OK;
}

tn_status SIMD(row_sum_backward)(tn_device *device, const tn_row_sum_backward_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++) {
        const vec sum = vec_all(((const float *)args->sums.data)[i * args->sums.stride]);
        for (int64_t j = 0; j < args->columns; j += LANES) row_store(at(args->x, i, 0), j, args->columns, sum);
    }
    return TN_OK;
}
