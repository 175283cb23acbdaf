#include "host/weights/placement.h"

#include <inttypes.h>

#include "host/weights/rounds.h"
#include "host/weights/storage.h"

static tn_status shard(tn_engine *engine, tn_weight *weight) {
    const tn_group *group = engine->groups[TN_TENSOR_GROUP];
    const tn_cut cut = weight->spec.cut;
    tn_body *value = tn_body_of(weight->parameter.value);
    if (!group || !cut.parts) return TN_OK;
    if (cut.parts < group->size)
        return tn_refuse(engine->error,
                         "%s has %" PRId64 " part%s, such as heads, to share among %" PRId32 " ranks; lower "
                         "tensor_parallelism.parallel_size to %" PRId64 " or less",
                         weight->parameter.name, cut.parts, cut.parts == 1 ? "" : "s", group->size, cut.parts);
    const tn_tensor like = tn_shard_shape(&value->tensor, cut, group);
    if (!tn_hold(&weight->master, tn_handle(engine, TN_F32, like.rank, like.shape))) return TN_FAILED;
    tn_body_of(weight->master)->link = value->link;
    tn_body_of(weight->master)->role = value->role;
    value->shard = tn_retain(weight->master);
    value->cut = weight->cut = cut;
    return TN_OK;
}

bool tn_stage_holds(const tn_stages *stages, int64_t stage, const tn_weight *weight) {
    for (int64_t i = 0; i < weight->sharer_count; i++)
        if (tn_stage_of_layer(stages, weight->sharers[i]) == stage) return true;
    return tn_stage_of_layer(stages, weight->parameter.layer) == stage;
}

static bool have_same_holders(const tn_stages *stages, const tn_weight *one, const tn_weight *other) {
    for (int64_t stage = 0; stage < stages->stages; stage++)
        if (tn_stage_holds(stages, stage, one) != tn_stage_holds(stages, stage, other)) return false;
    return true;
}

// A tied weight's gradient is all-reduced over the stages that hold it. Weights with the same stages share a group.
static tn_status find_holders(const tn_weights *weights, tn_weight *weight, tn_engine *engine, tn_world *world,
                              const tn_stages *stages) {
    bool several = false;
    for (int64_t i = 0; i < weight->sharer_count; i++)
        several |= tn_stage_of_layer(stages, weight->sharers[i]) != weight->home;
    if (!several) return TN_OK;
    for (tn_weight **earlier = weights->items; *earlier != weight && !weight->holders; earlier++)
        if ((*earlier)->holders && have_same_holders(stages, weight, *earlier)) weight->holders = (*earlier)->holders;
    if (!weight->holders) weight->holders = tn_world_subgroup(world, engine, tn_weight_is_here(weight));
    return engine->error->status;
}

static void choose_storage(const tn_weights *weights, tn_weight *weight, bool here) {
    const bool narrow = weight->parameter.fixed || (weights->inference && !weight->name_in_adapter &&
                                                    !weight->declarer && !tn_weight_is_buffer(weight));
    const bool as_asked = weights->frozen_dtype != TN_4_BIT || (narrow && weight->quantizable);
    weight->frozen_dtype = as_asked ? weights->frozen_dtype : 0;
    // Vectors are too small to be worth a collective in every pass, and ops change buffers in place.
    const bool stays_whole = weight->master->rank < 2 || tn_weight_is_buffer(weight);
    weight->zero_stage = stays_whole && weights->zero_stage == 3 ? 2 : weights->zero_stage;
    weight->leaf.storage = here ? tn_storage_for(weight, narrow) : &tn_other_stage_storage;
}

tn_status tn_weights_place(tn_weights *weights, tn_engine *engine, tn_world *world, tn_arena *arena, tn_stages *stages,
                           int64_t layers) {
    double *costs = tn_arena_allocate(arena, layers, sizeof *costs);
    if (!costs) return TN_FAILED;
    TN_EACH(weight, weights) {
        const double count = (double)weight->parameter.value->count;
        costs[weight->parameter.layer] += weight->spec.flags & TN_LOOKED_UP ? 0 : count;
        for (int64_t i = 0; i < weight->sharer_count; i++) costs[weight->sharers[i]] += count;
    }
    TN_TRY(tn_stages_balance(arena, stages, costs, layers));
    weights->sharded = world->layout.in[TN_TENSOR_GROUP].size * stages->stages > 1;
    TN_EACH(weight, weights) {
        TN_TRY(shard(engine, weight));
        choose_storage(weights, weight,
                       world->dry || tn_stage_holds(stages, world->layout.in[TN_PIPELINE_GROUP].rank, weight));
        if (world->dry) continue;
        weight->home = (int32_t)tn_stage_of_layer(stages, weight->parameter.layer);
        TN_TRY(find_holders(weights, weight, engine, world, stages));
    }
    return tn_rounds_start(weights, world->groups[TN_ZERO_GROUP], engine->error);
}

void tn_weights_keep_whole(tn_weights *weights) {
    TN_EACH(weight, weights) choose_storage(weights, weight, true);
}

static tn_status pair(tn_weight *weight, tn_weights *twins, tn_engine *engine) {
    tn_weight *twin = tn_weights_declare(twins, engine, weight->parameter.name, weight->parameter.layer, &weight->spec);
    if (!twin) return tn_failure(engine->error);
    weight->leaf.twin = &twin->leaf;
    TN_TRY(shard(engine, twin));
    tn_weight_fix(twin, weight->parameter.fixed);
    twin->inputs_first = weight->inputs_first;
    // Of another stage's weight, only the size matters here, and that is taken off again.
    twin->frozen_dtype = weight->leaf.narrow.values.dtype;
    twin->zero_stage = weight->zero_stage;
    twin->used_exactly = weight->used_exactly;
    twin->leaf.storage = tn_storage_for(twin, tn_weight_is_narrow(weight));
    for (int64_t i = 0; i < weight->sharer_count; i++) TN_TRY(tn_weight_share(twin, weight->sharers[i], engine->error));
    TN_TRY(tn_weight_freeze(engine, twin, weight, weight->leaf.frozen));
    return tn_weight_fill(engine, twin, NULL, TN_F32, 0);
}

tn_status tn_weights_pair(tn_weights *weights, tn_weights *twins, tn_engine *engine) {
    *twins = (tn_weights){.sharded = weights->sharded, .zero_stage = weights->zero_stage};
    TN_EACH(weight, weights) TN_TRY(TN_SCOPED(engine, pair(weight, twins, engine)));
    return tn_rounds_start(twins, NULL, engine->error);
}

void tn_weights_unpair(tn_weights *weights, tn_weights *twins) {
    TN_EACH(weight, weights) weight->leaf.twin = NULL;
    tn_weights_free(twins);
}
