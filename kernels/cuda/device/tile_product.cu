// The tile product for dense and 4-bit matrices: thin products, and all of a mixture's experts in one launch.
#include "kernels/cuda/device/codes.cuh"
#include "kernels/cuda/device/product_list.cuh"
#include "kernels/cuda/device/tile_product.cuh"

// A right operand in 4 bits. Its codes wait in registers while the last tile is multiplied.
template <tn_dtype TYPE, int SIDE, bool INNER_ALONG> struct coded_operand {
    static constexpr bool ALONG = INNER_ALONG;
    static constexpr int ACROSS = (ALONG ? DEPTH : SIDE) / TN_CUDA_CODE_RUN;
    static constexpr int RUNS = SIDE * DEPTH / TN_CUDA_CODE_RUN / TILE_THREADS;
    const tn_matmul_args &args;
    const level_table &table;
    const share &own;
    coded_run runs[RUNS];

    static DEVICE int row_of_run(int i) { return (i * TILE_THREADS + threadIdx.x) / ACROSS; }
    static DEVICE int column_of_run() { return threadIdx.x % ACROSS * TN_CUDA_CODE_RUN; }

    DEVICE void start(operand_tile<SIDE, ALONG> &, int inner) {
        UNROLLED(i, RUNS) {
            const int n = own.column + (ALONG ? row_of_run(i) : column_of_run());
            const int k = inner + (ALONG ? column_of_run() : row_of_run(i));
            runs[i] = load_run(args.b.data, args.quantization, (ALONG ? n : k) * args.b.stride + (ALONG ? k : n),
                               n < args.n && k < own.end);
        }
    }

    DEVICE void land(operand_tile<SIDE, ALONG> &to) const {
        with_choice(needs_rounding(args.quantization, TYPE), [&](auto rounds) {
            UNROLLED(i, RUNS)
                UNROLLED(j, coded_run::PACKS)
                    *(uint4 *)to.at(0, 0, row_of_run(i), column_of_run() + j * PACK) =
                        narrow(TYPE, table.decode(runs[i].words[j], runs[i].scale,
                                                  rounds.value ? other_16_bit(TYPE) : tn_dtype{TN_F32}));
        });
    }
};

template <int SIDE> struct product_memory {
    square_memory<SIDE> square;
    level_table table;
    listed_product product;
};

struct products_args {
    product_list list;
    splitting how;
};

// It has a loop for each kind of product, and they share the epilogue, which is most of the code.
// Hot: tensor cores, 16-byte loads, 16-byte stores, 4 warps.
template <tn_dtype TYPE, int SIDE>
static __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_BLOCKS<SIDE>) tile_product(const products_args all) {
    product_memory<SIDE> &memory = *(product_memory<SIDE> *)shared_memory();
    const unsigned block = find_product(all.list, memory.product);
    const tn_matmul_args &args = memory.product.args;
    const share own = share_of<SIDE>(args, all.how, block);
    prefetch_addend(args, own);
    quarter<SIDE> out = {};
    const auto run = [&](auto a_along, auto b) {
        multiply<TYPE>(out, memory.square, own, dense_operand<a_along.value>(args.a, own.row, own.rows, own.end), b);
    };
    if (args.transpose_a) {
        run(std::false_type(), dense_operand<false>(args.b, own.column, own.columns, own.end));
    } else if (args.b.dtype == TN_4_BIT) {
        memory.table.fill(args.quantization);
        __syncthreads();
        with_choice(args.transpose_b, [&](auto along) {
            run(std::true_type(), coded_operand<TYPE, SIDE, along.value>{args, memory.table, own, {}});
        });
    } else {
        with_choice(args.transpose_b, [&](auto along) {
            run(std::true_type(), dense_operand<along.value>(args.b, own.column, own.columns, own.end));
        });
    }
    finish_square(args, all.how, memory.square, own, out);
}

template <int SIDE> static tn_status run(tn_device *device, const tn_grouped_matmul_args *group) {
    const auto run_split = [&](const splitting &how) {
        const auto blocks_of = [&](const tn_matmul_args &args) { return squares_in<SIDE>(args) * how.splits; };
        return launch_list(device, group, blocks_of, [&](const product_list &list, int64_t blocks) {
            const grid shape = {blocks, TILE_THREADS, sizeof(product_memory<SIDE>)};
            return group->products->a.dtype == TN_BF16
                       ? LAUNCH(device, (tile_product<TN_BF16, SIDE>), shape, products_args{list, how})
                       : LAUNCH(device, (tile_product<TN_F16, SIDE>), shape, products_args{list, how});
        });
    };
    return group->count == 1 ? with_splitting<SIDE>(device, *group->products, run_split) : run_split({});
}

tn_status tn_cuda_tile_product(tn_device *device, const tn_grouped_matmul_args *group, bool thin) {
    return thin ? run<SMALL_SIDE>(device, group) : run<LARGE_SIDE>(device, group);
}
