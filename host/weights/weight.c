#include "host/weights/weight.h"

#include <stdlib.h>

#include "host/engine/compute.h"
#include "host/engine/exchange.h"

tn_weight *tn_weights_declare(tn_weights *weights, tn_engine *engine, const char *name, int64_t layer,
                              const tn_parameter_spec *spec) {
    int32_t rank = 0;
    while (rank < TN_MAX_RANK && spec->shape[rank]) rank++;
    const tn_cut cut = {spec->cut.axis, spec->cut.parts, tn_max(spec->cut.sections, 1)};
    if (cut.parts && (cut.parts < 0 || cut.axis < 0 || cut.axis >= rank || spec->shape[cut.axis] % cut.sections != 0 ||
                      spec->shape[cut.axis] / cut.sections % cut.parts != 0))
        return tn_fail_null(engine->error, "parameter %s has no axis that its cut divides", name);
    tn_tensor *value = tn_handle(engine, TN_F32, rank, spec->shape);
    const int64_t name_size = (int64_t)strlen(name) + 1;
    tn_weight *weight = value ? tn_allocate(engine->error, 1, (int64_t)sizeof *weight + name_size) : NULL;
    if (!weight || TN_APPEND(engine->error, weights, weight) != TN_OK) {
        free(weight);
        return NULL;
    }
    *weight = (tn_weight){.spec = *spec,
                          .list = weights,
                          .index = weights->count - 1,
                          .master = tn_retain(value),
                          .leaf.lowest_layer = layer};
    weight->spec.cut = cut;
    weight->parameter = (tn_parameter){.size = sizeof weight->parameter,
                                       .name = memcpy(weight + 1, name, (size_t)name_size),
                                       .value = tn_retain(value),
                                       .layer = layer,
                                       .rate_scale = 1,
                                       .decay_scale = spec->flags & TN_NO_DECAY ? 0 : 1};
    tn_weight_fix(weight, false);
    tn_body_of(value)->link.leaf = &weight->leaf;
    tn_body_of(value)->role = TN_ROLE_PARAMETER;
    return weight;
}

tn_status tn_weight_share(tn_weight *weight, int64_t layer, tn_error *error) {
    TN_TRY(tn_grow(error, &weight->sharers, weight->sharer_count, sizeof *weight->sharers));
    weight->sharers[weight->sharer_count++] = layer;
    return TN_OK;
}

void tn_weights_free(tn_weights *weights) {
    TN_EACH(weight, weights) {
        for (int64_t i = 0; i < weight->state_count; i++) {
            free(weight->states[i].name);
            tn_release(weight->states[i].tensor);
        }
        free(weight->states);
        free(weight->freezers);
        free(weight->sharers);
        tn_release(weight->master);
        tn_release(weight->parameter.value);
        tn_release(weight->copy);
        tn_release(weight->leaf.narrow.memory);
        tn_release(weight->gradient);
        tn_release(weight->leaf.piece);
        tn_release(weight->gathered[0].tensor);
        tn_release(weight->gathered[1].tensor);
        tn_release(weight->unreduced);
        tn_release(weight->reducing.tensor);
        free(weight);
    }
    free(weights->items);
    free(weights->rounds.requests);
    *weights = (tn_weights){0};
}

// The memory changes hands under the handles, so that all of them, a plugin's too, see the other values.
static void swap_memory(const tn_weight *weight, const tn_state *state) {
    tn_buffer *one = tn_body_of(weight->leaf.piece ? weight->leaf.piece : weight->master)->buffer,
              *other = tn_body_of(state->tensor)->buffer;
    const tn_buffer first = *one;
    one->data = other->data, one->block = other->block, one->within = other->within;
    other->data = first.data, other->block = first.block, other->within = first.within;
}

static tn_status swap_piece(tn_engine *engine, const tn_weight *weight, const tn_state *state) {
    const tn_piece_range piece = tn_own_piece(weight->master->count, engine->groups[TN_ZERO_GROUP]);
    if (piece.count) {
        const tn_matrix own = tn_matrix_at(tn_rows(weight->master, 0), 0, piece.first),
                        spare = tn_rows(tn_device_vector(engine, TN_F32, piece.count), 0);
        TN_TRY(engine->error->status);
        TN_TRY(tn_copy(engine, spare, own, 1, piece.count, false));
        TN_TRY(tn_copy(engine, own, tn_rows(state->tensor, 0), 1, piece.count, false));
        TN_TRY(tn_copy(engine, tn_rows(state->tensor, 0), spare, 1, piece.count, false));
    }
    return tn_join_pieces(engine, weight->master, NULL);
}

tn_status tn_weights_swap(tn_weights *weights, tn_engine *engine, tn_stand_in stand_in) {
    TN_EACH(weight, weights) {
        const tn_state *state = tn_weight_find_state(weight, stand_in.owner, stand_in.state);
        if (!state || !tn_weight_is_here(weight) || weight->parameter.fixed) continue;
        if (state->shaped) return tn_fail(engine->error, "%s cannot stand in, having a shape of its own", state->name);
        TN_TRY(tn_weight_writing(engine, weight));
        if (state->piece && !weight->leaf.piece)
            TN_TRY(TN_SCOPED(engine, swap_piece(engine, weight, state)));
        else
            swap_memory(weight, state);
        TN_TRY(tn_weight_written(engine, weight));
    }
    return TN_OK;
}

// Pieces stay where they are, since another rank may ask for either.
tn_status tn_weights_lend_state(tn_weights *weights, tn_engine *engine, bool lent) {
    TN_EACH(weight, weights) {
        const tn_state *state = tn_weight_find_state(weight, weights->reference.owner, weights->reference.state);
        if (!state || weight->lent == lent) continue;
        if (lent) TN_TRY(tn_weight_writing(engine, weight));
        if (!weight->leaf.piece && state->tensor->count != weight->master->count)
            return tn_refuse(engine->error,
                             "a plugin that needs whole parameters cannot run the reference in this layout");
        if (!weight->leaf.piece) swap_memory(weight, state);
        weight->lent = lent;
    }
    return TN_OK;
}

tn_status tn_weights_share_buffers(tn_weights *weights, tn_engine *engine) {
    tn_group *replicas = engine->groups[TN_DATA_GROUP];
    TN_EACH(weight, weights) {
        if (!replicas || !tn_weight_is_buffer(weight) || !tn_weight_is_here(weight)) continue;
        TN_TRY(tn_weight_writing(engine, weight));
        TN_TRY(tn_broadcast(replicas, tn_data(weight->master), weight->master->count, TN_F32, 0));
        TN_TRY(tn_weight_written(engine, weight));
    }
    return TN_OK;
}

tn_status tn_weight_freeze(tn_engine *engine, tn_weight *weight, const void *owner, bool frozen) {
    for (int64_t i = 0; i < weight->freezer_count; i++)
        if (weight->freezers[i] == owner) weight->freezers[i] = weight->freezers[--weight->freezer_count];
    if (frozen) {
        TN_TRY(tn_grow(engine->error, &weight->freezers, weight->freezer_count, sizeof(void *)));
        weight->freezers[weight->freezer_count++] = owner;
        weight->has_gradient = false;
        tn_hold(&weight->gradient, NULL);
    }
    const bool was_frozen = weight->leaf.frozen;
    weight->parameter.frozen = weight->leaf.frozen =
        weight->parameter.fixed || weight->freezer_count > 0 || tn_weight_is_buffer(weight);
    return was_frozen && !weight->leaf.frozen ? tn_weight_writing(engine, weight) : TN_OK;
}

tn_tensor *tn_weight_new_tensor(tn_engine *engine, const tn_weight *weight, const tn_tensor *like, tn_dtype dtype,
                                tn_role role) {
    tn_tensor *tensor =
        (tn_weight_is_here(weight) ? tn_device_tensor : tn_handle)(engine, dtype, like->rank, like->shape);
    if (tensor) tn_body_of(tensor)->role = role;
    return tensor;
}

tn_tensor *tn_weight_show(tn_engine *engine, tn_weight *weight, tn_tensor *tensor, bool piece) {
    tn_tensor *shown =
        tensor && piece ? tn_handle(engine, TN_F32, weight->master->rank, weight->master->shape) : tensor;
    if (shown && piece) {
        tn_body_of(shown)->role = tn_body_of(tensor)->role;
        tn_body_of(shown)->piece = tn_weight_is_here(weight) ? tn_retain(tensor) : NULL;
        tn_body_of(shown)->piece_of = &weight->leaf;
    }
    return weight->cut.parts ? tn_sharded(engine, weight->parameter.value, weight->cut, shown) : shown;
}

tn_state *tn_weight_find_state(const tn_weight *weight, const void *owner, const char *name) {
    for (int64_t i = 0; i < weight->state_count; i++)
        if (weight->states[i].owner == owner && strcmp(weight->states[i].name, name) == 0) return &weight->states[i];
    return NULL;
}

static tn_status start_state(tn_engine *engine, const tn_weight *weight, const tn_tensor *state, tn_state_start start) {
    if (start != TN_SHADOW) return tn_zero(engine, state);
    tn_tensor *values = tn_piece_of(weight->master);
    if (values) return tn_copy_piece(engine, state, values);
    values = tn_materialize(engine, weight->master);
    return tn_copy_piece(engine, state,
                         values && values->count != state->count ? tn_own_elements(engine, values) : values);
}

static tn_state *add_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name,
                           const tn_tensor *like, tn_state_start start) {
    tn_tensor *tensor = tn_weight_new_tensor(engine, weight, like, like->dtype, TN_ROLE_STATE);
    if (!tensor || tn_grow(engine->error, &weight->states, weight->state_count, sizeof(tn_state)) != TN_OK) return NULL;
    char *copy = strdup(name);
    if (!copy) return tn_fail_null(engine->error, "out of memory");
    tn_state *state = &weight->states[weight->state_count++];
    *state = (tn_state){owner, copy, .tensor = tn_retain(tensor)};
    if (!tn_weight_is_here(weight)) return state;
    return TN_SCOPED(engine, start_state(engine, weight, tensor, start)) == TN_OK ? state : NULL;
}

tn_state *tn_weight_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name,
                          tn_state_start start) {
    tn_state *state = tn_weight_find_state(weight, owner, name);
    if (state && state->shaped)
        return tn_fail_null(engine->error, "the state %s of %s has a shape of its own", name, weight->parameter.name);
    if (state) return state;
    const bool piece = tn_states_are_pieces(weight, owner);
    const tn_tensor like = piece ? tn_piece_shape(weight->master, engine->groups[TN_ZERO_GROUP]) : *weight->master;
    if ((state = add_state(engine, weight, owner, name, &like, start))) state->piece = piece;
    return state;
}

tn_state *tn_weight_shaped_state(tn_engine *engine, tn_weight *weight, const void *owner, const char *name,
                                 const tn_tensor *like) {
    tn_state *state = tn_weight_find_state(weight, owner, name);
    if (like->dtype != TN_F32 && like->dtype != TN_U8)
        return tn_fail_null(engine->error, "a state's type is TN_F32 or TN_U8");
    if (state && (!state->shaped || memcmp(state->tensor, like, sizeof *like) != 0))
        return tn_refuse_null(engine->error, "the state %s of %s was made with another shape or type than %s", name,
                              weight->parameter.name, TN_SHAPE(like));
    if (!state && (state = add_state(engine, weight, owner, name, like, TN_ZEROED))) state->shaped = true;
    return state;
}

static int64_t bytes_of(const tn_tensor *tensor) { return tensor && tn_body_of(tensor)->buffer ? tn_bytes(tensor) : 0; }

tn_footprint tn_weight_footprint(const tn_weights *weights, const tn_weight *weight) {
    tn_footprint bytes = {bytes_of(weight->master) +
                              bytes_of(weight->leaf.piece ? weight->leaf.piece : weight->leaf.narrow.memory),
                          bytes_of(weight->copy), bytes_of(weight->gradient), 0, 0};
    for (const tn_state *state = weight->states; state < weight->states + weight->state_count; state++)
        *(state->owner == weights->optimizer ? &bytes.optimizer : &bytes.hooks) += bytes_of(state->tensor);
    return bytes;
}
