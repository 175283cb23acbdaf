// Which elements of a sharded tensor a rank holds. This is arithmetic alone, and moves no data.
//
// However a tensor is sharded, it can be seen as a matrix of which each rank has a range of columns. A shard keeps its
// elements in the order that they have in the whole.
#pragma once

#include <tenter/model.h>

#include "host/comm/group.h"

// A tn_cut's axis for all but the last taken as one, which is how sequence parallelism cuts.
enum { TN_BY_TOKENS = -1 };

// `rows` of `parts` times `unit` elements.
typedef struct tn_grid {
    int64_t rows, parts, unit;
} tn_grid;

// A rank's shard: `columns` elements from `start` of each row.
typedef struct tn_place {
    int64_t rows, width, start, columns;
} tn_place;

// A cut with no parts is one part, which every rank holds.
tn_grid tn_grid_of(const tn_tensor *whole, tn_cut cut);
tn_place tn_place_in(tn_grid grid, int32_t rank, int32_t size);
static inline tn_place tn_own_place(const tn_tensor *whole, tn_cut cut, const tn_group *group) {
    return tn_place_in(tn_grid_of(whole, cut), tn_group_rank(group), tn_group_size(group));
}
tn_tensor tn_shard_shape(const tn_tensor *whole, tn_cut cut, const tn_group *group);

// How many of the shard's elements come before the whole's element `index`.
int64_t tn_held_before(tn_place place, int64_t index);
// Where in the whole the shard's element `own` is. *run is how many follow it there, itself included.
int64_t tn_index_of(tn_place place, int64_t own, int64_t *run);

// ZeRO gives each data replica a piece of a shard's `count` elements. Pieces are aligned, and later ones may be empty.
int64_t tn_piece_start(int64_t count, int32_t rank, int32_t size);

typedef struct tn_piece_range {
    int64_t first, count;
} tn_piece_range;
tn_piece_range tn_own_piece(int64_t count, const tn_group *group);
// An fp32 vector.
tn_tensor tn_piece_shape(const tn_tensor *shard, const tn_group *group);
