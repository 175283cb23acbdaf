// Many tensors in one launch. Their descriptions are uploaded as a table, and their elements are cut into tiles that
// are numbered through all of them. A block takes a tile at a time.
#ifndef TN_CUDA_LISTS_CUH
#define TN_CUDA_LISTS_CUH

#include <stdlib.h>

#include "kernels/cuda/device/pack.cuh"

constexpr int LIST_TILE = 4 * THREADS * PACK;

// An Item has a `count` of elements.
template <class Item> struct list {
    struct entry {
        Item item;
        int64_t first_tile;
    } * entries;
    int64_t count, tiles;

    DEVICE const entry &holder_of(int64_t tile) const {
        int64_t low = 0, high = count - 1;
        while (low < high) {
            const int64_t middle = (low + high + 1) / 2;
            if (entries[middle].first_tile <= tile)
                low = middle;
            else
                high = middle - 1;
        }
        return entries[low];
    }
};

// This thread's packs of a tensor's tile number `tile`.
#define FOR_EACH_PACK_OF_TILE(p, tile, count)                                                                   \
    for (place p = {0, (tile)*LIST_TILE + threadIdx.x * PACK, (count) - (tile)*LIST_TILE - threadIdx.x * PACK}; \
         p.left > 0 && p.column < ((tile) + 1) * LIST_TILE; p.column += THREADS * PACK, p.left -= THREADS * PACK)

// Uploads item_at(0) to item_at(count - 1), and has `use` launch what reads them.
template <class Item, class At, class Use> tn_status with_list(tn_device *device, int64_t count, At item_at, Use use) {
    using entry = typename list<Item>::entry;
    entry *table = (entry *)tn_allocate(device->error, count, sizeof(entry));
    tn_block *memory = table ? tn_pool_take(&device->pool, count * sizeof(entry), device->error) : NULL;
    int64_t tiles = 0;
    for (int64_t i = 0; memory && i < count; i++) {
        table[i] = {item_at(i), tiles};
        tiles += tn_divide_up(table[i].item.count, LIST_TILE);
    }
    tn_status status = memory ? device->runtime->upload(device, memory->data, table, count * sizeof(entry)) : TN_FAILED;
    if (status == TN_OK) status = use(list<Item>{(entry *)memory->data, count, tiles});
    tn_pool_give(&device->pool, memory);
    free(table);
    return status;
}

#endif
