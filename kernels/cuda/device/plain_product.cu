// The product of last resort, for whatever cuBLASLt cannot do. It takes any sizes, types and alignment, uses no tensor
// cores, and adds each sum's terms in order.
#include "kernels/cuda/device/pack.cuh"

// A block makes a square of the output. Each warp takes a few of its rows, and each lane a column.
constexpr int SIDE = WARP, WARPS = THREADS / WARP, OWN_ROWS = SIDE / WARPS;
typedef float square[SIDE][SIDE + 1]; // padded, so that a column lies in all banks

struct product_args {
    tn_matmul_args product;
    tn_batching batching;
};

DEVICE tn_matrix of_set(tn_matrix matrix, int64_t set, int64_t step) { return at(matrix, 0, set * step); }

// to[i][j] = element (row + i, column + j) of a matrix of that size, or 0 outside it. Lanes read neighbours in memory.
DEVICE void fetch(square &to, tn_matrix from, bool transposed, int64_t row, int64_t column, int64_t rows,
                  int64_t columns) {
    for (int line = warp(); line < SIDE; line += WARPS) {
        const int i = transposed ? lane() : line, j = transposed ? line : lane();
        const int64_t r = row + i, c = column + j;
        to[i][j] = r >= rows || c >= columns ? 0 : transposed ? load(at(from, c), r) : load(at(from, r), c);
    }
}

static __global__ void plain_product(const product_args all) {
    const tn_matmul_args &args = all.product;
    square &of_a = ((square *)shared_memory())[0], &of_b = ((square *)shared_memory())[1];
    const int64_t across = tn_divide_up(args.n, SIDE), down = tn_divide_up(args.m, SIDE);
    const int64_t set = blockIdx.x / across / down, row = blockIdx.x / across % down * SIDE,
                  column = blockIdx.x % across * SIDE;
    float sums[OWN_ROWS] = {};
    for (int64_t inner = 0; inner < args.k; inner += SIDE) {
        fetch(of_a, of_set(args.a, set, all.batching.a), args.transpose_a, row, inner, args.m, args.k);
        fetch(of_b, of_set(args.b, set, all.batching.b), args.transpose_b, inner, column, args.k, args.n);
        __syncthreads();
        for (int term = 0; term < SIDE; term++)
            UNROLLED(i, OWN_ROWS) sums[i] += of_a[warp() * OWN_ROWS + i][term] * of_b[term][lane()];
        __syncthreads();
    }
    UNROLLED(i, OWN_ROWS) {
        const int64_t r = row + warp() * OWN_ROWS + i, c = column + lane();
        if (r >= args.m || c >= args.n) continue;
        const float addend = args.addend.data ? load(at(of_set(args.addend, set, all.batching.out), r), c) : 0;
        store(at(of_set(args.out, set, all.batching.out), r), c, all.batching.scale * sums[i] + addend);
    }
}

tn_status tn_cuda_plain_product(tn_device *device, const tn_matmul_args *args, const tn_batching *batching) {
    const int64_t blocks = batching->count * tn_divide_up(args->m, SIDE) * tn_divide_up(args->n, SIDE);
    return LAUNCH(device, plain_product, {blocks, THREADS, 2 * sizeof(square)}, product_args{*args, *batching});
}
