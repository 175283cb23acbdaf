#include "host/weights/buckets.h"

#include <stdlib.h>

#include "host/engine/compute.h"
#include "host/weights/gradients.h"

enum { BUCKET_ELEMENTS = 6 << 20, FIRST_BUCKET_ELEMENTS = 1 << 18, ALIGNMENT = 64 };

typedef struct tn_bucket {
    tn_tensor *memory;  // held
    int64_t first, end; // among the weights, of which it has those that learn here
    tn_transfer transfer;
} tn_bucket;

static bool learns_here(const tn_weight *weight) { return tn_weight_is_here(weight) && !weight->leaf.frozen; }

static int64_t room_for(const tn_engine *engine, const tn_weight *weight) {
    return learns_here(weight) ? tn_round_up(tn_max(tn_gradient_shape(engine, weight).count, 1), ALIGNMENT) : 0;
}

void tn_buckets_free(tn_buckets *buckets) {
    for (int64_t i = 0; i < buckets->count; i++) tn_release(buckets->buckets[i].memory);
    free(buckets->buckets);
    *buckets = (tn_buckets){0};
}

static tn_status add_bucket(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, int64_t first,
                            int64_t end, int64_t elements) {
    TN_TRY(tn_grow(engine->error, &buckets->buckets, buckets->count, sizeof(tn_bucket)));
    tn_tensor *memory = tn_device_vector(engine, TN_F32, elements);
    if (!memory) return tn_failure(engine->error);
    tn_body_of(memory)->role = TN_ROLE_GRADIENT;
    buckets->buckets[buckets->count++] = (tn_bucket){tn_retain(memory), first, end, {0}};
    for (int64_t i = first, offset = 0; i < end; offset += room_for(engine, weights->items[i++])) {
        tn_weight *weight = weights->items[i];
        const tn_tensor like = tn_gradient_shape(engine, weight);
        if (learns_here(weight)) tn_hold(&weight->gradient, tn_alias(engine, memory, offset, &like));
        buckets->weight_count += learns_here(weight);
    }
    return engine->error->status == TN_OK ? tn_zero(engine, memory) : tn_failure(engine->error);
}

// Freezing takes a weight's gradient away.
static bool fits_the_weights(const tn_buckets *buckets, const tn_weights *weights) {
    int64_t learning = 0;
    for (int64_t i = 0; i < weights->count; i++) {
        if (!learns_here(weights->items[i])) continue;
        if (!weights->items[i]->gradient || !tn_body_of(weights->items[i]->gradient)->buffer->within) return false;
        learning++;
    }
    return learning == buckets->weight_count;
}

// The first is small, so that the exchange begins early.
tn_status tn_buckets_prepare(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, bool local) {
    buckets->started = 0;
    buckets->local = local;
    if (!engine->groups[tn_gradients_group(weights)] || engine->device->counting || fits_the_weights(buckets, weights))
        return TN_OK;
    tn_buckets_free(buckets);
    buckets->local = local;
    for (int64_t i = 0; i < weights->count; i++) tn_hold(&weights->items[i]->gradient, NULL);
    const tn_scope scope = tn_scope_open(engine);
    for (int64_t first = weights->count - 1, end = first + 1, elements = 0; first >= 0; first--) {
        elements += room_for(engine, weights->items[first]);
        if (!elements || (first > 0 && elements < (buckets->count ? BUCKET_ELEMENTS : FIRST_BUCKET_ELEMENTS))) continue;
        if (add_bucket(buckets, weights, engine, first, end, elements) != TN_OK) break;
        end = first;
        elements = 0;
    }
    return tn_scope_close(engine, scope);
}

static bool is_complete(const tn_bucket *bucket, const tn_weights *weights, int64_t layer) {
    for (int64_t i = bucket->first; i < bucket->end; i++)
        if (learns_here(weights->items[i]) && weights->items[i]->leaf.lowest_layer < layer) return false;
    return true;
}

static tn_status start_buckets(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, int64_t layer) {
    tn_group *group = engine->groups[tn_gradients_group(weights)];
    if (buckets->local) return TN_OK;
    for (; buckets->started < buckets->count && is_complete(&buckets->buckets[buckets->started], weights, layer);
         buckets->started++) {
        tn_bucket *bucket = &buckets->buckets[buckets->started];
        for (int64_t i = bucket->first; i < bucket->end; i++)
            if (learns_here(weights->items[i]) && !weights->items[i]->has_gradient)
                TN_TRY(tn_zero(engine, weights->items[i]->gradient));
        TN_TRY(tn_all_reduce(group, tn_data(bucket->memory), bucket->memory->count, TN_F32, TN_SUM, &bucket->transfer));
    }
    return buckets->started ? tn_group_progress(group) : TN_OK;
}

// Between ZeRO's rounds, ranks would start them at different points, and could then wait for each other on a GPU.
tn_status tn_buckets_release(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, int64_t layer) {
    return weights->zero_stage >= 2 ? TN_OK : start_buckets(buckets, weights, engine, layer);
}

// Another rank's passes reached the weight.
static tn_status take_part(tn_engine *engine, tn_weight *weight, bool local) {
    const bool had = weight->has_gradient;
    weight->has_gradient = true;
    weight->gradient_scale = 1;
    if (!tn_weight_is_here(weight)) return TN_OK;
    const tn_tensor *gradient = tn_weight_held_gradient(engine, weight, &(bool){0});
    if (!gradient) return tn_failure(engine->error);
    if (!had && (local || !engine->groups[tn_gradients_group(weight->list)])) TN_TRY(tn_zero(engine, gradient));
    return tn_all_reduce(weight->holders, tn_data(gradient), gradient->count, TN_F32, TN_SUM, NULL);
}

static tn_status agree(const tn_weights *weights, tn_engine *engine, tn_world *world, bool local, double *loss_weight) {
    double *totals = tn_scope_allocate(engine, weights->count + 1, sizeof *totals);
    if (!totals) return TN_FAILED;
    for (int64_t i = 0; i < weights->count; i++) totals[i] = weights->items[i]->has_gradient;
    totals[weights->count] = world->layout.in[TN_TENSOR_GROUP].rank == 0 ? *loss_weight : 0;
    TN_TRY(local ? tn_world_replica_sum(world, totals, weights->count + 1)
                 : tn_world_all_reduce(world, totals, weights->count + 1, TN_SUM));
    *loss_weight = totals[weights->count];
    for (int64_t i = 0; i < weights->count; i++)
        if (totals[i] > 0) TN_TRY(take_part(engine, weights->items[i], local));
    return TN_OK;
}

tn_status tn_buckets_finish(tn_buckets *buckets, const tn_weights *weights, tn_engine *engine, tn_world *world,
                            double *loss_weight) {
    TN_TRY(start_buckets(buckets, weights, engine, 0));
    for (int64_t i = 0; i < buckets->started; i++)
        TN_TRY(tn_group_wait(engine->groups[tn_gradients_group(weights)], &buckets->buckets[i].transfer));
    return TN_SCOPED(engine, agree(weights, engine, world, buckets->local, loss_weight));
}
