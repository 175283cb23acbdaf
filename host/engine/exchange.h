// The collectives of tensor parallelism. A tensor is whole, and the same on each rank of the group; or sharded, each
// rank having a piece; or, inside an op, a partial sum. The gradient of a whole tensor is whole too.
//
// Each collective's backward pass is its opposite, as with Megatron's f and g. Given NULL, these return NULL.
#pragma once

#include "host/engine/tensor.h"

// With no regard to gradients. The results are vectors.
tn_tensor *tn_join_shards(tn_engine *engine, tn_grid grid, tn_tensor *shard);
tn_status tn_copy_shard(tn_engine *engine, tn_tensor *shard, tn_grid grid, tn_tensor *whole);
// The same over a ZeRO group, where a transfer is optional. This rank's piece of a tensor, in that tensor's memory.
tn_tensor *tn_own_elements(tn_engine *engine, tn_tensor *tensor);
// Copies one piece to another, which may be empty.
tn_status tn_copy_piece(tn_engine *engine, const tn_tensor *to, tn_tensor *from);
// A new vector of `count` elements in `dtype`, of which each rank gives its piece.
tn_tensor *tn_gather_pieces(tn_engine *engine, tn_tensor *piece, int64_t count, tn_dtype dtype, tn_transfer *transfer);
// Adds the other ranks' terms to this one's piece of a tensor. The transfer is required.
tn_status tn_reduce_pieces(tn_engine *engine, tn_tensor *tensor, tn_transfer *transfer);
// Fills in the other ranks' pieces of a tensor.
tn_status tn_join_pieces(tn_engine *engine, tn_tensor *tensor, tn_transfer *transfer);
// Runs the cross_entropy kernel, and merges its results with those of the ranks that have the other classes.
tn_status tn_run_losses(tn_engine *engine, const tn_cross_entropy_args *args);

// The rest are recorded on the tape.
// All-gathers a tensor if it is sharded.
tn_tensor *tn_whole(tn_engine *engine, tn_tensor *x);
// This rank's shard under the given cut, however the tensor is held now.
tn_tensor *tn_shard(tn_engine *engine, tn_tensor *x, tn_cut cut);
// All of x, for work that differs from rank to rank: their gradients are added up. Users of one x share the exchange.
tn_tensor *tn_copy_to_ranks(tn_engine *engine, tn_tensor *x);
// The total of partial sums: sharded by tokens under sequence parallelism, and otherwise whole.
tn_tensor *tn_reduce_from_ranks(tn_engine *engine, tn_tensor *partial);
