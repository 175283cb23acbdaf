#include "host/weights/collect.h"

// What one rank supplies of this rank's stretch.
typedef struct part {
    tn_share share;
    char *at;       // where it arrives
    bool scattered; // that is in the inbox, since its elements lie apart in the whole
    tn_transfer transfer;
} part;

static tn_share supplied(const tn_world *world, const tn_stretch *stretch, int32_t rank) {
    tn_share share = tn_share_supplied(&world->layout, stretch->holding, rank, stretch->rank);
    if (!share.count) return share;
    const int64_t end = tn_min(tn_held_before(share.place, stretch->first + stretch->count), share.first + share.count);
    share.first = tn_max(tn_held_before(share.place, stretch->first), share.first);
    share.count = tn_max(end - share.first, 0);
    return share;
}

static tn_status post_receives(tn_world *world, const tn_stretch *own, part *parts, char *out, char *inbox) {
    const tn_dtype dtype = tn_holding_dtype(own->holding);
    for (int32_t rank = 0; rank < world->layout.in[TN_WORLD].size; rank++) {
        part *it = &parts[rank];
        if (!(it->share = supplied(world, own, rank)).count) continue;
        int64_t run;
        const int64_t index = tn_share_index(it->share, 0, &run);
        it->scattered = run < it->share.count;
        it->at = it->scattered ? inbox : out + (index - own->first) * tn_dtype_size(dtype);
        inbox += it->share.count * tn_dtype_size(dtype);
        if (rank != own->rank)
            TN_TRY(tn_receive(world->groups[TN_WORLD], it->at, it->share.count, dtype, rank, &it->transfer));
    }
    return TN_OK;
}

static tn_status download(tn_engine *engine, const tn_holding *holding, tn_share share, void *to) {
    TN_TRY(tn_share_download(engine, holding, share, to));
    return engine->device->runtime->wait(engine->device);
}

// Each rank starts with another receiver, so that they do not all queue for one.
static tn_status send_parts(tn_world *world, tn_engine *engine, const tn_stretch *wanted, int64_t count, void *outbox) {
    const int32_t rank = world->layout.in[TN_WORLD].rank;
    for (int64_t i = 0; i < count; i++) {
        const tn_stretch *stretch = &wanted[(rank + i) % count];
        const tn_share share = supplied(world, stretch, rank);
        if (stretch->rank == rank || !share.count) continue;
        TN_TRY(download(engine, stretch->holding, share, outbox));
        TN_TRY(tn_send(world->groups[TN_WORLD], outbox, share.count, tn_holding_dtype(stretch->holding), stretch->rank,
                       NULL));
    }
    return TN_OK;
}

static tn_status put_together(tn_world *world, tn_engine *engine, const tn_stretch *own, part *parts, char *out) {
    const int64_t size = tn_dtype_size(tn_holding_dtype(own->holding));
    TN_TRY(download(engine, own->holding, parts[own->rank].share, parts[own->rank].at));
    for (part *it = parts; it < parts + world->layout.in[TN_WORLD].size; it++) {
        TN_TRY(tn_group_wait(world->groups[TN_WORLD], &it->transfer));
        for (int64_t done = 0, run; it->scattered && done < it->share.count; done += run) {
            const int64_t index = tn_share_index(it->share, done, &run);
            memcpy(out + (index - own->first) * size, it->at + done * size, (size_t)(run * size));
        }
    }
    return TN_OK;
}

// Every receive is open before its rank first sends, so no send waits for ever.
tn_status tn_collect(tn_world *world, tn_engine *engine, const tn_stretch *wanted, int64_t count, void *out,
                     void *inbox, void *outbox) {
    const tn_coordinate place = world->layout.in[TN_WORLD];
    const tn_stretch *own = wanted;
    while (own < wanted + count && own->rank != place.rank) own++;
    if (own == wanted + count) return send_parts(world, engine, wanted, count, outbox);
    part *parts = tn_scope_allocate(engine, place.size, sizeof *parts);
    if (!parts) return TN_FAILED;
    TN_TRY(post_receives(world, own, parts, out, inbox));
    TN_TRY(send_parts(world, engine, wanted, count, outbox));
    return put_together(world, engine, own, parts, out);
}
