#include "host/weights/rounds.h"

#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/weights/gradients.h"
#include "host/weights/quantized.h"

// What a rank asks for a weight. NOW and NEXT are shifted left by one for the values that are lent to it, and JOIN by
// one more than its index for a state.
enum { NOW = 1 << 0, NEXT = 1 << 2, EXACT = 1 << 4, REDUCE = 1 << 5, JOIN = 1 << 6, MOST_STATES = 25 };

// What a rank brings to a round, beyond the needs of its layers.
typedef struct errand {
    bool draining;
    tn_weight *weight; // that an op is waiting for, or NULL
    uint32_t request;
    tn_tensor *joined; // held: the answer to a JOIN
} errand;

tn_status tn_rounds_start(tn_weights *weights, tn_group *hosts, tn_error *error) {
    if (weights->zero_stage < 2) return TN_OK;
    weights->rounds = (struct tn_rounds){hosts, tn_allocate(error, weights->count + 1, sizeof(uint32_t)),
                                         .now = TN_NO_LAYER, .next = TN_NO_LAYER};
    return weights->rounds.requests ? TN_OK : TN_FAILED;
}

// ---- Values ----

static bool is_looked_up(const tn_weight *weight, tn_layer_use use) {
    return weight->spec.flags & TN_LOOKED_UP && use.layer == weight->parameter.layer;
}

// A look-up's gradient does not depend on the table.
static bool is_needed(const tn_weight *weight, tn_layer_use use) {
    for (int64_t i = 0; i < weight->sharer_count; i++)
        if (weight->sharers[i] == use.layer) return true;
    return use.layer == weight->parameter.layer && !(use.backward && !use.recomputed && is_looked_up(weight, use));
}

static bool has_values(const tn_weight *weight, bool exact) {
    const tn_tensor *values = weight->gathered[weight->lent].tensor;
    return values && (!exact || values->dtype == weight->leaf.piece->dtype);
}

static uint32_t values_request(const tn_weight *weight, tn_layer_use use, uint32_t when) {
    if (!weight->leaf.piece || !is_needed(weight, use)) return 0;
    const bool exact = weight->used_exactly || is_looked_up(weight, use);
    return has_values(weight, exact) ? 0 : when << weight->lent | (exact ? EXACT : 0);
}

static tn_status let_go(tn_engine *engine, tn_weight *weight, bool lent) {
    tn_transit *values = &weight->gathered[lent];
    if (!values->tensor) return TN_OK;
    TN_TRY(tn_group_wait(engine->groups[TN_ZERO_GROUP], &values->transfer));
    tn_hold(&values->tensor, NULL);
    tn_hold(&weight->leaf.narrow.memory, NULL);
    return TN_OK;
}

static tn_status let_go_if_unneeded(tn_engine *engine, tn_weight *weight) {
    const struct tn_rounds *rounds = &weight->list->rounds;
    TN_TRY(let_go(engine, weight, !weight->lent));
    return is_needed(weight, rounds->now) || is_needed(weight, rounds->next) ? TN_OK
                                                                             : let_go(engine, weight, weight->lent);
}

static tn_status start_gather(tn_engine *engine, tn_weight *weight, bool lent, bool exact) {
    const tn_stand_in reference = weight->list->reference;
    const tn_state *state = lent ? tn_weight_find_state(weight, reference.owner, reference.state) : NULL;
    tn_tensor *piece = state ? state->tensor : weight->leaf.piece;
    const tn_dtype narrow = weight->leaf.narrow.values.dtype;
    tn_transit *values = &weight->gathered[lent];
    TN_TRY(let_go(engine, weight, lent));
    tn_hold(&values->tensor,
            tn_gather_pieces(engine, piece, narrow == TN_4_BIT ? tn_quantized_bytes(weight) : weight->master->count,
                             narrow || exact ? piece->dtype : engine->dtype, &values->transfer));
    return engine->error->status;
}

// ---- Gradients ----

// A rank that has not offered its terms may be in the middle of writing them, so it sends zeros.
static tn_status start_reduction(tn_engine *engine, tn_weight *weight, bool offered) {
    tn_tensor *terms = offered ? weight->unreduced : tn_device_vector(engine, TN_F32, weight->master->count);
    if (!tn_hold(&weight->reducing.tensor, terms)) return tn_failure(engine->error);
    if (offered)
        tn_hold(&weight->unreduced, NULL);
    else
        TN_TRY(tn_zero(engine, terms));
    weight->list->rounds.reducing = true;
    return tn_reduce_pieces(engine, terms, &weight->reducing.transfer);
}

static tn_status finish_reduction(tn_engine *engine, tn_weight *weight) {
    bool accumulate;
    TN_TRY(tn_group_wait(engine->groups[TN_ZERO_GROUP], &weight->reducing.transfer));
    const tn_tensor *gradient = tn_weight_held_gradient(engine, weight, &accumulate);
    tn_tensor *sum = gradient ? tn_own_elements(engine, weight->reducing.tensor) : NULL;
    if (sum && sum->count) TN_TRY(tn_copy_tensor(engine, tn_rows(gradient, 0), sum, accumulate));
    tn_hold(&weight->reducing.tensor, NULL);
    return engine->error->status;
}

static tn_status finish_reductions(tn_weights *weights, tn_engine *engine) {
    weights->rounds.reducing = false;
    TN_EACH(weight, weights)
        if (weight->reducing.tensor) TN_TRY(TN_SCOPED(engine, finish_reduction(engine, weight)));
    return TN_OK;
}

// Number 0 is the gradient, and the states follow.
static tn_status join(tn_engine *engine, tn_weight *weight, int number, errand *own) {
    tn_tensor *piece = number == 0                     ? tn_weight_gradient(engine, weight)
                       : number <= weight->state_count ? weight->states[number - 1].tensor
                                                       : NULL;
    if (!piece) return tn_fail(engine->error, "a plugin has a state for %s on some ranks only", weight->parameter.name);
    tn_tensor *whole = tn_gather_pieces(engine, piece, weight->master->count, TN_F32, NULL);
    if (weight == own->weight && own->request == (uint32_t)JOIN << number) tn_hold(&own->joined, whole);
    return engine->error->status;
}

// ---- A round ----

static tn_status gather_all(tn_weights *weights, tn_engine *engine, uint32_t when) {
    TN_EACH(weight, weights) {
        const uint32_t request = weights->rounds.requests[weight->index];
        for (int lent = 0; lent < 2; lent++)
            if ((request >> lent & (when | NOW)) == when)
                TN_TRY(TN_SCOPED(engine, start_gather(engine, weight, lent, request & EXACT)));
    }
    return TN_OK;
}

// The requests' last word says whether any rank is still at work. Memory is freed first, and what is needed soonest
// starts first.
static tn_status hold_round(tn_weights *weights, tn_engine *engine, errand *own) {
    const struct tn_rounds *rounds = &weights->rounds;
    uint32_t *requests = rounds->requests;
    const bool offers = !own->weight;
    TN_EACH(weight, weights)
        requests[weight->index] =
            values_request(weight, rounds->now, NOW) | values_request(weight, rounds->next, NEXT) |
            (offers && weight->unreduced ? REDUCE : 0) | (weight == own->weight ? own->request : 0);
    requests[weights->count] = !own->draining;
    TN_TRY(tn_all_reduce(rounds->hosts, requests, (weights->count + 1) * (int64_t)sizeof *requests, TN_U8, TN_ANY_BITS,
                         NULL));
    TN_EACH(weight, weights) TN_TRY(let_go_if_unneeded(engine, weight));
    TN_TRY(finish_reductions(weights, engine));
    TN_TRY(gather_all(weights, engine, NOW));
    TN_TRY(gather_all(weights, engine, NEXT));
    TN_EACH(weight, weights) {
        const uint32_t request = requests[weight->index];
        if (request & REDUCE) TN_TRY(TN_SCOPED(engine, start_reduction(engine, weight, offers && weight->unreduced)));
        for (uint32_t joins = request / JOIN; joins; joins &= joins - 1)
            TN_TRY(TN_SCOPED(engine, join(engine, weight, __builtin_ctz(joins), own)));
    }
    return TN_OK;
}

tn_status tn_rounds_advance(tn_weights *weights, tn_engine *engine, tn_layer_use now, tn_layer_use next) {
    struct tn_rounds *rounds = &weights->rounds;
    if (!rounds->requests || (weights->zero_stage == 2 && !now.backward && !rounds->reducing)) return TN_OK;
    rounds->now = now;
    rounds->next = next;
    TN_TRY(hold_round(weights, engine, &(errand){0}));
    // MPI may need both ends to move data, and they are all here now.
    TN_EACH(weight, weights)
        if (is_needed(weight, now))
            TN_TRY(tn_group_wait(engine->groups[TN_ZERO_GROUP], &weight->gathered[weight->lent].transfer));
    return TN_OK;
}

tn_status tn_rounds_drain(tn_weights *weights, tn_engine *engine) {
    struct tn_rounds *rounds = &weights->rounds;
    if (!rounds->requests) return TN_OK;
    rounds->now = rounds->next = TN_NO_LAYER;
    do TN_TRY(hold_round(weights, engine, &(errand){.draining = true}));
    while (rounds->requests[weights->count]);
    return finish_reductions(weights, engine);
}

// ---- For ops ----

tn_tensor *tn_rounds_values(tn_engine *engine, tn_weight *weight, bool exact) {
    tn_group *group = engine->groups[TN_ZERO_GROUP];
    tn_transit *values = &weight->gathered[weight->lent];
    if (!weight->leaf.piece) return tn_fail_null(engine->error, "%s has no values yet", weight->parameter.name);
    if (!has_values(weight, exact)) {
        weight->used_exactly |= exact && values->tensor;
        errand own = {.weight = weight, .request = (uint32_t)NOW << weight->lent | (exact ? EXACT : 0)};
        if (hold_round(weight->list, engine, &own) != TN_OK) return NULL;
    }
    if (tn_group_wait(group, &values->transfer) != TN_OK || tn_group_progress(group) != TN_OK) return NULL;
    return tn_scope_adopt(engine, tn_retain(values->tensor));
}

tn_status tn_rounds_forget(tn_engine *engine, tn_weight *weight) { return let_go(engine, weight, false); }

tn_tensor *tn_rounds_join(tn_engine *engine, tn_leaf *leaf, const tn_tensor *piece) {
    tn_weight *weight = tn_weight_at(leaf);
    int64_t number = piece == weight->gradient && weight->has_gradient ? 0 : -1;
    for (int64_t i = 0; i < tn_min(weight->state_count, MOST_STATES); i++)
        if (piece == weight->states[i].tensor) number = i + 1;
    if (number < 0)
        return tn_fail_null(engine->error,
                            "under ZeRO, ops can read only the present gradient of %s and its first %d states",
                            weight->parameter.name, MOST_STATES);
    errand own = {.weight = weight, .request = (uint32_t)JOIN << number};
    (void)hold_round(weight->list, engine, &own); // nothing is joined after a failure
    return tn_scope_adopt(engine, own.joined);
}

tn_tensor *tn_rounds_gradient(tn_engine *engine, tn_leaf *leaf, bool *accumulate) {
    tn_weight *weight = tn_weight_at(leaf);
    if (tn_group_progress(engine->groups[TN_ZERO_GROUP]) != TN_OK) return NULL;
    *accumulate = weight->unreduced != NULL;
    return weight->unreduced ? weight->unreduced
                             : tn_hold(&weight->unreduced, tn_device_vector(engine, TN_F32, weight->master->count));
}
