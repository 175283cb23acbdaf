// Our own matrix product on tensor cores, for what cuBLASLt cannot take in one launch. A block makes a square of the
// output, SIDE wide, and each of its warps a quarter of that.
//
// An operand is whatever fills its tiles: a dense matrix, 4-bit codes, or the windows of images. It has
//     ALONG                 whether the inner dimension runs along its rows in memory, and so in its tiles
//     start(tile, inner)    begins to fetch the tile for that part of the inner dimension
//     land(tile)            finishes what asynchronous copies cannot, after the work on the last tile has hidden the
//     wait
//
// Where there are too few squares to fill a card, several blocks split a square's inner dimension. The shape alone
// decides how, and their sums are added in order, so the result repeats bit for bit.
#ifndef TN_CUDA_TILE_PRODUCT_CUH
#define TN_CUDA_TILE_PRODUCT_CUH

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/last_block.cuh"
#include "kernels/cuda/device/tiles.cuh"

constexpr int DEPTH = 64; // of a tile, in the inner dimension
constexpr int SMALL_SIDE = TN_CUDA_THIN, LARGE_SIDE = 128;

template <int SIDE> constexpr int RESIDENT_BLOCKS = SIDE == SMALL_SIDE ? 4 : 2; // that must fit in the registers

template <int SIDE, bool ALONG> using operand_tile = std::conditional_t<ALONG, tile<SIDE, DEPTH>, tile<DEPTH, SIDE>>;
template <int SIDE> using quarter = sums<SIDE / 32, SIDE / 2>;

template <int SIDE> union square_memory {
    uint16_t operands[2][2][SIDE * DEPTH]; // a's two buffers, and b's
    float sums[SIDE * SIDE];

    template <class Operand> DEVICE operand_tile<SIDE, Operand::ALONG> &tile_of(int operand, int buffer) {
        return *(operand_tile<SIDE, Operand::ALONG> *)operands[operand][buffer];
    }
    // Shuffled as a tile's rows are.
    DEVICE float *sum_at(int row, int column) { return sums + row * SIDE + (column ^ (row & 3) * PACK); }
};

struct splitting {
    int splits = 1, depth = 0; // blocks for a square, and if several, how much of the inner dimension each takes
    float *parts = nullptr;    // [squares,splits,SIDE,SIDE]
    unsigned *counters = nullptr;
};

// A block's work.
struct share {
    int row, column, rows, columns; // of the output
    int first, end;                 // of the inner dimension
    unsigned square, split;
};

template <int SIDE> TN_PORTABLE int64_t squares_in(const tn_matmul_args &args) {
    return tn_divide_up(args.m, SIDE) * tn_divide_up(args.n, SIDE);
}

template <int SIDE> DEVICE share share_of(const tn_matmul_args &args, const splitting &how, unsigned block) {
    const unsigned square = block / how.splits, split = block % how.splits,
                   across = ((unsigned)args.n + SIDE - 1) / SIDE;
    const int row = square / across * SIDE, column = square % across * SIDE, first = split * how.depth;
    return {row,
            column,
            (int)tn_min(args.m - row, SIDE),
            (int)tn_min(args.n - column, SIDE),
            first,
            (int)split + 1 < how.splits ? first + how.depth : (int)args.k,
            square,
            split};
}

// `outer` of a matrix's rows if ALONG, and otherwise of its columns, from `first` on.
template <bool INNER_ALONG> struct dense_operand {
    static constexpr bool ALONG = INNER_ALONG;
    uint16_t *data;
    int64_t stride;
    int outer, end;

    DEVICE dense_operand(tn_matrix matrix, int first, int outer, int end)
        : data((uint16_t *)matrix.data + first * (ALONG ? matrix.stride : 1)), stride(matrix.stride), outer(outer),
          end(end) {}

    template <class Tile> DEVICE void start(Tile &to, int inner) const {
        fetch(to, ALONG ? region{data + inner, stride, outer, end - inner}
                        : region{data + inner * stride, stride, end - inner, outer});
    }
    template <class Tile> DEVICE void land(Tile &) const {}
};

template <int SIDE> DEVICE int quarter_row() { return warp() / 2 * (SIDE / 2); }
template <int SIDE> DEVICE int quarter_column() { return warp() % 2 * (SIDE / 2); }

template <tn_dtype TYPE, int SIDE, class A, class B>
DEVICE void multiply(quarter<SIDE> &out, square_memory<SIDE> &memory, const share &own, A a, B b) {
    const int steps = (own.end - own.first + DEPTH - 1) / DEPTH;
    const bool idle = quarter_row<SIDE>() >= own.rows || quarter_column<SIDE>() >= own.columns;
    const auto land = [&](int buffer) {
        a.land(memory.template tile_of<A>(0, buffer));
        b.land(memory.template tile_of<B>(1, buffer));
    };
    const auto start = [&](int step, int buffer) {
        a.start(memory.template tile_of<A>(0, buffer), own.first + step * DEPTH);
        b.start(memory.template tile_of<B>(1, buffer), own.first + step * DEPTH);
        if (step == 0) land(buffer);
    };
    stream(steps, start, [&](int step, int buffer) {
        if (!idle)
            add_product<TYPE, A::ALONG, B::ALONG>(out, memory.template tile_of<A>(0, buffer),
                                                  memory.template tile_of<B>(1, buffer), quarter_row<SIDE>(),
                                                  quarter_column<SIDE>());
        if (step + 1 < steps) land(1 - buffer);
    });
}

// Calls use(row, column) for this thread's packs of the square.
template <class Use> DEVICE void for_each_pack_of(const share &own, Use use) {
    const unsigned across = (own.columns + PACK - 1) / PACK;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < own.rows * across; i += TILE_THREADS) use(i / across, i % across * PACK);
}

// The epilogue has one load under way at a time, so its addend is sent for while the product is made.
DEVICE void prefetch_addend(const tn_matmul_args &args, const share &own) {
    if (!args.addend.data || own.split) return;
    for_each_pack_of(own,
                     [&](int row, int column) { prefetch(at(args.addend, own.row + row, own.column + column).data); });
}

// By way of shared memory, so that each thread finishes whole packs. `memory` must be at its start.
template <int SIDE>
DEVICE void finish_square(const tn_matmul_args &args, const splitting &how, square_memory<SIDE> &memory,
                          const share &own, const quarter<SIDE> &out) {
    __syncthreads();
    UNROLLED(m, SIDE / 32)
        UNROLLED(n, SIDE / 16)
            UNROLLED(half, 2)
                *(float2 *)memory.sum_at(quarter_row<SIDE>() + row_of(m, half),
                                         quarter_column<SIDE>() + column_of(n, 0)) = {out[m][n][2 * half],
                                                                                      out[m][n][2 * half + 1]};
    __syncthreads();
    const auto part_at = [&](int split, int row, int column) {
        return how.parts + (((int64_t)own.square * how.splits + split) * SIDE + row) * SIDE + column;
    };
    if (how.splits > 1) {
        for_each_pack_of(own, [&](int row, int column) {
            store_aligned(part_at(own.split, row, column), load_aligned(memory.sum_at(row, column)));
        });
        if (!is_last_block(how.counters + own.square, how.splits)) return;
    }
    for_each_pack_of(own, [&](int row, int column) {
        pack sum = {};
        if (how.splits == 1) sum = load_aligned(memory.sum_at(row, column));
#pragma unroll 4
        for (int split = 0; split < (how.splits > 1 ? how.splits : 0); split++)
            sum += load_aligned(part_at(split, row, column));
        finish_product(args, {own.row + row, own.column + column, own.columns - column}, sum);
    });
}

// Calls launch(how) for a single product.
template <int SIDE, class Launch>
tn_status with_splitting(tn_device *device, const tn_matmul_args &args, Launch launch) {
    // About as many blocks as run at once on a large card. Each must do enough to be worth the write of its sums.
    constexpr int BLOCKS = SIDE == SMALL_SIDE ? 512 : 256, MOST_SPLITS = 64, LEAST_DEPTH = 4 * DEPTH;
    const int64_t squares = squares_in<SIDE>(args);
    const int64_t wanted = tn_min(tn_min(BLOCKS / squares, args.k / LEAST_DEPTH), MOST_SPLITS);
    if (wanted <= 1) return launch(splitting{});
    const int64_t depth = tn_round_up(tn_divide_up(args.k, wanted), DEPTH), splits = tn_divide_up(args.k, depth);
    tn_block *memory = tn_pool_take(&device->pool, squares * splits * SIDE * SIDE * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    const tn_status status = launch(splitting{(int)splits, (int)depth, (float *)memory->data, counters_of(device)});
    tn_pool_give(&device->pool, memory);
    return status;
}

#endif
