#include "kernels/cuda/device/columns.cuh"

static __global__ void gather(const tn_gather_args args) {
    FOR_EACH(index, args.rows * packs_in(args.columns), 1) {
        const place p = place_of(index, args.columns);
        const int32_t id = args.ids[p.row];
        store(args.x, p, id < 0 ? pack{} : load_under(at(args.table, id), p));
    }
}

tn_status tn_cuda_gather(tn_device *device, const tn_gather_args *args) {
    return LAUNCH(device, gather, covering(device, args->rows * packs_in(args->columns)), *args);
}

// One block adds up all the rows of one id, for one band of columns, so a table row has one writer.
static __global__ void scatter(const tn_scatter_args args) {
    const int64_t bands = bands_in(args.columns);
    FOR_EACH(index, args.rows * bands, THREADS) {
        const int64_t first = index / bands;
        const int32_t id = args.ids[args.order[first]];
        if (first > 0 && args.ids[args.order[first - 1]] == id) continue;
        place p = in_band(0, index % bands, args.columns);
        pack sum = {};
        for (int64_t i = first + warp(); i < args.rows && p.left > 0; i += WARPS) {
            p.row = args.order[i];
            if (args.ids[p.row] != id) break;
            sum += load(args.x, p);
        }
        sum = down_block(sum);
        p.row = id;
        if (warp() == 0 && p.left > 0) store_or_add(args.table, p, sum, true);
    }
}

tn_status tn_cuda_scatter(tn_device *device, const tn_scatter_args *args) {
    const int64_t blocks = covering(device, args->rows * bands_in(args->columns) * THREADS).blocks;
    return LAUNCH(device, scatter, {blocks, THREADS, DOWN_BLOCK_BYTES}, *args);
}

// A thread takes a pack of one line of one patch.
static __global__ void patches(const tn_patches_args args) {
    const int64_t size = args.patch, down = args.height / size, across = args.width / size,
                  lines = args.channels * size;
    FOR_EACH(index, args.samples * down * across * lines * packs_in(size), 1) {
        const place p = place_of(index, size);
        const int64_t patch = p.row / lines, line = p.row % lines, sample = patch / (down * across);
        const int64_t row =
            (sample * args.channels + line / size) * args.height + patch / across % down * size + line % size;
        store(args.out, place{patch, line * size + p.column, p.left},
              load(args.images, place{row, patch % across * size + p.column, p.left}));
    }
}

tn_status tn_cuda_patches(tn_device *device, const tn_patches_args *args) {
    return LAUNCH(device, patches,
                  covering(device, args->samples * args->channels * args->height * packs_in(args->width)), *args);
}

// A thread takes a pack of the last axis. That is often a copy, or one value spread along a row.
static __global__ void permute(const tn_permute_args args) {
    const int64_t columns = args.shape[args.rank - 1], step = args.strides[args.rank - 1];
    FOR_EACH(index, args.count / columns * packs_in(columns), 1) {
        const place p = place_of(index, columns);
        const int64_t to = p.row * columns + p.column, from = tn_permuted_from(&args, to);
        pack x;
        if (step == 1)
            x = load(args.x, place{0, from, p.left});
        else
            UNROLLED(i, PACK) x[i] = i < p.left ? load(args.x, from + i * step) : 0;
        store(args.out, place{0, to, p.left}, x);
    }
}

tn_status tn_cuda_permute(tn_device *device, const tn_permute_args *args) {
    const int64_t columns = args->shape[args->rank - 1];
    return LAUNCH(device, permute, covering(device, args->count / columns * packs_in(columns)), *args);
}
