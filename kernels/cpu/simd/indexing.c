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

tn_status SIMD(permute)(tn_device *device, const tn_permute_args *args) {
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
