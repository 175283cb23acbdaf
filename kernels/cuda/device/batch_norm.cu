// Sums down columns are made in chunks of rows, as columns.cuh says. All else takes a thread for each pack.
#include "kernels/cuda/device/columns.cuh"
#include "kernels/cuda/device/functions.cuh"

// This thread's rows of its block's band and chunk. `p` comes from first_in_chunk.
#define FOR_EACH_IN_CHUNK(p, rows, columns) \
    for (; (p).row < (rows) && (p).left > 0; (p).row += gridDim.x / bands_in(columns) * WARPS)

DEVICE place first_in_chunk(int64_t columns) {
    return in_band(blockIdx.x / bands_in(columns) * WARPS + warp(), blockIdx.x % bands_in(columns), columns);
}

// Into the chunk's row of `sums`. The whole block must call it.
DEVICE void store_chunk(tn_matrix sums, int64_t columns, pack sum) {
    sum = down_block(sum);
    const place p = in_band(blockIdx.x / bands_in(columns), blockIdx.x % bands_in(columns), columns);
    if (warp() == 0 && p.left > 0) store(sums, p, sum);
}

static int64_t count_chunks(int64_t rows, int64_t columns) { return tn_min(row_chunks(rows, columns), 255); }
static grid by_chunks(int64_t rows, int64_t columns) {
    return {count_chunks(rows, columns) * bands_in(columns), THREADS, DOWN_BLOCK_BYTES};
}

DEVICE pack centred(tn_matrix x, const float *mean, place p) {
    pack values = load(x, p);
    const pack means = load_under(floats(mean), p);
    UNROLLED(i, PACK) values[i] -= means[i];
    return values;
}

struct moment_chunks {
    tn_matrix sums; // [chunks,columns]: each chunk's share of the mean, or of the variance
    tn_moments_args moments;
    bool second;
};

static __global__ void moment(const moment_chunks chunks) {
    const tn_moments_args &args = chunks.moments;
    place p = first_in_chunk(args.columns);
    pack sum = {};
    FOR_EACH_IN_CHUNK(p, args.rows, args.columns) {
        pack x = chunks.second ? centred(args.x, args.mean, p) : load(args.x, p);
        if (chunks.second) x *= x;
        sum += x;
    }
    UNROLLED(i, PACK) sum[i] /= (float)args.rows;
    store_chunk(chunks.sums, args.columns, sum);
}

static tn_status find_moment(tn_device *device, const tn_moments_args *args, tn_matrix sums, bool second) {
    TN_TRY(LAUNCH(device, moment, by_chunks(args->rows, args->columns), moment_chunks{sums, *args, second}));
    const tn_sum_rows_args total = {{second ? args->variance : args->mean, TN_F32, 0},
                                    sums,
                                    count_chunks(args->rows, args->columns),
                                    args->columns,
                                    false};
    return tn_cuda_sum_rows(device, &total);
}

tn_status tn_cuda_moments(tn_device *device, const tn_moments_args *args) {
    const int64_t width = bands_in(args->columns) * BAND, chunks = count_chunks(args->rows, args->columns);
    tn_block *memory = tn_pool_take(&device->pool, chunks * width * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    tn_status status = find_moment(device, args, {memory->data, TN_F32, width}, false);
    if (status == TN_OK) status = find_moment(device, args, {memory->data, TN_F32, width}, true);
    tn_pool_give(&device->pool, memory);
    return status;
}

DEVICE pack over_deviation(const tn_batch_norm_args &args, place p, pack x) {
    const pack variance = load_under(floats(args.variance), p);
    UNROLLED(i, PACK) x[i] *= 1 / sqrtf(variance[i] + args.epsilon);
    return x;
}

DEVICE pack normalized(const tn_batch_norm_args &args, place p) {
    return over_deviation(args, p, centred(args.x, args.mean, p));
}

DEVICE pack scaled_and_shifted(const tn_batch_norm_args &args, place p, pack x) {
    x *= load_under(floats(args.weight), p);
    x += load_under(floats(args.bias), p);
    return x;
}

static __global__ void batch_norm(const tn_batch_norm_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        pack x = scaled_and_shifted(args, p, normalized(args, p));
        if (args.addend.data) x += load(args.addend, p);
        store(args.out, p, args.activation ? activate(args.activation, x) : x);
    }
}

tn_status tn_cuda_batch_norm(tn_device *device, const tn_batch_norm_args *args) {
    return LAUNCH(device, batch_norm, covering(device, args->rows * packs_in(args->columns)), *args);
}

// The sums are the weight's and the bias's gradients: first by chunks, and then in one row.
struct backward_sums {
    tn_matrix of_weight, of_bias;
    tn_batch_norm_backward_args args;
};

DEVICE pack preactivation_gradient(const tn_batch_norm_backward_args &args, place p, const pack &normal) {
    pack gradient = load(args.out_gradient, p);
    if (args.forward.activation)
        gradient *= slope(args.forward.activation, scaled_and_shifted(args.forward, p, normal));
    return gradient;
}

static __global__ void batch_norm_sums(const backward_sums sums) {
    const tn_batch_norm_args &forward = sums.args.forward;
    place p = first_in_chunk(forward.columns);
    pack of_weight = {}, of_bias = {};
    FOR_EACH_IN_CHUNK(p, forward.rows, forward.columns) {
        const pack normal = normalized(forward, p);
        pack gradient = preactivation_gradient(sums.args, p, normal);
        of_bias += gradient;
        gradient *= normal;
        of_weight += gradient;
    }
    store_chunk(sums.of_weight, forward.columns, of_weight);
    store_chunk(sums.of_bias, forward.columns, of_bias);
}

// The threads of the first row also hand the sums on.
static __global__ void batch_norm_gradients(const backward_sums sums) {
    const tn_batch_norm_backward_args &args = sums.args;
    const tn_batch_norm_args &forward = args.forward;
    const float share = args.own_moments ? 1 / (float)forward.rows : 0;
    FOR_EACH(index, (args.x_gradient.data ? forward.rows : 1) * packs_in(forward.columns), 1) {
        const place p = place_of(index, forward.columns);
        const pack of_weight = load_under(sums.of_weight, p), of_bias = load_under(sums.of_bias, p);
        if (p.row == 0 && args.weight_gradient.data)
            store_or_add(args.weight_gradient, p, of_weight, args.accumulate_weight);
        if (p.row == 0 && args.bias_gradient.data) store_or_add(args.bias_gradient, p, of_bias, args.accumulate_bias);
        if (!args.x_gradient.data) continue;
        const pack normal = normalized(forward, p);
        pack gradient = preactivation_gradient(args, p, normal);
        UNROLLED(i, PACK) gradient[i] -= (of_bias[i] + normal[i] * of_weight[i]) * share;
        gradient *= load_under(floats(forward.weight), p);
        store_or_add(args.x_gradient, p, over_deviation(forward, p, gradient), args.accumulate_x);
    }
}

// In memory [1+chunks,2*width], whose first row gets the totals.
static tn_status run_backward(tn_device *device, const tn_batch_norm_backward_args *args, tn_matrix memory) {
    const int64_t rows = args->forward.rows, columns = args->forward.columns, width = memory.stride / 2;
    const backward_sums chunks = {tn_matrix_at(memory, 1, 0), tn_matrix_at(memory, 1, width), *args},
                        totals = {memory, tn_matrix_at(memory, 0, width), *args};
    TN_TRY(LAUNCH(device, batch_norm_sums, by_chunks(rows, columns), chunks));
    const tn_sum_rows_args sums[] = {{totals.of_weight, chunks.of_weight, count_chunks(rows, columns), columns, false},
                                     {totals.of_bias, chunks.of_bias, count_chunks(rows, columns), columns, false}};
    for (const tn_sum_rows_args &sum : sums) TN_TRY(tn_cuda_sum_rows(device, &sum));
    return LAUNCH(device, batch_norm_gradients, covering(device, rows * packs_in(columns)), totals);
}

tn_status tn_cuda_batch_norm_backward(tn_device *device, const tn_batch_norm_backward_args *args) {
    const int64_t stride = 2 * bands_in(args->forward.columns) * BAND;
    const int64_t chunks = count_chunks(args->forward.rows, args->forward.columns);
    tn_block *memory = tn_pool_take(&device->pool, (1 + chunks) * stride * sizeof(float), device->error);
    const tn_status status = memory ? run_backward(device, args, {memory->data, TN_F32, stride}) : TN_FAILED;
    tn_pool_give(&device->pool, memory);
    return status;
}
