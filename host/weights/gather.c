#include "host/weights/gather.h"

#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/engine/updates.h"
#include "host/weights/gradients.h"
#include "host/weights/storage.h"

// Whether this rank updates only a piece, or keeps only that of the owner's states.
static bool in_pieces(const tn_gather *gather) { return tn_states_are_pieces(&gather->usual, gather->owner); }

static tn_tensor *own_elements(tn_engine *engine, const tn_gather *gather, tn_tensor *held, bool piece) {
    return piece ? tn_view(engine, held) : in_pieces(gather) ? tn_own_elements(engine, held) : held;
}

static tn_tensor *assemble(tn_engine *engine, const tn_gather *gather, tn_tensor *held, bool piece) {
    const tn_weight *usual = &gather->usual;
    const tn_tensor *like = usual->parameter.value;
    tn_group *stages = gather->extent == TN_WHOLE_EVERYWHERE ? engine->groups[TN_PIPELINE_GROUP] : NULL;
    held = tn_weight_is_here(usual) ? tn_materialize(engine, held) : tn_device_vector(engine, TN_F32, like->count);
    if (tn_weight_is_here(usual) && piece) held = tn_gather_pieces(engine, held, usual->master->count, TN_F32, NULL);
    if (tn_weight_is_here(usual) && usual->cut.parts) held = tn_join_shards(engine, tn_grid_of(like, usual->cut), held);
    if (!held || tn_broadcast(stages, tn_data(held), like->count, TN_F32, usual->home)) return NULL;
    return tn_alias(engine, held, 0, like);
}

// Of the temporaries, only the result stays in the scope.
static tn_tensor *gathered(tn_engine *engine, const tn_gather *gather, tn_tensor *held, bool piece, tn_role role,
                           tn_tensor *earlier) {
    const tn_scope scope = tn_scope_open(engine);
    tn_tensor *shown = gather->extent != TN_OWN_ELEMENTS ? assemble(engine, gather, held, piece)
                                                         : own_elements(engine, gather, held, piece);
    if (shown && earlier && gather->again) tn_share_buffer(earlier, shown), shown = earlier;
    tn_retain(shown);
    (void)tn_scope_close(engine, scope); // after a failure, `shown` is NULL
    if (shown) tn_body_of(shown)->role = role;
    return tn_scope_adopt(engine, shown);
}

tn_status tn_gather_open(tn_engine *engine, tn_gather *gather, tn_weight *weight) {
    if (gather->extent != TN_OWN_ELEMENTS) (void)tn_weight_gradient(engine, weight); // to apply its scale
    if (!weight->parameter.fixed) TN_TRY(tn_weight_writing(engine, weight));
    gather->usual = *weight;
    tn_tensor *piece = tn_piece_of(weight->master);
    tn_tensor *value =
        gathered(engine, gather, piece ? piece : weight->master, piece != NULL, TN_ROLE_PARAMETER, gather->value);
    tn_tensor *gradient =
        value && weight->has_gradient
            ? gathered(engine, gather, weight->gradient, weight->zero_stage >= 2, TN_ROLE_GRADIENT, gather->gradient)
            : NULL;
    for (tn_state *state = weight->states; state < weight->states + weight->state_count; state++)
        if (state->owner == gather->owner && !state->shaped && gather->extent != TN_OWN_ELEMENTS &&
            engine->error->status == TN_OK)
            tn_hold(&state->tensor,
                    gathered(engine, gather, state->tensor, state->piece, TN_ROLE_STATE, state->gathered));
    if (!value || engine->error->status != TN_OK) return tn_failure(engine->error);
    gather->weight = weight;
    tn_body_of(value)->link.leaf = &weight->leaf;
    weight->parameter.value = weight->master = gather->value = value;
    if (gradient) gather->gradient = gradient;
    weight->gradient = tn_retain(gradient);
    weight->copy = value == gather->usual.master ? tn_retain(weight->copy) : NULL;
    weight->cut = (tn_cut){0};
    weight->leaf.piece = NULL;
    weight->zero_stage = 0;
    weight->leaf.storage = &tn_resident_storage;
    return TN_OK;
}

// `held` is this rank's shard or its piece of that, and may be the memory that `whole` already is.
static tn_status keep(tn_engine *engine, const tn_weight *weight, tn_tensor *held, bool piece, tn_tensor *whole) {
    tn_tensor *shard = whole;
    if (weight->cut.parts) {
        shard = piece ? tn_device_vector(engine, TN_F32, weight->master->count) : held;
        TN_TRY(tn_copy_shard(engine, shard, tn_grid_of(whole, weight->cut), whole));
    }
    if (piece) return tn_copy_piece(engine, held, tn_own_elements(engine, shard));
    return tn_data(held) == tn_data(shard) ? TN_OK : tn_copy_tensor(engine, tn_rows(held, 0), shard, false);
}

static tn_status keep_state(tn_engine *engine, const tn_weight *weight, tn_state *state) {
    const tn_tensor like =
        state->piece ? tn_piece_shape(weight->master, engine->groups[TN_ZERO_GROUP]) : *weight->master;
    tn_tensor *kept = tn_weight_new_tensor(engine, weight, &like, TN_F32, TN_ROLE_STATE);
    if (!kept || (tn_weight_is_here(weight) && keep(engine, weight, kept, state->piece, state->tensor)))
        return tn_failure(engine->error);
    state->gathered = state->tensor;
    tn_hold(&state->tensor, kept);
    return TN_OK;
}

// The gradient's scale has been applied to this replica's piece alone.
static tn_status scale_other_pieces(tn_engine *engine, const tn_gather *gather, const tn_weight *weight) {
    const tn_piece_range piece = tn_own_piece(weight->master->count, engine->groups[TN_ZERO_GROUP]);
    const int64_t end = piece.first + piece.count;
    TN_TRY(tn_gradient_multiply(engine, weight, 0, piece.first, gather->usual.gradient_scale));
    return tn_gradient_multiply(engine, weight, end, weight->gradient->count - end, gather->usual.gradient_scale);
}

static tn_status keep_changes(tn_engine *engine, const tn_gather *gather, tn_weight *weight, const tn_weight *shown) {
    const bool whole = gather->extent != TN_OWN_ELEMENTS;
    if (whole) TN_TRY(tn_updates_run(engine));
    for (tn_state *state = weight->states; state < weight->states + weight->state_count; state++) {
        if (state->owner != gather->owner || state->shaped) continue;
        state->piece = in_pieces(gather);
        if (whole) TN_TRY(keep_state(engine, weight, state));
    }
    if (!tn_weight_is_here(weight) || weight->parameter.fixed || shown->master == weight->master) return TN_OK;
    if (!whole && !weight->leaf.piece) {
        weight->awaits_pieces = true;
        const bool scaled = weight->has_gradient && weight->gradient_scale != gather->usual.gradient_scale;
        return scaled && weight->zero_stage < 2 ? scale_other_pieces(engine, gather, weight) : TN_OK;
    }
    tn_tensor *values = weight->leaf.piece ? weight->leaf.piece : weight->master;
    if (whole) TN_TRY(keep(engine, weight, values, weight->leaf.piece != NULL, shown->master));
    if (whole && weight->has_gradient)
        TN_TRY(keep(engine, weight, weight->gradient, weight->zero_stage >= 2, shown->gradient));
    return tn_weight_written(engine, weight);
}

tn_status tn_gather_close(tn_engine *engine, tn_gather *gather) {
    tn_weight *weight = gather->weight;
    if (!weight) return engine->error->status;
    const tn_weight shown = *weight, *usual = &gather->usual;
    gather->weight = NULL;
    weight->parameter.value = usual->parameter.value;
    weight->master = usual->master;
    weight->gradient = usual->gradient;
    weight->copy = usual->copy;
    weight->cut = usual->cut;
    weight->leaf.piece = usual->leaf.piece;
    weight->zero_stage = usual->zero_stage;
    weight->leaf.storage = usual->leaf.storage;
    if (weight->parameter.frozen) tn_hold(&weight->gradient, NULL);
    const tn_status status =
        engine->error->status ? engine->error->status : TN_SCOPED(engine, keep_changes(engine, gather, weight, &shown));
    tn_release(shown.gradient);
    tn_release(shown.copy);
    return status;
}

tn_status tn_gather_updated_pieces(tn_engine *engine, tn_weights *weights) {
    TN_EACH(weight, weights) {
        if (!weight->awaits_pieces) continue;
        weight->awaits_pieces = false;
        TN_TRY(TN_SCOPED(engine, tn_join_pieces(engine, weight->master, NULL)));
        TN_TRY(tn_weight_written(engine, weight));
    }
    return TN_OK;
}
