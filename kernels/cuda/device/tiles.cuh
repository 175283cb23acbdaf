// Tiles of 16-bit values in shared memory, and products of them on tensor cores, for a block of four warps. Attention
// and our own matrix products are made of these.
#ifndef TN_CUDA_TILES_CUH
#define TN_CUDA_TILES_CUH

#include "kernels/cuda/device/pack.cuh"

constexpr int TILE_WARPS = 4, TILE_THREADS = TILE_WARPS * WARP;

// Each row has its 16-byte pieces in another order, which puts the eight rows of a matrix into different banks. Padding
// would do that too, but two blocks would no longer fit into the 100 KB of a consumer card.
template <int ROWS, int D> struct tile {
    static constexpr int SHUFFLED = 8 * PACK; // the pieces change places within so many columns
    static_assert(D % SHUFFLED == 0);
    uint16_t values[ROWS * D];
    // Of row `top + row` and column `left + column`. `top` is a multiple of 8, and `left` one of SHUFFLED. They are
    // usually constants, so that many accesses share one address in a register.
    DEVICE uint16_t *at(int top, int left, int row, int column) const {
        return (uint16_t *)values + (top * D + left) + (row * D + (column ^ (row & 7) * PACK));
    }
};

// A warp's fp32 sums, [16 x M, COLUMNS]. Element [m][n][i] is in the row that row_of gives and the column of column_of.
template <int M, int COLUMNS> using sums = float[M][COLUMNS / 8][4];

DEVICE int row_of(int m, int half) { return m * 16 + half * 8 + lane() / 4; }
DEVICE int column_of(int n, int i) { return n * 8 + lane() % 4 * 2 + i % 2; }

// ---- from global memory ----

// Where a pack of a tile comes from. One that is not present is zeros.
struct source {
    const uint16_t *data;
    bool present;
};

// Starts the whole block's copy, from locate(row, column). All of a thread's packs are in one column.
template <int ROWS, int D, class Locate> DEVICE void fetch_from(tile<ROWS, D> &to, Locate locate) {
    constexpr int ACROSS = D / PACK, AT_ONCE = TILE_THREADS / ACROSS;
    const int row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * PACK;
    UNROLLED(i, ROWS / AT_ONCE) {
        const source from = locate(i * AT_ONCE + row, column);
        copy_async(to.at(i * AT_ONCE / 8 * 8, 0, i * AT_ONCE % 8 + row, column), from.data, from.present);
    }
}

// A part of a matrix whose rows start on 16 bytes and are whole packs.
struct region {
    uint16_t *data;
    int64_t stride;
    int rows, columns;
};

// What lies outside the region is zero.
template <int ROWS, int D> DEVICE void fetch(tile<ROWS, D> &to, region from) {
    constexpr int ACROSS = D / PACK, AT_ONCE = TILE_THREADS / ACROSS;
    const int first = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * PACK;
    const int rows = column < from.columns ? from.rows - first : 0;
    const uint16_t *next = from.data + first * from.stride + column;
    fetch_from(to, [&](int row, int) {
        const source found = {next, row - first < rows};
        next += AT_ONCE * from.stride;
        return found;
    });
}

// Calls use(step, buffer) for each step, while start(step, buffer) fills the other buffer for the next. One barrier a
// step is enough: past it, this step's copies are in, and every warp has finished with the last step's buffer.
template <class Start, class Use> DEVICE void stream(int steps, Start start, Use use) {
    start(0, 0);
    for (int step = 0; step < steps; step++) {
        wait_for_copies();
        __syncthreads();
        if (step + 1 < steps) start(step + 1, (step + 1) % 2);
        use(step, step % 2);
    }
}

// ---- products ----

// The 16 x 16 square at (top, left), in the order of a left operand or, if RIGHT, of two right operands. The inner
// dimension runs along the tile's rows if ALONG, and otherwise down its columns.
template <bool RIGHT, bool ALONG, int ROWS, int D>
DEVICE void load_square(uint32_t (&out)[4], const tile<ROWS, D> &from, int top, int left) {
    const int odd = lane() / 8 % 2 * 8, late = lane() / 16 * 8, within = left & (from.SHUFFLED - 1);
    const bool down_first = RIGHT != ALONG;
    load_matrices<!ALONG>(
        out, from.at(top, left - within, lane() % 8 + (down_first ? odd : late), within + (down_first ? late : odd)));
}

// out += a b, for 16 of the inner dimension and the columns of b from `first` on.
template <tn_dtype TYPE, bool ALONG, int M, int EIGHTS, int ROWS, int D>
DEVICE void add_squares(float (&out)[M][EIGHTS][4], const uint32_t (&a)[M][4], const tile<ROWS, D> &b, int inner,
                        int first) {
    UNROLLED(n, EIGHTS / 2) {
        uint32_t square[4];
        load_square<true, ALONG>(square, b, ALONG ? first + n * 16 : inner, ALONG ? inner : first + n * 16);
        UNROLLED(m, M) {
            multiply_add<TYPE>(out[m][2 * n], a[m], square[0], square[1]);
            multiply_add<TYPE>(out[m][2 * n + 1], a[m], square[2], square[3]);
        }
    }
}

// out += a b, for the part of that product that starts at (row, column). A tile is [outer,inner] if it is ALONG, and
// otherwise [inner,outer].
template <tn_dtype TYPE, bool A_ALONG, bool B_ALONG, int M, int EIGHTS, int ROWS, int D, class B>
DEVICE void add_product(float (&out)[M][EIGHTS][4], const tile<ROWS, D> &a, const B &b, int row, int column) {
    UNROLLED(k, (A_ALONG ? D : ROWS) / 16) {
        uint32_t squares[M][4];
        UNROLLED(m, M)
            load_square<false, A_ALONG>(squares[m], a, A_ALONG ? row + m * 16 : k * 16,
                                        A_ALONG ? k * 16 : row + m * 16);
        add_squares<TYPE, B_ALONG>(out, squares, b, k * 16, column);
    }
}

// out += weights b, for the columns of b from `first` on. Two neighbouring pieces of sums are laid out just as one left
// operand is.
template <tn_dtype TYPE, int M, int EIGHTS, int N, int D>
DEVICE void add_weighted(float (&out)[M][EIGHTS][4], const sums<M, N> &weights, const tile<N, D> &b, int first = 0) {
    UNROLLED(k, N / 16) {
        uint32_t a[M][4];
        UNROLLED(m, M)
            UNROLLED(i, 4)
                a[m][i] = narrow(TYPE, weights[m][2 * k + i / 2][i % 2 * 2], weights[m][2 * k + i / 2][i % 2 * 2 + 1]);
        add_squares<TYPE, false>(out, a, b, k * 16, first);
    }
}

#endif
