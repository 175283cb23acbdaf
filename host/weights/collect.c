#include "host/weights/collect.h"

static tn_status bring(tn_world *world, tn_engine *engine, const tn_holding *holding, int32_t owner, tn_share share,
                       float *values) {
    tn_group *all = world->groups[TN_WORLD];
    const int32_t rank = tn_group_rank(all);
    if (rank == owner) {
        TN_TRY(tn_share_download(engine, holding, share, values));
        TN_TRY(engine->device->runtime->wait(engine->device));
    }
    if (owner == 0) return TN_OK;
    if (rank == owner) return tn_send(all, values, share.count, tn_holding_dtype(holding), 0, NULL);
    return rank == 0 ? tn_receive(all, values, share.count, tn_holding_dtype(holding), owner, NULL) : TN_OK;
}

tn_status tn_collect(tn_world *world, tn_engine *engine, const tn_holding *holding, int64_t first, int64_t count,
                     float *out, float *spare) {
    const int64_t size = tn_dtype_size(tn_holding_dtype(holding));
    for (int32_t owner = 0; owner < world->layout.in[TN_WORLD].size; owner++) {
        tn_share share = tn_share_owned(&world->layout, holding, owner);
        if (!share.count) continue;
        const int64_t end = tn_min(tn_held_before(share.place, first + count), share.first + share.count);
        share.first = tn_max(tn_held_before(share.place, first), share.first);
        if ((share.count = end - share.first) <= 0) continue;
        TN_TRY(bring(world, engine, holding, owner, share, share.count == count ? out : spare));
        for (int64_t done = 0, run; tn_world_leads(world) && share.count < count && done < share.count; done += run) {
            const int64_t index = tn_share_index(share, done, &run);
            memcpy((char *)out + (index - first) * size, (char *)spare + done * size, (size_t)(run * size));
        }
    }
    return TN_OK;
}
