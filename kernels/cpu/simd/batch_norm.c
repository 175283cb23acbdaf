// Sums down columns take a few rows at a time, which reads memory in order and keeps each group's sums in registers.
#include "kernels/cpu/simd/simd.h"

enum { GROUP = 8 };

// Chan's rule for the mean and the sum of squared deviations, when `added` rows join `before`. Unlike a plain sum of
// squares, it stays accurate where the mean is far larger than the deviation.
INLINE void merge(float *means, float *squares, int64_t before, vec mean, vec square, int64_t added) {
    const float share = (float)added / (float)(before + added);
    const vec step = mean - vec_load(means);
    vec_store(means, vec_load(means) + step * share);
    vec_store(squares, vec_load(squares) + square + step * ((float)before * share) * step);
}

INLINE void merge_group(tn_matrix x, int64_t rows, int64_t columns, int64_t before, float *means, float *squares) {
    if (!x.data) __builtin_unreachable(); // which spares the loops a test
    for (int64_t j = 0; j < columns; j += LANES) {
        vec values[GROUP], mean = {0}, square = {0};
        for (int64_t i = 0; i < rows; i++) mean += values[i] = row_load(at(x, i, 0), j, columns);
        mean *= 1 / (float)rows;
        for (int64_t i = 0; i < rows; i++) square += (values[i] - mean) * (values[i] - mean);
        merge(means + j, squares + j, before, mean, square, rows);
    }
}

tn_status SIMD(moments)(tn_device *device, const tn_moments_args *args) {
    const int64_t rows = args->rows, columns = args->columns;
    const int64_t chunks = row_chunks(rows), width = tn_round_up(columns, 16);
    tn_block *memory = take_floats(device, chunks * 2 * width);
    if (!memory) return TN_FAILED;
    float *all = memory->data;
#pragma omp parallel for num_threads(tn_cpu_threads(device, columns *rows)) schedule(static)
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        float *means = memset(all + chunk * 2 * width, 0, 2 * (size_t)width * sizeof *all);
        const int64_t first = chunk_start(chunk, chunks, rows), end = chunk_start(chunk + 1, chunks, rows);
        for (int64_t i = first; i < end; i += GROUP) {
            const tn_matrix x = at(args->x, i, 0);
            if (i + GROUP <= end && x.dtype == TN_F32)
                merge_group(floats(x.data, x.stride), GROUP, columns, i - first, means, means + width);
            else
                merge_group(x, tn_min(GROUP, end - i), columns, i - first, means, means + width);
        }
    }
#pragma omp parallel for num_threads(tn_cpu_threads(device, 2 * chunks * columns)) schedule(static)
    for (int64_t j = 0; j < columns; j += LANES) {
        for (int64_t chunk = 1; chunk < chunks; chunk++) {
            const int64_t first = chunk_start(chunk, chunks, rows), end = chunk_start(chunk + 1, chunks, rows);
            const float *means = all + chunk * 2 * width;
            merge(all + j, all + width + j, first, vec_load(means + j), vec_load(means + width + j), end - first);
        }
        row_store(floats(args->mean, 0), j, columns, vec_load(all + j));
        row_store(floats(args->variance, 0), j, columns, vec_load(all + width + j) / (float)rows);
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

// What the passes need of LANES columns. The last two are the backward pass's.
typedef struct column_terms {
    vec mean, scale, bias, inverse_deviation;
    vec offset, slope; // the moments take offset + slope * (x - mean) off an element's gradient
} column_terms;

// They are at the start of the block, which has room for `extra` floats after them.
static tn_block *take_terms(tn_device *device, const tn_batch_norm_args *args, int64_t extra) {
    const int64_t columns = args->columns;
    tn_block *memory = take_floats(device, tn_divide_up(columns, LANES) * (int64_t)(sizeof(column_terms) / 4) + extra);
    for (int64_t j = 0; memory && j < columns; j += LANES) {
        const vec inverse = 1 / vec_sqrt(row_load(floats(args->variance, 0), j, columns) + args->epsilon);
        ((column_terms *)memory->data)[j / LANES] = (column_terms){
            row_load(floats(args->mean, 0), j, columns), row_load(floats(args->weight, 0), j, columns) * inverse,
            row_load(floats(args->bias, 0), j, columns), .inverse_deviation = inverse};
    }
    return memory;
}

// Runs work(args, ...) with ResNet's types and activations as constants, so that its loops have no tests of them.
#define SPECIALIZED(work, all_fp32, activation, ...)                  \
    (!(all_fp32)               ? work(__VA_ARGS__, false, activation) \
     : (activation) == TN_RELU ? work(__VA_ARGS__, true, TN_RELU)     \
     : !(activation)           ? work(__VA_ARGS__, true, 0)           \
                               : work(__VA_ARGS__, false, activation))

INLINE tn_matrix known(tn_matrix matrix, bool fp32) { return fp32 ? floats(matrix.data, matrix.stride) : matrix; }

INLINE void normalize_rows(const tn_batch_norm_args *args, const column_terms *terms, int64_t first, int64_t end,
                           bool fp32, int32_t activation) {
    const tn_matrix out = known(args->out, fp32), x = known(args->x, fp32), addend = known(args->addend, fp32);
    const int64_t columns = args->columns;
    for (int64_t i = first; i < end; i++)
        for (int64_t j = 0; j < columns; j += LANES) {
            const column_terms *of = &terms[j / LANES];
            vec value = (row_load(at(x, i, 0), j, columns) - of->mean) * of->scale + of->bias;
            if (addend.data) value += row_load(at(addend, i, 0), j, columns);
            row_store(at(out, i, 0), j, columns, activation ? vec_activate(activation, value) : value);
        }
}

tn_status SIMD(batch_norm)(tn_device *device, const tn_batch_norm_args *args) {
    tn_block *memory = take_terms(device, args, 0);
    if (!memory) return TN_FAILED;
    const bool fp32 = is_fp32(args->out) && is_fp32(args->x) && is_fp32(args->addend);
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i += GROUP)
        SPECIALIZED(normalize_rows, fp32, args->activation, args, memory->data, i, tn_min(i + GROUP, args->rows));
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

// From the output's gradient to the preactivation's, which is made again and not kept.
INLINE vec before_activation(vec gradient, vec centred, const column_terms *of, int32_t activation) {
    return activation ? gradient * vec_slope(activation, centred * of->scale + of->bias) : gradient;
}

// Adds the rows' shares of the weight's and the bias's gradients to two rows of whole vectors.
INLINE void sum_gradients(const tn_batch_norm_backward_args *args, const column_terms *terms, int64_t first,
                          int64_t end, tn_matrix sums, bool fp32, int32_t activation) {
    const tn_matrix x = known(args->forward.x, fp32), of_out = known(args->out_gradient, fp32);
    const int64_t columns = args->forward.columns;
    for (int64_t j = 0; j < columns; j += LANES) {
        const column_terms *of = &terms[j / LANES];
        vec of_weight = {0}, of_bias = {0};
        for (int64_t i = first; i < end; i++) {
            const vec centred = row_load(at(x, i, 0), j, columns) - of->mean;
            const vec gradient = before_activation(row_load(at(of_out, i, 0), j, columns), centred, of, activation);
            of_weight += gradient * centred;
            of_bias += gradient;
        }
        float *weight = (float *)sums.data + j, *bias = weight + sums.stride;
        vec_store(weight, vec_load(weight) + of_weight * of->inverse_deviation);
        vec_store(bias, vec_load(bias) + of_bias);
    }
}

INLINE void input_gradients(const tn_batch_norm_backward_args *args, const column_terms *terms, int64_t first,
                            int64_t end, bool fp32, int32_t activation) {
    const tn_matrix x = known(args->forward.x, fp32), of_out = known(args->out_gradient, fp32),
                    of_x = known(args->x_gradient, fp32);
    const int64_t columns = args->forward.columns;
    const bool accumulate = args->accumulate_x;
    for (int64_t i = first; i < end; i++)
        for (int64_t j = 0; j < columns; j += LANES) {
            const column_terms *of = &terms[j / LANES];
            const vec centred = row_load(at(x, i, 0), j, columns) - of->mean;
            const vec gradient = before_activation(row_load(at(of_out, i, 0), j, columns), centred, of, activation);
            row_store_or_add(at(of_x, i, 0), j, columns, (gradient - of->offset - centred * of->slope) * of->scale,
                             accumulate);
        }
}

// Of sums [chunks*2,columns].
static void total_gradients(tn_device *device, const tn_batch_norm_backward_args *args, column_terms *terms,
                            tn_matrix sums, int64_t chunks) {
    const int64_t columns = args->forward.columns;
    const float share = args->own_moments ? 1 / (float)args->forward.rows : 0;
#pragma omp parallel for num_threads(tn_cpu_threads(device, 2 * chunks * columns)) schedule(static)
    for (int64_t j = 0; j < columns; j += LANES) {
        vec of_weight = {0}, of_bias = {0};
        for (int64_t chunk = 0; chunk < chunks; chunk++) {
            of_weight += vec_load((float *)sums.data + 2 * chunk * sums.stride + j);
            of_bias += vec_load((float *)sums.data + (2 * chunk + 1) * sums.stride + j);
        }
        if (args->weight_gradient.data)
            row_store_or_add(args->weight_gradient, j, columns, of_weight, args->accumulate_weight);
        if (args->bias_gradient.data) row_store_or_add(args->bias_gradient, j, columns, of_bias, args->accumulate_bias);
        terms[j / LANES].offset = of_bias * share;
        terms[j / LANES].slope = of_weight * share * terms[j / LANES].inverse_deviation;
    }
}

tn_status SIMD(batch_norm_backward)(tn_device *device, const tn_batch_norm_backward_args *args) {
    const int64_t rows = args->forward.rows, columns = args->forward.columns;
    const int64_t chunks = row_chunks(rows), width = tn_round_up(columns, 16);
    const int32_t activation = args->forward.activation;
    const bool fp32 = is_fp32(args->forward.x) && is_fp32(args->out_gradient) && is_fp32(args->x_gradient);
    tn_block *memory = take_terms(device, &args->forward, chunks * 2 * width);
    if (!memory) return TN_FAILED;
    column_terms *terms = memory->data;
    const tn_matrix sums = floats((float *)(terms + tn_divide_up(columns, LANES)), width);
#pragma omp parallel for num_threads(tn_cpu_threads(device, columns *rows)) schedule(static)
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        const tn_matrix own = at(sums, 2 * chunk, 0);
        memset(own.data, 0, 2 * (size_t)width * sizeof(float));
        const int64_t end = chunk_start(chunk + 1, chunks, rows);
        for (int64_t i = chunk_start(chunk, chunks, rows); i < end; i += GROUP)
            SPECIALIZED(sum_gradients, fp32, activation, args, terms, i, tn_min(i + GROUP, end), own);
    }
    total_gradients(device, args, terms, sums, chunks);
    const int64_t wanted = args->x_gradient.data ? rows : 0;
#pragma omp parallel for num_threads(tn_cpu_threads(device, columns *wanted)) schedule(static)
    for (int64_t i = 0; i < wanted; i += GROUP)
        SPECIALIZED(input_gradients, fp32, activation, args, terms, i, tn_min(i + GROUP, rows));
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}
