// Layer norm and RMS norm. Each direction is one kernel, which takes each element from memory once.
#include "kernels/cuda/device/columns.cuh"
#include "kernels/cuda/device/combine.cuh"

DEVICE pack normalized(const tn_layer_norm_args &args, place p, float mean, float scale) {
    pack x = load(args.x, p, mean);
    UNROLLED(i, PACK) x[i] = (x[i] - mean) * scale;
    return x;
}

// Asks for all of the row at once, since later passes leave too few loads under way to keep the memory busy.
DEVICE void prefetch_row(tn_matrix matrix, int64_t row, int64_t columns) {
    FOR_EACH_PACK(p, row, columns, WARP) prefetch(at(matrix, row, p.column).data);
}

// The mean over a row, from each lane's sums.
DEVICE float row_mean(const pack &sums, int64_t columns) {
    float sum = 0;
    UNROLLED(i, PACK) sum += sums[i];
    return across_lanes(sum, add()) / (float)columns;
}

// A warp takes a row, in several passes of which only the first goes past the cache.
// Hot: 16-byte loads, 16-byte stores, 32 warps.
static __global__ void layer_norm(const tn_layer_norm_args args) {
    FOR_EACH(row, args.rows, WARP) {
        prefetch_row(args.x, row, args.columns);
        pack sums = {}, squares = {};
        if (!args.uncentred)
            FOR_EACH_PACK(p, row, args.columns, WARP) sums += load(args.x, p);
        const float mean = row_mean(sums, args.columns);
        FOR_EACH_PACK(p, row, args.columns, WARP) {
            pack x = normalized(args, p, mean, 1);
            x *= x;
            squares += x;
        }
        const float scale = 1 / sqrtf(row_mean(squares, args.columns) + args.epsilon);
        if (lane() < 2) args.statistics[2 * row + lane()] = lane() ? scale : mean;
        FOR_EACH_PACK(p, row, args.columns, WARP) {
            pack x = normalized(args, p, mean, scale);
            x *= load_under(args.weight, p);
            if (args.bias.data) x += load_under(args.bias, p);
            store(args.out, p, x);
        }
    }
}

tn_status tn_cuda_layer_norm(tn_device *device, const tn_layer_norm_args *args) {
    return LAUNCH(device, layer_norm, covering(device, args->rows * WARP), *args);
}

// ---- Backward ----
//
// A team of whole warps takes a row, with a thread for each pack. A thread keeps its columns from row to row, so their
// terms of the weight's and the bias's gradients add up in its registers. A row that is wider than a block gives each
// thread further packs, which it reads twice and adds up in the block's row of partial sums.

// A multiprocessor has the registers for one block of the largest size, or for two of the usual one.
constexpr int MOST_THREADS = 768, USUAL_THREADS = MOST_THREADS / 2;

struct backward_args : tn_layer_norm_backward_args {
    int team;            // threads
    partial_sums blocks; // each row has the weight's sums, and then the bias's
};

struct team_memory {
    float2 by_warp[2][MOST_THREADS / WARP]; // rows use the two in turn, so that one barrier is enough for each
    float sums[2 * PACK][USUAL_THREADS];    // a larger block is one team
};

DEVICE float2 across_team(float2 own, int team, float2 *by_warp) {
    own = {across_lanes(own.x, add()), across_lanes(own.y, add())};
    if (team == WARP) return own;
    if (lane() == 0) by_warp[warp()] = own;
    __syncthreads();
    float2 sum = {};
    for (int first = threadIdx.x / team * team / WARP, i = first; i < first + team / WARP; i++)
        sum = {sum.x + by_warp[i].x, sum.y + by_warp[i].y};
    return sum;
}

// What a pack's input gradient is made of.
struct operands {
    pack normalized, weighted; // x, and the output's gradient times the weight
};

struct column_sums {
    pack of_weight, of_bias;
};

DEVICE operands read_pack(const backward_args &args, place p, float2 statistics, column_sums &sums) {
    const pack gradient = load(args.out_gradient, p);
    operands it = {normalized(args.forward, p, statistics.x, statistics.y), load_under(args.forward.weight, p)};
    UNROLLED(i, PACK) sums.of_weight[i] += gradient[i] * it.normalized[i];
    sums.of_bias += gradient;
    it.weighted *= gradient;
    return it;
}

DEVICE void add_to_means(float2 &means, const operands &it) {
    UNROLLED(i, PACK) means.x += it.weighted[i], means.y += it.weighted[i] * it.normalized[i];
}

DEVICE void write_pack(const backward_args &args, place p, operands it, float2 means, float scale) {
    UNROLLED(i, PACK) it.weighted[i] = (it.weighted[i] - means.x - it.normalized[i] * means.y) * scale;
    store_or_add(args.x_gradient, p, it.weighted, args.accumulate_x);
}

DEVICE void prefetch_pack(const backward_args &args, int64_t row, int column) {
    if (column == 0) prefetch(args.forward.statistics + 2 * row);
    prefetch(at(args.forward.x, row, column).data);
    prefetch(at(args.out_gradient, row, column).data);
    if (args.accumulate_x && args.x_gradient.data) prefetch(at(args.x_gradient, row, column).data);
}

// Leaves the first team with the whole block's sums.
DEVICE void across_teams(column_sums &sums, int team, team_memory *shared) {
    if ((int)blockDim.x == team) return;
    UNROLLED(i, PACK) {
        shared->sums[i][threadIdx.x] = sums.of_weight[i];
        shared->sums[PACK + i][threadIdx.x] = sums.of_bias[i];
    }
    __syncthreads();
    for (unsigned other = threadIdx.x + team; other < blockDim.x && (int)threadIdx.x < team; other += team)
        UNROLLED(i, PACK) sums.of_weight[i] += shared->sums[i][other], sums.of_bias[i] += shared->sums[PACK + i][other];
}

// Hot: 16-byte loads, 16-byte stores, 16 warps.
static __global__ void __launch_bounds__(MOST_THREADS) layer_norm_backward(const backward_args args) {
    const tn_layer_norm_args &forward = args.forward;
    team_memory *shared = (team_memory *)shared_memory();
    const int columns = (int)forward.columns, width = args.blocks.columns / 2;
    const int teams = blockDim.x / args.team, own = threadIdx.x % args.team * PACK, apart = args.team * PACK;
    const int64_t step = (int64_t)gridDim.x * teams;
    float *partial = args.blocks.rows + (int64_t)blockIdx.x * args.blocks.stride;
    column_sums sums = {};
    int turn = 0;
    for (int64_t first = (int64_t)blockIdx.x * teams; first < forward.rows; first += step, turn ^= 1) {
        const int64_t row = first + threadIdx.x / args.team;
        const int end = row < forward.rows ? columns : 0; // a team with no row still meets the others
        for (int column = own; column < end && row + step < forward.rows; column += apart)
            prefetch_pack(args, row + step, column);
        const float2 statistics = end ? float2{forward.statistics[2 * row], forward.statistics[2 * row + 1]} : float2{};
        float2 means = {};
        for (int column = own + apart; column < end; column += apart) {
            column_sums further = {};
            if (first >= step) further = {load_aligned(partial + column), load_aligned(partial + width + column)};
            add_to_means(means, read_pack(args, {row, column, end - column}, statistics, further));
            store_aligned(partial + column, further.of_weight);
            store_aligned(partial + width + column, further.of_bias);
        }
        const operands kept = read_pack(args, {row, own, end - own}, statistics, sums);
        add_to_means(means, kept);
        means = across_team(means, args.team, shared->by_warp[turn]);
        means = {forward.uncentred ? 0 : means.x / (float)columns, means.y / (float)columns};
        if (!args.x_gradient.data) continue;
        write_pack(args, {row, own, end - own}, kept, means, statistics.y);
        for (int column = own + apart; column < end; column += apart) {
            const place p = {row, column, end - column};
            column_sums unused = {};
            write_pack(args, p, read_pack(args, p, statistics, unused), means, statistics.y);
        }
    }
    if (!args.weight_gradient.data && !args.bias_gradient.data) return;
    across_teams(sums, args.team, shared);
    if ((int)threadIdx.x < args.team && own < columns) {
        store_aligned(partial + own, sums.of_weight);
        store_aligned(partial + width + own, sums.of_bias);
    }
    add_up_rows(args.blocks, blockIdx.x, [&](int column, float total) {
        if (column < columns && args.weight_gradient.data)
            store_or_add(args.weight_gradient, column, total, args.accumulate_weight);
        if (column >= width && column - width < columns && args.bias_gradient.data)
            store_or_add(args.bias_gradient, column - width, total, args.accumulate_bias);
    });
}

// Each block costs a row of partial sums, so there are only enough to fill the card.
tn_status tn_cuda_layer_norm_backward(tn_device *device, const tn_layer_norm_backward_args *args) {
    const int64_t rows = args->forward.rows, width = packs_in(args->forward.columns) * PACK;
    if (width > INT32_MAX / 4) return tn_fail(device->error, "a norm's rows are too long for the GPU");
    const int team = (int)tn_min(tn_round_up(width / PACK, WARP), MOST_THREADS),
              teams = (int)tn_max(USUAL_THREADS / team, 1);
    const int64_t most = tn_min(2 * tn_cuda_of(device)->multiprocessors, MOST_PARTIAL_ROWS);
    const int64_t blocks = tn_min(tn_divide_up(rows, teams), most);
    tn_block *memory = tn_pool_take(&device->pool, blocks * 2 * width * sizeof(float), device->error);
    if (!memory) return TN_FAILED;
    const partial_sums partial = {(float *)memory->data, 2 * (int)width, 2 * (int)width, (int)blocks,
                                  counters_of(device)};
    const tn_status status = LAUNCH(device, layer_norm_backward, {blocks, teams * team, (int)sizeof(team_memory)},
                                    backward_args{*args, team, partial});
    tn_pool_give(&device->pool, memory);
    return status;
}
