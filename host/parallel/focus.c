#include "host/parallel/focus.h"

#include "host/engine/compute.h"
#include "host/engine/exchange.h"

static tn_piece_range piece_of(const tn_engine *engine, const tn_focus *focus) {
    return tn_own_piece(focus->usual.master->count, focus->pieces ? engine->groups[TN_DATA_GROUP] : NULL);
}

static tn_tensor *own_elements(tn_engine *engine, const tn_focus *focus, tn_tensor *shard) {
    const tn_piece_range piece = piece_of(engine, focus);
    return focus->pieces ? tn_alias(engine, shard, piece.first, &(tn_tensor){.rank = 1, .shape = {piece.count}})
                         : shard;
}

static tn_tensor *shard_from_pieces(tn_engine *engine, const tn_focus *focus, tn_tensor *piece) {
    tn_tensor *shard = tn_device_vector(engine, TN_F32, focus->usual.master->count),
              *own = own_elements(engine, focus, shard);
    if (!own || (piece->count && tn_copy_tensor(engine, tn_rows(own, 0), piece, false))) return NULL;
    return tn_join_pieces(engine, shard) == TN_OK ? shard : NULL;
}

static tn_tensor *gather(tn_engine *engine, const tn_focus *focus, tn_tensor *held, bool piece) {
    const tn_weight *usual = &focus->usual;
    const tn_tensor *like = usual->parameter.value;
    tn_group *stages = focus->extent == TN_WHOLE_EVERYWHERE ? engine->groups[TN_PIPELINE_GROUP] : NULL;
    if (usual->absent) held = tn_device_vector(engine, TN_F32, like->count);
    if (!usual->absent && piece) held = shard_from_pieces(engine, focus, held);
    if (!usual->absent && usual->cut.parts) held = tn_join_shards(engine, tn_grid_of(like, usual->cut), held);
    if (!held || tn_broadcast(stages, tn_data(held), like->count, TN_F32, usual->home)) return NULL;
    return tn_alias(engine, held, 0, like);
}

// Of the temporaries, only the result stays in the scope.
static tn_tensor *in_focus(tn_engine *engine, const tn_focus *focus, tn_tensor *held, bool piece, tn_role role,
                           tn_tensor *earlier) {
    const tn_scope scope = tn_scope_open(engine);
    tn_tensor *shown =
        focus->extent != TN_OWN_ELEMENTS ? gather(engine, focus, held, piece) : own_elements(engine, focus, held);
    if (shown && earlier && focus->again) tn_share_buffer(earlier, shown), shown = earlier;
    tn_retain(shown);
    tn_scope_close(engine, scope);
    if (shown) tn_body_of(shown)->role = role;
    return tn_scope_adopt(engine, shown);
}

tn_status tn_focus_open(tn_engine *engine, tn_focus *focus, tn_weight *weight) {
    if (focus->extent != TN_OWN_ELEMENTS) tn_weight_gradient(engine, weight); // which applies its scale
    focus->usual = *weight;
    tn_tensor *value = in_focus(engine, focus, weight->master, false, TN_ROLE_PARAMETER, focus->value);
    tn_tensor *gradient = value && weight->has_gradient
                              ? in_focus(engine, focus, weight->gradient, false, TN_ROLE_GRADIENT, focus->gradient)
                              : NULL;
    for (tn_state *state = weight->states; state < weight->states + weight->state_count; state++)
        if (state->owner == focus->owner && focus->extent != TN_OWN_ELEMENTS && engine->error->status == TN_OK)
            tn_hold(&state->tensor, in_focus(engine, focus, state->tensor, state->piece, TN_ROLE_STATE, state->shown));
    if (!value || engine->error->status != TN_OK) return tn_failure(engine->error);
    tn_body_of(value)->link.weight = focus->weight = weight;
    weight->parameter.value = weight->master = focus->value = value;
    if (gradient) focus->gradient = gradient;
    weight->gradient = tn_retain(gradient);
    weight->copy = value == focus->usual.master ? tn_retain(weight->copy) : NULL;
    weight->cut = (tn_cut){0};
    weight->absent = false;
    return TN_OK;
}

// `shard` may be the memory that `whole` already is.
static tn_status keep_shard(tn_engine *engine, const tn_weight *weight, tn_tensor *shard, tn_tensor *whole) {
    if (weight->cut.parts) return tn_copy_shard(engine, shard, tn_grid_of(whole, weight->cut), whole);
    return tn_data(shard) == tn_data(whole) ? TN_OK : tn_copy_tensor(engine, tn_rows(shard, 0), whole, false);
}

static tn_status keep_state(tn_engine *engine, const tn_focus *focus, const tn_weight *weight, tn_state *state) {
    const tn_tensor *like = weight->master;
    tn_tensor *kept = (weight->absent ? tn_handle : tn_device_tensor)(engine, TN_F32, like->rank, like->shape);
    if (!kept || (!weight->absent && keep_shard(engine, weight, kept, state->tensor))) return tn_failure(engine->error);
    if (focus->pieces) {
        tn_tensor *own = own_elements(engine, focus, kept);
        if (!own || !(kept = tn_device_vector(engine, TN_F32, own->count))) return tn_failure(engine->error);
        if (own->count) TN_TRY(tn_copy_tensor(engine, tn_rows(kept, 0), own, false));
    }
    state->shown = state->tensor;
    tn_body_of(tn_hold(&state->tensor, kept))->role = TN_ROLE_STATE;
    return TN_OK;
}

// The gradient's scale has been applied to this replica's piece alone.
static tn_status scale_other_pieces(tn_engine *engine, const tn_focus *focus, const tn_weight *weight) {
    const tn_piece_range piece = piece_of(engine, focus);
    const int64_t end = piece.first + piece.count;
    const tn_piece_range others[] = {{0, piece.first}, {end, weight->gradient->count - end}};
    for (int64_t i = 0; i < TN_COUNT(others); i++) {
        const tn_matrix values = tn_matrix_at(tn_rows(weight->gradient, 0), 0, others[i].first);
        const tn_map_args args = {values,
                                  values,
                                  .rows = 1,
                                  .columns = others[i].count,
                                  .function = TN_MAP_SCALE,
                                  .factor = (float)focus->usual.gradient_scale};
        if (others[i].count) TN_TRY(TN_LAUNCH(engine->device, map, &args));
    }
    return TN_OK;
}

static tn_status keep_changes(tn_engine *engine, const tn_focus *focus, tn_weight *weight, const tn_weight *shown) {
    const bool whole = focus->extent != TN_OWN_ELEMENTS;
    for (tn_state *state = weight->states; state < weight->states + weight->state_count; state++) {
        if (state->owner != focus->owner) continue;
        state->piece = focus->pieces;
        if (whole) TN_TRY(keep_state(engine, focus, weight, state));
    }
    if (weight->absent || shown->master == weight->master) return TN_OK;
    TN_TRY(whole ? keep_shard(engine, weight, weight->master, shown->master) : tn_join_pieces(engine, weight->master));
    if (whole && weight->has_gradient) TN_TRY(keep_shard(engine, weight, weight->gradient, shown->gradient));
    if (!whole && weight->has_gradient && weight->gradient_scale != focus->usual.gradient_scale)
        TN_TRY(scale_other_pieces(engine, focus, weight));
    return tn_weight_refresh(engine, weight);
}

tn_status tn_focus_close(tn_engine *engine, tn_focus *focus) {
    tn_weight *weight = focus->weight;
    if (!weight) return engine->error->status;
    const tn_weight shown = *weight, *usual = &focus->usual;
    focus->weight = NULL;
    weight->parameter.value = usual->parameter.value;
    weight->master = usual->master;
    weight->gradient = usual->gradient;
    weight->copy = usual->copy;
    weight->cut = usual->cut;
    weight->absent = usual->absent;
    if (weight->parameter.frozen) tn_hold(&weight->gradient, NULL);
    const tn_scope scope = tn_scope_open(engine);
    if (engine->error->status == TN_OK) keep_changes(engine, focus, weight, &shown);
    tn_release(shown.gradient);
    tn_release(shown.copy);
    return tn_scope_close(engine, scope);
}
