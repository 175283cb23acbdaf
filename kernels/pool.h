// A caching allocator. It carves blocks out of large chunks and merges them again, so a steady-state step asks the
// system for nothing, and batches of changing shape reuse the same pages.
//
// It never touches the memory that it manages, which may be a GPU's, so a block is not zeroed. No two free blocks are
// neighbours. One thread uses a pool at a time.
#ifndef TN_KERNELS_POOL_H
#define TN_KERNELS_POOL_H

#include "host/base/error.h"

typedef struct tn_block {
    void *data; // aligned to 256 bytes
    int64_t bytes;
    bool used;
    struct tn_block *before, *after;            // neighbours in the chunk
    struct tn_block *previous_free, *next_free; // the most recently freed comes first
} tn_block;

typedef struct tn_pool {
    void *(*reserve)(void *owner, int64_t bytes); // NULL on failure
    void (*unreserve)(void *owner, void *chunk, int64_t bytes);
    void *owner;
    int64_t chunk_bytes; // 0 gives every block its own exact chunk and caches none, so that sanitizers see overruns
    tn_block *free_blocks;
    int64_t used_bytes, peak_bytes, reserved_bytes, peak_reserved_bytes;
} tn_pool;

tn_block *tn_pool_take(tn_pool *pool, int64_t bytes, tn_error *error);
void tn_pool_give(tn_pool *pool, tn_block *block); // accepts NULL
// Returns the chunks that are wholly free to the system.
void tn_pool_trim(tn_pool *pool);

#endif
