#include "kernels/cpu/simd/simd.h"

INLINE void copy_row(tn_matrix to, tn_matrix from, int64_t columns, bool accumulate) {
    for (int64_t j = 0; j < columns; j += LANES)
        row_store_or_add(to, j, columns, row_load(from, j, columns), accumulate);
}

tn_status SIMD(gather)(tn_device *device, const tn_gather_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++)
        if (args->ids[i] < 0)
            for (int64_t j = 0; j < args->columns; j += LANES) row_store(at(args->x, i, 0), j, args->columns, (vec){0});
        else
            copy_row(at(args->x, i, 0), at(args->table, args->ids[i], 0), args->columns, false);
    return TN_OK;
}

// Each table row belongs to one thread, which adds to it in the order of the ids.
tn_status SIMD(scatter)(tn_device *device, const tn_scatter_args *args) {
#pragma omp parallel num_threads(tn_cpu_threads(device, args->rows * args->columns))
    {
        const int thread = omp_get_thread_num(), threads = omp_get_num_threads();
        for (const int32_t *row = args->order; row < args->order + args->rows; row++)
            if (args->ids[*row] % threads == thread)
                copy_row(at(args->table, args->ids[*row], 0), at(args->x, *row, 0), args->columns, true);
    }
    return TN_OK;
}

tn_status SIMD(patches)(tn_device *device, const tn_patches_args *args) {
    const int64_t p = args->patch, down = args->height / p, across = args->width / p;
#pragma omp parallel for collapse(2) num_threads(tn_cpu_threads(device, args->samples *down *across *p *p))
    for (int64_t sample = 0; sample < args->samples; sample++)
        for (int64_t band = 0; band < down; band++)
            for (int64_t line = 0; line < args->channels * p; line++) {
                const int64_t row = (sample * args->channels + line / p) * args->height + band * p + line % p;
                for (int64_t x = 0; x < across; x++)
                    copy_row(at(args->out, (sample * down + band) * across + x, line * p), at(args->images, row, x * p),
                             p, false);
            }
    return TN_OK;
}

// The same permutation, with neighbouring axes that stay in order as one.
static tn_permute_args merge_axes(tn_permute_args args) {
    int64_t last = 0;
    for (int64_t axis = 1; axis < args.rank; axis++) {
        if (args.strides[last] == args.strides[axis] * args.shape[axis])
            args.shape[last] *= args.shape[axis];
        else
            args.shape[++last] = args.shape[axis];
        args.strides[last] = args.strides[axis];
    }
    args.rank = last + 1;
    return args;
}

// Up to LANES rows of `to`, from as many columns of `from`.
INLINE void transpose_rows(tn_matrix to, tn_matrix from, int64_t rows, int64_t columns) {
    if (!to.data || !from.data) __builtin_unreachable(); // which spares the loops a test
    for (int64_t j = 0; j < columns; j += LANES) {
        vec block[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) block[i] = j + i < columns ? row_load(at(from, j + i, 0), 0, rows) : (vec){0};
        vec_transpose(block);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            if (i < rows) row_store(at(to, i, 0), j, columns, block[i]);
    }
}

// For a permutation whose last two axes are a matrix's transpose, as when channels move to the end or back.
static tn_status transpose(tn_device *device, const tn_permute_args *args) {
    const int64_t rows = args->shape[args->rank - 2], columns = args->shape[args->rank - 1];
    const int64_t strips = tn_divide_up(rows, LANES), step = args->strides[args->rank - 1];
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->count)) schedule(static)
    for (int64_t strip = 0; strip < args->count / (rows * columns) * strips; strip++) {
        const int64_t row = strip % strips * LANES, first = (strip / strips * rows + row) * columns;
        const tn_matrix to = {at(args->out, 0, first).data, args->out.dtype, columns},
                        from = {at(args->x, 0, tn_permuted_from(args, first)).data, args->x.dtype, step};
        if (to.dtype == TN_F32 && from.dtype == TN_F32) // as constants, which need no tests
            transpose_rows(floats(to.data, columns), floats(from.data, step), tn_min(rows - row, LANES), columns);
        else
            transpose_rows(to, from, tn_min(rows - row, LANES), columns);
    }
    return TN_OK;
}

tn_status SIMD(permute)(tn_device *device, const tn_permute_args *args) {
    const tn_permute_args merged = merge_axes(*args);
    if (merged.rank > 1 && merged.strides[merged.rank - 2] == 1 && merged.strides[merged.rank - 1] > 1)
        return transpose(device, &merged);
    const int64_t columns = args->shape[args->rank - 1], step = args->strides[args->rank - 1];
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->count)) schedule(static)
    for (int64_t first = 0; first < args->count; first += columns) {
        const tn_matrix to = at(args->out, 0, first), from = at(args->x, 0, tn_permuted_from(args, first));
        if (step == 1) copy_row(to, from, columns, false);
        for (int64_t j = 0; j < columns && step != 1; j += LANES) {
            vec x = {0};
            for (int64_t i = 0; i < tn_min(LANES, columns - j); i++)
                x[i] = from.dtype == TN_F32 ? ((float *)from.data)[(j + i) * step]
                                            : row_load(from, (j + i) * step, (j + i) * step + 1)[0];
            row_store(to, j, columns, x);
        }
    }
    return TN_OK;
}
