#include "host/engine/sharding.h"

#include "host/base/scalar.h"

enum { PIECE_ALIGNMENT = 8 };

tn_grid tn_grid_of(const tn_tensor *whole, tn_cut cut) {
    if (!cut.parts) return (tn_grid){1, 1, whole->count};
    int64_t rows = cut.sections;
    for (int64_t i = 0; i < cut.axis; i++) rows *= whole->shape[i];
    return (tn_grid){rows, cut.parts, whole->count / rows / cut.parts};
}

tn_place tn_place_in(tn_grid grid, int32_t rank, int32_t size) {
    if (grid.parts == 1) return (tn_place){grid.rows, grid.unit, 0, grid.unit};
    const int64_t first = tn_share_start(grid.parts, rank, size), end = tn_share_start(grid.parts, rank + 1, size);
    return (tn_place){grid.rows, grid.parts * grid.unit, first * grid.unit, (end - first) * grid.unit};
}

tn_tensor tn_shard_shape(const tn_tensor *whole, tn_cut cut, const tn_group *group) {
    const tn_grid grid = tn_grid_of(whole, cut);
    const tn_place place = tn_own_place(whole, cut, group);
    const int64_t parts = place.columns / grid.unit;
    tn_tensor shard = *whole;
    if (cut.parts && cut.axis == TN_BY_TOKENS)
        shard = (tn_tensor){whole->dtype, 2, 0, {parts, grid.unit}};
    else if (cut.parts)
        shard.shape[cut.axis] = whole->shape[cut.axis] / cut.parts * parts;
    shard.count = place.rows * place.columns;
    return shard;
}

int64_t tn_held_before(tn_place place, int64_t index) {
    return index / place.width * place.columns + tn_min(tn_max(index % place.width - place.start, 0), place.columns);
}

int64_t tn_index_of(tn_place place, int64_t own, int64_t *run) {
    *run = place.columns - own % place.columns;
    return own / place.columns * place.width + place.start + own % place.columns;
}

int64_t tn_piece_start(int64_t count, int32_t rank, int32_t size) {
    return tn_min(PIECE_ALIGNMENT * tn_share_start(tn_divide_up(count, PIECE_ALIGNMENT), rank, size), count);
}

tn_piece_range tn_own_piece(int64_t count, const tn_group *group) {
    const int32_t rank = tn_group_rank(group), size = tn_group_size(group);
    const int64_t first = tn_piece_start(count, rank, size);
    return (tn_piece_range){first, tn_piece_start(count, rank + 1, size) - first};
}

tn_tensor tn_piece_shape(const tn_tensor *shard, const tn_group *group) {
    const int64_t count = tn_own_piece(shard->count, group).count;
    return (tn_tensor){TN_F32, 1, count, {count}};
}
