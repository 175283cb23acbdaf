// Seeded properties of cuts, pieces and stages.
#include "host/engine/sharding.h"
#include "host/parallel/stages.h"
#include "kernels/random.h"
#include "tests/unit/unit.h"

enum { SEEDS = 200 };

static int64_t between(tn_random *random, int64_t low, int64_t high) {
    return low + (int64_t)(tn_random_bits(random) % (uint64_t)(high - low + 1));
}

// An element's rank follows from its index on the axis alone.
static void check_cut(tn_random *random) {
    const int32_t size = (int32_t)between(random, 2, 4);
    const tn_cut cut = {between(random, 0, 2), between(random, size, 7), between(random, 1, 3)};
    const int64_t unit = between(random, 1, 3);
    tn_tensor whole = {TN_F32, 3, 0, {between(random, 1, 3), between(random, 1, 3), between(random, 1, 3)}};
    whole.shape[cut.axis] = cut.sections * cut.parts * unit;
    whole.count = whole.shape[0] * whole.shape[1] * whole.shape[2];
    const int64_t stride = cut.axis == 0 ? whole.shape[1] * whole.shape[2] : cut.axis == 1 ? whole.shape[2] : 1;
    int64_t held[4] = {0}, run;
    for (int64_t i = 0; i < whole.count; i++) {
        int32_t rank = 0;
        while (i / stride % whole.shape[cut.axis] / unit % cut.parts >= tn_share_start(cut.parts, rank + 1, size))
            rank++;
        for (int32_t other = 0; other < size; other++)
            ck_assert(tn_held_before(tn_place_in(tn_grid_of(&whole, cut), other, size), i) == held[other]);
        ck_assert(tn_index_of(tn_place_in(tn_grid_of(&whole, cut), rank, size), held[rank]++, &run) == i);
    }
    for (int32_t rank = 0; rank < size; rank++) {
        const tn_tensor shard = tn_shard_shape(&whole, cut, &(tn_group){.rank = rank, .size = size});
        ck_assert(shard.count == held[rank] && shard.count == shard.shape[0] * shard.shape[1] * shard.shape[2]);
    }
}

TEST(shards_hold_each_element_once_and_in_order) {
    for (uint64_t seed = 0; seed < SEEDS / 4; seed++) check_cut(&(tn_random){seed, 0});
}

TEST(pieces_cover_a_shard_and_the_first_is_never_empty) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        tn_random random = {seed, 0};
        const int64_t count = between(&random, 1, 300);
        const int32_t size = (int32_t)between(&random, 1, 9);
        ck_assert(tn_piece_start(count, 0, size) == 0 && tn_piece_start(count, 1, size) > 0 &&
                  tn_piece_start(count, size, size) == count);
        for (int32_t rank = 0; rank < size; rank++) {
            const tn_piece_range piece = tn_own_piece(count, &(tn_group){.rank = rank, .size = size});
            ck_assert(piece.count >= 0 && piece.count <= count / size + 8 && (piece.first % 8 == 0 || !piece.count));
        }
    }
}

// By trying every cut.
static double least_dearest(const double *costs, int64_t layers, int64_t parts) {
    double best = parts || layers ? INFINITY : 0, first = 0;
    for (int64_t taken = 1; parts && taken <= layers; taken++)
        best = fmin(best, fmax(first += costs[taken - 1], least_dearest(costs + taken, layers - taken, parts - 1)));
    return best;
}

TEST(no_cut_has_a_cheaper_dearest_stage) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        tn_random random = {seed, 0};
        tn_arena arena = {.error = &(tn_error){0}};
        tn_stages stages = {between(&random, 1, 3), .chunks = between(&random, 1, 2)};
        const int64_t parts = tn_stages_all_chunks(&stages), layers = between(&random, parts, 10);
        double costs[10] = {0}, dearest = 0;
        for (int64_t i = 0; i < layers; i++) costs[i] = (double)(between(&random, 0, 3) * between(&random, 0, 20));
        ASSERT_OK(tn_stages_balance(&arena, &stages, costs, layers), arena.error);
        ck_assert(stages.starts[0] == 0 && stages.starts[parts] == layers);
        for (int64_t part = 0; part < parts; part++) {
            double cost = 0;
            ck_assert(stages.starts[part] < stages.starts[part + 1]);
            for (int64_t i = stages.starts[part]; i < stages.starts[part + 1]; i++) cost += costs[i];
            dearest = fmax(dearest, cost);
        }
        ck_assert(dearest == least_dearest(costs, layers, parts));
        tn_arena_free(&arena);
    }
}
