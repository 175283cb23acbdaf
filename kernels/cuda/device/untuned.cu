// The functions that models seldom spend time in, mostly with a thread to each element.
#include "kernels/cuda/device/pack.cuh"
#include "kernels/scalar_ops.h"

static __global__ void map_elements(const tn_map_args args) {
    FOR_EACH(index, args.rows * args.columns, 1) {
        const int64_t row = index / args.columns, column = index - row * args.columns;
        const float b = args.function < TN_MAP_SHIFT ? load(at(args.b, row), column) : 0;
        store(at(args.out, row), column, tn_map_element(args.function, load(at(args.a, row), column), b, args.factor));
    }
}

// Gemma 2 caps all of its logits, so these two take a pack at a time.
static __global__ void soft_cap(const tn_map_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        pack x = load(args.a, p);
        if (args.function == TN_MAP_SOFT_CAP) {
            UNROLLED(i, PACK) x[i] = tn_map_element(TN_MAP_SOFT_CAP, x[i], 0, args.factor);
        } else {
            const pack capped = load(args.b, p);
            UNROLLED(i, PACK) x[i] = tn_map_element(TN_MAP_SOFT_CAP_GRADIENT, x[i], capped[i], args.factor);
        }
        store(args.out, p, x);
    }
}

tn_status tn_cuda_map_elements(tn_device *device, const tn_map_args *args) {
    if (args->function == TN_MAP_SOFT_CAP || args->function == TN_MAP_SOFT_CAP_GRADIENT)
        return LAUNCH(device, soft_cap, covering(device, args->rows * packs_in(args->columns)), *args);
    return LAUNCH(device, map_elements, covering(device, args->rows * args->columns), *args);
}

static __global__ void fill(const tn_fill_args args) {
    FOR_EACH(i, args.count, 1) args.out[i] = tn_fill_element(&args, i);
}

tn_status tn_cuda_fill(tn_device *device, const tn_fill_args *args) {
    return LAUNCH(device, fill, covering(device, args->count), *args);
}
