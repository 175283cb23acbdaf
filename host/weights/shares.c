#include "host/weights/shares.h"

#include "host/engine/compute.h"

tn_holding tn_holding_of_values(const tn_weight *weight) {
    return (tn_holding){weight, weight->leaf.piece ? weight->leaf.piece : weight->master, weight->zero_stage == 3,
                        .values = true, .alike = !tn_weight_is_buffer(weight)};
}

tn_holding tn_holding_of_state(const tn_weight *weight, const void *owner, const char *name, const tn_tensor *shape) {
    const tn_state *own = tn_weight_find_state(weight, owner, name);
    return (tn_holding){weight, own ? own->tensor : NULL, !shape && tn_states_are_pieces(weight, owner),
                        .shape = shape};
}

static tn_share piece_of(tn_share share, tn_coordinate among) {
    const int64_t first = tn_piece_start(share.count, among.rank, among.size);
    return (tn_share){share.place, share.first + first,
                      tn_piece_start(share.count, among.rank + 1, among.size) - first};
}

static bool is_cut(const tn_holding *holding) { return !holding->shape && holding->weight->cut.parts; }

// What a rank would have if its stage held the weight.
static tn_share held_by(const tn_layout *layout, const tn_holding *holding) {
    const tn_coordinate shard = layout->in[TN_TENSOR_GROUP];
    const tn_grid grid = tn_grid_of(holding->shape ? holding->shape : holding->weight->parameter.value,
                                    is_cut(holding) ? holding->weight->cut : (tn_cut){0});
    const tn_place place = tn_place_in(grid, shard.rank, shard.size);
    const tn_share all = {place, 0, place.rows * place.columns};
    return holding->pieces ? piece_of(all, layout->in[TN_ZERO_GROUP]) : all;
}

tn_share tn_share_supplied(const tn_layout *layout, const tn_holding *holding, int32_t rank, int32_t to) {
    const tn_layout its = tn_layout_of(layout, rank);
    const int replicas = holding->pieces ? TN_REPLICA_GROUP : TN_DATA_GROUP;
    const bool supplies = its.in[TN_PIPELINE_GROUP].rank == holding->weight->home &&
                          (!its.in[TN_TENSOR_GROUP].rank || is_cut(holding)) &&
                          its.in[replicas].rank == (holding->alike ? tn_layout_of(layout, to).in[replicas].rank : 0);
    return supplies ? held_by(&its, holding) : (tn_share){0};
}

int64_t tn_share_index(tn_share share, int64_t own, int64_t *run) {
    const int64_t index = tn_index_of(share.place, share.first + own, run);
    *run = tn_min(*run, share.count - own);
    return index;
}

// A narrow weight has 16 or 32 bits, since others are never saved.
static tn_matrix on_device(tn_engine *engine, const tn_holding *holding, tn_share share) {
    const tn_narrow *narrow = &holding->weight->leaf.narrow;
    const int64_t held_from =
        holding->pieces ? tn_own_piece(holding->weight->master->count, engine->groups[TN_ZERO_GROUP]).first : 0;
    if (!holding->tensor) {
        tn_report(engine->error, TN_FAILED, "a plugin has a state for %s on some ranks only",
                  holding->weight->parameter.name);
        return (tn_matrix){0};
    }
    return tn_matrix_at(holding->values && !holding->pieces && narrow->memory ? narrow->values
                                                                              : tn_rows(holding->tensor, 0),
                        0, share.first - held_from);
}

static tn_status download(tn_engine *engine, const tn_holding *holding, tn_share share, void *to) {
    tn_matrix from = on_device(engine, holding, share);
    TN_TRY(engine->error->status);
    if (from.dtype != tn_holding_dtype(holding)) {
        const tn_matrix wide = tn_rows(tn_device_vector(engine, TN_F32, share.count), 0);
        TN_TRY(wide.data ? tn_copy(engine, wide, from, 1, share.count, false) : tn_failure(engine->error));
        from = wide;
    }
    return engine->device->runtime->download(engine->device, to, from.data, share.count * tn_dtype_size(from.dtype));
}

tn_status tn_share_download(tn_engine *engine, const tn_holding *holding, tn_share share, void *to) {
    return share.count ? TN_SCOPED(engine, download(engine, holding, share, to)) : TN_OK;
}
