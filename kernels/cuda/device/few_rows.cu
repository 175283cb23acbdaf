// Products of a few rows, as in generation. Their time is that of reading the weight, so it is read once, in whatever
// type it is stored, straight into registers and with many loads under way.
//
// A block makes 16 of the output's columns, and its warps take turns along the inner dimension. So the order of a sum
// depends on that dimension alone, and a row's result does not depend on the other rows.
#include "kernels/cuda/device/codes.cuh"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/product_list.cuh"

constexpr int ROWS = TN_CUDA_FEW_ROWS, COLUMNS = 16, WARPS = THREADS / WARP;
constexpr int SHARING = 4; // lanes to a column. In a turn, each reads a strip of its weights, which has PACKS packs

struct few_rows_memory {
    level_table table;
    listed_product product;
    float by_warp[WARPS][ROWS][COLUMNS];
};

// A strip that lies past the end of the inner dimension is read from before it, and then made zeros. So no load is
// conditional, and the rows' values need no mask.

// A column's weights of 16 or 32 bits. Unless they lie ALONG a row in memory, they are read one at a time, and the
// lanes with other columns use the rest of each sector.
template <class Element, bool ALONG> struct dense_strip {
    static constexpr int PIECES = sizeof(Element) / 2, PACKS = ALONG ? 4 / PIECES : 1;
    const Element *weights;
    int64_t step; // from one to the next
    tn_dtype dtype;
    uint4 bits[PACKS][PIECES];

    DEVICE dense_strip(const few_rows_memory &memory, int64_t column) {
        const tn_matmul_args &args = memory.product.args;
        weights = (const Element *)args.b.data + (ALONG ? column * args.b.stride : column);
        step = ALONG ? 1 : args.b.stride, dtype = args.b.dtype;
    }

    // Where pack i starts. Neighbouring lanes read neighbouring memory.
    static DEVICE int start(int turn, int i) { return turn + (i * SHARING + lane() % SHARING) * PACK; }
    static DEVICE int start_within(int turn, int i, int k) { return smaller()(start(turn, i), k - PACK); }

    DEVICE void read(int turn, int k) {
        UNROLLED(i, PACKS) {
            const Element *first = weights + start_within(turn, i, k) * step;
            uint32_t words[4 * PIECES] = {};
            UNROLLED(j, ALONG ? 0 : PACK)
                words[j * PIECES / 2] |= (uint32_t)__ldg(first + j * step) << j * PIECES % 2 * 16;
            UNROLLED(j, PIECES) {
                bits[i][j] = ALONG ? __ldg((const uint4 *)first + j)
                                   : uint4{words[4 * j], words[4 * j + 1], words[4 * j + 2], words[4 * j + 3]};
                if (start(turn, i) >= k) bits[i][j] = {};
            }
        }
    }

    // Whether they must pass through the other 16-bit type to become this one.
    DEVICE bool is_foreign(tn_dtype wanted) const { return PIECES == 1 && dtype != wanted; }

    DEVICE pack values(int i) const {
        if (PIECES == 1) return widen(dtype, bits[i][0]);
        const uint4 low = bits[i][0], high = bits[i][PIECES - 1];
        const uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        pack x;
        UNROLLED(j, PACK) x[j] = __uint_as_float(words[j]);
        return x;
    }

    DEVICE uint4 narrowed(int i, bool foreign, tn_dtype wanted) const {
        if (PIECES == 2) return narrow(wanted, values(i));
        return foreign ? narrow(wanted, widen(other_16_bit(wanted), bits[i][0])) : bits[i][0];
    }
};

struct coded_strip {
    static constexpr int PACKS = coded_run::PACKS;
    const level_table &table;
    const void *codes;
    tn_quantization how;
    int64_t first;
    coded_run run = {};

    DEVICE coded_strip(const few_rows_memory &memory, int64_t column)
        : table(memory.table), codes(memory.product.args.b.data), how(memory.product.args.quantization),
          first(column * memory.product.args.b.stride) {}

    static DEVICE int start(int turn) { return turn + lane() % SHARING * PACKS * PACK; }
    static DEVICE int start_within(int turn, int i, int k) {
        return smaller()(start(turn), k - PACKS * PACK) + i * PACK;
    }

    DEVICE void read(int turn, int k) {
        run = load_run(codes, how, first + start_within(turn, 0, k), true);
        if (start(turn) >= k) run.scale = 0;
    }

    DEVICE bool is_foreign(tn_dtype wanted) const { return needs_rounding(how, wanted); }
    DEVICE pack values(int i) const { return table.decode(run.words[i], run.scale, how.rounding); }
    DEVICE uint4 narrowed(int i, bool foreign, tn_dtype wanted) const {
        return narrow(wanted, table.decode(run.words[i], run.scale, foreign ? other_16_bit(wanted) : tn_dtype{TN_F32}));
    }
};

// Calls use(strips, turn) for each of the warp's turns. A lane has the columns lane / 4 and lane / 4 + 8.
template <class Strip, class Use> DEVICE void take_turns(const few_rows_memory &memory, int64_t first, Use use) {
    constexpr int TURN = SHARING * Strip::PACKS * PACK;
    const tn_matmul_args &args = memory.product.args;
    const int64_t column = first + lane() / SHARING;
    Strip strips[] = {{memory, tn_min(column, args.n - 1)}, {memory, tn_min(column + 8, args.n - 1)}};
    for (int turn = warp() * TURN, k = (int)args.k; turn < k; turn += WARPS * TURN) {
        UNROLLED(half, 2) strips[half].read(turn, k);
        use(strips, turn);
    }
}

// On tensor cores, with the weights as the left operand. The terms of a sum may come in any order that both operands
// share, so a lane's packs serve as they are.
template <tn_dtype TYPE, class Strip> DEVICE void sum_narrow(few_rows_memory &memory, int64_t first) {
    const tn_matmul_args &args = memory.product.args;
    const int m = (int)args.m, k = (int)args.k;
    const uint16_t *rows[ROWS / 8];
    UNROLLED(group, ROWS / 8)
        rows[group] = (const uint16_t *)args.a.data + tn_min(group * 8 + lane() / SHARING, m - 1) * args.a.stride;
    float sums[ROWS / 8][4] = {};
    take_turns<Strip>(memory, first, [&](const Strip(&strips)[2], int turn) {
        uint4 x[Strip::PACKS], weights[Strip::PACKS][2];
        const auto read_group = [&](int group) {
            UNROLLED(i, Strip::PACKS) x[i] = __ldg((const uint4 *)(rows[group] + Strip::start_within(turn, i, k)));
        };
        read_group(0);
        with_choice(strips[0].is_foreign(TYPE), [&](auto foreign) {
            UNROLLED(i, Strip::PACKS)
                UNROLLED(half, 2) weights[i][half] = strips[half].narrowed(i, foreign.value, TYPE);
        });
        UNROLLED(group, ROWS / 8) {
            if (group > 0 && group * 8 >= m) break;
            if (group > 0) read_group(group);
            UNROLLED(i, Strip::PACKS) {
                const uint4 upper = weights[i][0], lower = weights[i][1];
                multiply_add<TYPE>(sums[group], {upper.x, lower.x, upper.y, lower.y}, x[i].x, x[i].y);
                multiply_add<TYPE>(sums[group], {upper.z, lower.z, upper.w, lower.w}, x[i].z, x[i].w);
            }
        }
    });
    UNROLLED(group, ROWS / 8)
        UNROLLED(i, 4)
            memory.by_warp[warp()][group * 8 + lane() % 4 * 2 + i % 2][i / 2 * 8 + lane() / 4] = sums[group][i];
}

template <class Strip> DEVICE void sum_wide(few_rows_memory &memory, int64_t first) {
    const tn_matmul_args &args = memory.product.args;
    const int m = (int)args.m, k = (int)args.k;
    const tn_matrix a = args.a;
    float sums[ROWS][2] = {};
    take_turns<Strip>(memory, first, [&](const Strip(&strips)[2], int turn) {
        UNROLLED(i, Strip::PACKS) {
            const pack weights[] = {strips[0].values(i), strips[1].values(i)};
            const float *from = (const float *)a.data + Strip::start_within(turn, i, k);
            UNROLLED(row, ROWS) {
                if (row > 0 && row >= m) break;
                const pack x = load_aligned(from + row * a.stride);
                UNROLLED(half, 2)
                    UNROLLED(j, PACK) sums[row][half] += x[j] * weights[half][j];
            }
        }
    });
    UNROLLED(row, ROWS)
        UNROLLED(half, 2) {
            if (row >= m) continue;
            const float sum = across_lanes<SHARING>(sums[row][half], add());
            if (lane() % SHARING == 0) memory.by_warp[warp()][row][half * 8 + lane() / SHARING] = sum;
        }
}

template <tn_dtype TYPE, class Strip> DEVICE void sum_by_warp(few_rows_memory &memory, int64_t first) {
    if constexpr (TYPE == TN_F32)
        sum_wide<Strip>(memory, first);
    else
        sum_narrow<TYPE, Strip>(memory, first);
}

// Hot: 16-byte loads, 16 warps.
template <tn_dtype TYPE, int WEIGHT_BITS>
static __global__ void __launch_bounds__(THREADS, 2) few_rows(const product_list list) {
    few_rows_memory &memory = *(few_rows_memory *)shared_memory();
    const int64_t first = (int64_t)find_product(list, memory.product) * COLUMNS;
    const tn_matmul_args &args = memory.product.args;
    if constexpr (WEIGHT_BITS == 4) {
        memory.table.fill(args.quantization);
        __syncthreads();
        sum_by_warp<TYPE, coded_strip>(memory, first);
    } else {
        using Element = std::conditional_t<WEIGHT_BITS == 16, uint16_t, uint32_t>;
        with_choice(args.transpose_b,
                    [&](auto along) { sum_by_warp<TYPE, dense_strip<Element, along.value>>(memory, first); });
    }
    __syncthreads();
    const int row = threadIdx.x / (COLUMNS / PACK), column = threadIdx.x % (COLUMNS / PACK) * PACK;
    if (row >= args.m || first + column >= args.n) return;
    pack sum = {};
    UNROLLED(i, WARPS)
        UNROLLED(j, PACK) sum[j] += memory.by_warp[i][row][column + j];
    finish_product(args, {row, first + column, args.n - first - column}, sum);
}

template <tn_dtype TYPE> static tn_status run(tn_device *device, const tn_grouped_matmul_args *group) {
    const tn_dtype stored = group->products->b.dtype;
    const auto blocks_of = [](const tn_matmul_args &args) { return tn_divide_up(args.n, COLUMNS); };
    return launch_list(device, group, blocks_of, [&](const product_list &list, int64_t blocks) {
        const grid shape = {blocks, THREADS, sizeof(few_rows_memory)};
        return stored == TN_4_BIT ? LAUNCH(device, (few_rows<TYPE, 4>), shape, list)
               : stored == TN_F32 ? LAUNCH(device, (few_rows<TYPE, 32>), shape, list)
                                  : LAUNCH(device, (few_rows<TYPE, 16>), shape, list);
    });
}

tn_status tn_cuda_few_rows(tn_device *device, const tn_grouped_matmul_args *group) {
    const tn_dtype dtype = group->products->a.dtype;
    return dtype == TN_F32    ? run<TN_F32>(device, group)
           : dtype == TN_BF16 ? run<TN_BF16>(device, group)
                              : run<TN_F16>(device, group);
}
