#include "host/weights/gradients.h"

#include "host/engine/compute.h"
#include "host/engine/updates.h"

void tn_gradients_clear(tn_weights *weights, bool release) {
    TN_EACH(weight, weights) {
        weight->has_gradient = false;
        if (release && weight->gradient) tn_drop_values(weight->gradient);
    }
}

void tn_gradients_scale(tn_weights *weights, double factor) {
    TN_EACH(weight, weights) weight->gradient_scale *= factor;
}

tn_tensor tn_gradient_shape(const tn_engine *engine, const tn_weight *weight) {
    return weight->zero_stage >= 2 ? tn_piece_shape(weight->master, engine->groups[TN_ZERO_GROUP]) : *weight->master;
}

// The handle stays the same, since a plugin may have it.
static void give_memory(tn_engine *engine, tn_weight *weight) {
    const tn_tensor like = tn_gradient_shape(engine, weight);
    tn_tensor *memory = tn_weight_new_tensor(engine, weight, &like, TN_F32, TN_ROLE_GRADIENT);
    if (memory && weight->gradient)
        tn_share_buffer(weight->gradient, memory);
    else if (memory)
        tn_hold(&weight->gradient, memory);
}

tn_tensor *tn_weight_held_gradient(tn_engine *engine, tn_weight *weight, bool *accumulate) {
    const bool has_memory = weight->gradient && tn_body_of(weight->gradient)->buffer;
    if (!has_memory && TN_SCOPED(engine, give_memory(engine, weight)) != TN_OK) return NULL;
    *accumulate = weight->has_gradient;
    weight->has_gradient = true;
    weight->gradient_scale = 1;
    return weight->gradient;
}

tn_status tn_gradient_multiply(tn_engine *engine, const tn_weight *weight, int64_t first, int64_t count,
                               double factor) {
    if (!count || factor == 1 || !tn_weight_is_here(weight)) return TN_OK;
    TN_TRY(tn_updates_reach(engine, weight->gradient));
    const tn_matrix values = tn_matrix_at(tn_rows(weight->gradient, 0), 0, first);
    const tn_map_args args = {
        values, values, .rows = 1, .columns = count, .function = TN_MAP_SCALE, .factor = (float)factor};
    return TN_LAUNCH(engine->device, map, &args);
}

tn_tensor *tn_weight_gradient(tn_engine *engine, tn_weight *weight) {
    if (!weight->has_gradient) return NULL;
    const double factor = weight->gradient_scale;
    weight->gradient_scale = 1;
    return tn_gradient_multiply(engine, weight, 0, weight->gradient ? weight->gradient->count : 0, factor) == TN_OK
               ? weight->gradient
               : NULL;
}

// The scale that all gradients share, or 1 if a hook has had some of them applied.
static double shared_scale(const tn_weights *weights) {
    const tn_weight *first = NULL;
    TN_EACH(weight, weights) {
        if (!weight->has_gradient) continue;
        if (!first) first = weight;
        if (weight->gradient_scale != first->gradient_scale) return 1;
    }
    return first ? first->gradient_scale : 1;
}

// Each element counts on one of the ranks that have it. Data replicas share that work out.
static bool counts_here(const tn_engine *engine, const tn_weight *weight) {
    return weight->home == tn_group_rank(engine->groups[TN_PIPELINE_GROUP]) &&
           (weight->cut.parts || tn_group_rank(engine->groups[TN_TENSOR_GROUP]) == 0);
}

tn_tensor *tn_gradients_square_norm(tn_weights *weights, tn_engine *engine, bool local, double *scale) {
    tn_floats *terms = tn_scope_allocate(engine, weights->count, sizeof *terms);
    tn_tensor *sum = terms ? tn_device_vector(engine, TN_F32, 1) : NULL;
    tn_sum_squares_args args = {tn_data(sum), terms, 0};
    *scale = shared_scale(weights);
    if (!sum) return NULL;
    TN_EACH(weight, weights) {
        if (!weight->has_gradient || !tn_weight_is_here(weight)) continue;
        if (weight->gradient_scale != *scale && !tn_weight_gradient(engine, weight)) return NULL;
        if (!counts_here(engine, weight)) continue;
        const tn_piece_range piece =
            tn_own_piece(weight->gradient->count, local ? NULL : engine->groups[tn_gradients_group(weights)]);
        if (piece.count)
            terms[args.count++] = (tn_floats){(float *)tn_data(weight->gradient) + piece.first, piece.count};
    }
    return (args.count ? TN_LAUNCH(engine->device, sum_squares, &args) : tn_zero(engine, sum)) == TN_OK ? sum : NULL;
}

// The stages that hold a tied weight all have its whole state, and their gradients will be added up.
tn_status tn_gradients_take_states(tn_weights *weights, tn_engine *engine, const void *owner, const char *name) {
    TN_EACH(weight, weights) {
        const tn_state *state = tn_weight_find_state(weight, owner, name);
        if (!state || !tn_weight_is_here(weight)) continue;
        if (state->shaped) return tn_fail(engine->error, "%s is not shaped as the parameters", name);
        if (!weight->leaf.frozen && weight->home == tn_group_rank(engine->groups[TN_PIPELINE_GROUP])) {
            const tn_tensor *gradient = tn_weight_held_gradient(engine, weight, &(bool){0});
            TN_TRY(gradient ? tn_copy_tensor(engine, tn_rows(gradient, 0), state->tensor, false)
                            : tn_failure(engine->error));
        }
        TN_TRY(tn_zero(engine, state->tensor));
    }
    return TN_OK;
}
