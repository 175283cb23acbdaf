#include "host/weights/collect.h"

#include "host/engine/compute.h"

// The elements that one rank has of the stretch. They lie side by side there, since shards keep the whole's order.
typedef struct contribution {
    int32_t rank;
    tn_place place;
    int64_t first, count; // in its shard
    int64_t held_from;    // the first of the shard that its tensor has
} contribution;

static tn_status download(tn_engine *engine, const tn_holding *holding, const contribution *own, float *values) {
    tn_device *device = engine->device;
    if (!holding->tensor)
        return tn_fail(engine->error, "a plugin has a state for %s on some ranks only",
                       holding->weight->parameter.name);
    const int64_t size = tn_dtype_size(holding->tensor->dtype);
    const tn_narrow *narrow = tn_narrow_of(holding->tensor); // of 16 bits, since others are never saved
    tn_matrix from =
        tn_matrix_at(narrow ? narrow->values : tn_rows(holding->tensor, 0), 0, own->first - own->held_from);
    if (narrow) {
        const tn_matrix wide = tn_rows(tn_device_vector(engine, TN_F32, own->count), 0);
        TN_TRY(wide.data ? tn_copy(engine, wide, from, 1, own->count, false) : tn_failure(engine->error));
        from = wide;
    }
    TN_TRY(device->runtime->download(device, values, from.data, own->count * size));
    return device->runtime->wait(device);
}

static tn_status bring(tn_world *world, tn_engine *engine, const tn_holding *holding, const contribution *from,
                       float *values) {
    tn_group *all = world->groups[TN_WORLD];
    const int32_t rank = tn_group_rank(all);
    if (rank == from->rank) TN_TRY(TN_SCOPED(engine, download(engine, holding, from, values)));
    if (from->rank == 0) return TN_OK;
    const tn_dtype dtype = holding->shape ? holding->shape->dtype : TN_F32;
    if (rank == from->rank) return tn_send(all, values, from->count, dtype, 0, NULL);
    return rank == 0 ? tn_receive(all, values, from->count, dtype, from->rank, NULL) : TN_OK;
}

tn_status tn_collect(tn_world *world, tn_engine *engine, const tn_holding *holding, int64_t first, int64_t count,
                     float *out, float *spare) {
    const tn_weight *weight = holding->weight;
    const tn_layout *layout = &world->layout;
    if (holding->shape)
        return bring(world, engine, holding,
                     &(contribution){tn_layout_rank(layout, weight->home, 0, 0), .first = first, .count = count}, out);
    const int32_t shards = weight->cut.parts ? layout->in[TN_TENSOR_GROUP].size : 1;
    const int32_t replicas = holding->pieces ? layout->in[TN_DATA_GROUP].size : 1;
    for (int32_t i = 0; i < shards * replicas; i++) {
        const int32_t shard = i / replicas, replica = i % replicas;
        contribution from = {tn_layout_rank(layout, weight->home, replica, shard),
                             .place = tn_place_in(tn_grid_of(weight->parameter.value, weight->cut), shard, shards)};
        const int64_t held = from.place.rows * from.place.columns;
        from.held_from = tn_piece_start(held, replica, replicas);
        from.first = tn_max(tn_held_before(from.place, first), from.held_from);
        from.count =
            tn_min(tn_held_before(from.place, first + count), tn_piece_start(held, replica + 1, replicas)) - from.first;
        if (from.count <= 0) continue;
        TN_TRY(bring(world, engine, holding, &from, from.count == count ? out : spare));
        for (int64_t done = 0, run; tn_world_leads(world) && from.count < count && done < from.count; done += run) {
            const int64_t index = tn_index_of(from.place, from.first + done, &run);
            memcpy(out + index - first, spare + done, (size_t)tn_min(run, from.count - done) * sizeof *out);
        }
    }
    return TN_OK;
}
