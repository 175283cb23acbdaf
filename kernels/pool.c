#include "kernels/pool.h"

#include <stdlib.h>

#include "host/base/scalar.h"

enum { ALIGNMENT = 256 };

static void list_as_free(tn_pool *pool, tn_block *block) {
    block->used = false;
    block->previous_free = NULL;
    block->next_free = pool->free_blocks;
    if (pool->free_blocks) pool->free_blocks->previous_free = block;
    pool->free_blocks = block;
}

static void unlist(tn_pool *pool, tn_block *block) {
    *(block->previous_free ? &block->previous_free->next_free : &pool->free_blocks) = block->next_free;
    if (block->next_free) block->next_free->previous_free = block->previous_free;
}

static tn_block *best_fit(const tn_pool *pool, int64_t bytes) {
    tn_block *best = NULL;
    for (tn_block *block = pool->free_blocks; block; block = block->next_free)
        if (block->bytes >= bytes && (!best || block->bytes < best->bytes)) best = block;
    return best;
}

static tn_block *new_chunk(tn_pool *pool, int64_t bytes, tn_error *error) {
    tn_block *block = tn_allocate(error, 1, sizeof *block);
    if (!block) return NULL;
    block->bytes = tn_max(bytes, pool->chunk_bytes);
    block->data = pool->reserve(pool->owner, block->bytes);
    if (!block->data) {
        tn_pool_trim(pool);
        block->data = pool->reserve(pool->owner, block->bytes);
    }
    if (!block->data) {
        free(block);
        return tn_fail_null(error,
                            "out of memory: %.1f MiB more were wanted with %.1f MiB in use; lower micro_batch_size, "
                            "or set gradient_checkpointing: true",
                            (double)bytes / 0x1p20, (double)pool->used_bytes / 0x1p20);
    }
    pool->reserved_bytes += block->bytes;
    pool->peak_reserved_bytes = tn_max(pool->peak_reserved_bytes, pool->reserved_bytes);
    return block;
}

static void split(tn_pool *pool, tn_block *block, int64_t bytes) {
    tn_block *rest = block->bytes > bytes ? malloc(sizeof *rest) : NULL;
    if (!rest) return; // the block merely stays larger than was asked
    *rest = (tn_block){
        .data = (char *)block->data + bytes, .bytes = block->bytes - bytes, .before = block, .after = block->after};
    if (block->after) block->after->before = rest;
    block->after = rest;
    block->bytes = bytes;
    list_as_free(pool, rest);
}

tn_block *tn_pool_take(tn_pool *pool, int64_t bytes, tn_error *error) {
    bytes = tn_round_up(tn_max(bytes, 1), pool->chunk_bytes ? ALIGNMENT : 1);
    tn_block *block = best_fit(pool, bytes);
    if (block)
        unlist(pool, block);
    else if (!(block = new_chunk(pool, bytes, error)))
        return NULL;
    split(pool, block, bytes);
    block->used = true;
    pool->used_bytes += block->bytes;
    pool->peak_bytes = tn_max(pool->peak_bytes, pool->used_bytes);
    return block;
}

static void absorb_next(tn_block *block) {
    tn_block *next = block->after;
    block->bytes += next->bytes;
    block->after = next->after;
    if (block->after) block->after->before = block;
    free(next);
}

void tn_pool_give(tn_pool *pool, tn_block *block) {
    if (!block) return;
    pool->used_bytes -= block->bytes;
    if (block->after && !block->after->used) {
        unlist(pool, block->after);
        absorb_next(block);
    }
    if (block->before && !block->before->used) {
        block = block->before;
        unlist(pool, block);
        absorb_next(block);
    }
    list_as_free(pool, block);
    if (!pool->chunk_bytes) tn_pool_trim(pool);
}

void tn_pool_trim(tn_pool *pool) {
    for (tn_block *block = pool->free_blocks, *next; block; block = next) {
        next = block->next_free;
        if (block->before || block->after) continue;
        unlist(pool, block);
        pool->unreserve(pool->owner, block->data, block->bytes);
        pool->reserved_bytes -= block->bytes;
        free(block);
    }
}
