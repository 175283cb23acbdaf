// What a product does with its sums, as tn_matmul_args says, for every kernel that finishes one.
#ifndef TN_CUDA_EPILOGUE_CUH
#define TN_CUDA_EPILOGUE_CUH

#include "kernels/cuda/device/functions.cuh"

// With `stored`, the preactivation is in its place already.
DEVICE void finish_product(const tn_matmul_args &args, place p, pack x, bool stored = false) {
    if (args.bias.data) x += load_under(args.bias, p);
    if (args.activation_gradient) {
        x *= slope(args.activation, load(args.preactivation, p));
    } else if (args.activation) {
        if (!stored) store(args.preactivation, p, x);
        x = activate(args.activation, x);
    }
    if (args.addend.data) x += load(args.addend, p);
    store(args.out, p, x);
}

#endif
