// A block takes a row. It reads the row once for its sum, and again, mostly from the cache, to write the result.
#include "kernels/cuda/device/combine.cuh"
#include "kernels/cuda/device/functions.cuh"

// Each thread keeps its sum relative to the largest value that it has seen, so that no exponential overflows.
static __global__ void softmax(const tn_softmax_args args) {
    for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
        float own_top = -0x1.fffffep127F, sum = 0; // finite, so that values of minus infinity give no NaN
        FOR_EACH_PACK(p, row, args.columns, blockDim.x) {
            const pack x = load(args.x, p, -INFINITY);
            const float before = own_top;
            UNROLLED(i, PACK) own_top = fmaxf(own_top, x[i]);
            sum *= fast_exp(before - own_top);
            UNROLLED(i, PACK) sum += fast_exp(x[i] - own_top);
        }
        const float top = across_block(own_top, larger());
        const float share = 1 / across_block(sum * fast_exp(own_top - top), add());
        FOR_EACH_PACK(p, row, args.columns, blockDim.x) {
            pack x = load(args.x, p);
            UNROLLED(i, PACK) x[i] = fast_exp(x[i] - top) * share;
            store(args.out, p, x);
        }
    }
}

tn_status tn_cuda_softmax(tn_device *device, const tn_softmax_args *args) {
    return LAUNCH(device, softmax, by_rows(device, args->rows, args->columns), *args);
}

static __global__ void softmax_backward(const tn_softmax_backward_args args) {
    const tn_softmax_args &forward = args.forward;
    for (int64_t row = blockIdx.x; row < forward.rows; row += gridDim.x) {
        pack sums = {};
        FOR_EACH_PACK(p, row, forward.columns, blockDim.x) {
            pack x = load(forward.out, p);
            x *= load(args.out_gradient, p);
            sums += x;
        }
        const float expected = sum_across_block(sums);
        FOR_EACH_PACK(p, row, forward.columns, blockDim.x) {
            pack x = load(args.out_gradient, p);
            UNROLLED(i, PACK) x[i] -= expected;
            x *= load(forward.out, p);
            store(args.x_gradient, p, x);
        }
    }
}

tn_status tn_cuda_softmax_backward(tn_device *device, const tn_softmax_backward_args *args) {
    return LAUNCH(device, softmax_backward, by_rows(device, args->forward.rows, args->forward.columns), *args);
}
