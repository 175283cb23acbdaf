// One launch for any number of products. Each has a run of the grid's blocks, and a block finds its own in a list.
#ifndef TN_CUDA_PRODUCT_LIST_CUH
#define TN_CUDA_PRODUCT_LIST_CUH

#include <stdlib.h>

#include "kernels/cuda/device/combine.cuh"

struct listed_product {
    tn_matmul_args args;
    int64_t first_block;
};

struct product_list {
    listed_product only;       // a single product travels with the launch
    const listed_product *all; // and several are uploaded
    int64_t count;
};

// Copies the block's product to shared memory, and gives the block's number among that product's. The whole block must
// call it.
DEVICE unsigned find_product(const product_list &list, listed_product &found) {
    if (list.all) {
        float begun = 0;
        for (int i = lane(); i < list.count; i += WARP) begun += list.all[i].first_block <= blockIdx.x;
        const int index = (int)across_lanes(begun, add()) - 1;
        if (threadIdx.x == 0) found = list.all[index];
    } else if (threadIdx.x == 0) {
        found = list.only;
    }
    __syncthreads();
    return blockIdx.x - (unsigned)found.first_block;
}

// Calls launch(list, blocks), where each product takes blocks_of(product).
template <class Blocks, class Launch>
tn_status launch_list(tn_device *device, const tn_grouped_matmul_args *group, Blocks blocks_of, Launch launch) {
    if (group->count == 1) return launch(product_list{{*group->products, 0}, nullptr, 1}, blocks_of(*group->products));
    const int64_t bytes = group->count * sizeof(listed_product);
    listed_product *all = (listed_product *)tn_allocate(device->error, bytes, 1);
    tn_block *memory = all ? tn_pool_take(&device->pool, bytes, device->error) : nullptr;
    int64_t blocks = 0;
    for (int64_t i = 0; memory && i < group->count; blocks += blocks_of(group->products[i++]))
        all[i] = {group->products[i], blocks};
    tn_status status = memory ? device->runtime->upload(device, memory->data, all, bytes) : TN_FAILED;
    if (status == TN_OK) status = launch(product_list{{}, (const listed_product *)memory->data, group->count}, blocks);
    tn_pool_give(&device->pool, memory);
    free(all);
    return status;
}

#endif
