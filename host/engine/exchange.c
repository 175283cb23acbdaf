#include "host/engine/exchange.h"

#include "host/engine/compute.h"
#include "host/engine/tape.h"

// NULL after refusing a caller that not all ranks run.
static tn_group *tensor_group(tn_engine *engine) {
    if (!engine->on_some_ranks) return engine->groups[TN_TENSOR_GROUP];
    return tn_refuse_null(engine->error,
                          "it uses a tensor that is sharded over ranks, so it cannot be limited to some");
}

static tn_place own_place(const tn_engine *engine, tn_grid grid) {
    const tn_group *group = engine->groups[TN_TENSOR_GROUP];
    return tn_place_in(grid, group->rank, group->size);
}

// Of the shards, if they lie one after another.
static int64_t *shard_starts(tn_engine *engine, tn_grid grid, const tn_group *group) {
    int64_t *starts = group ? tn_scope_allocate(engine, group->size + 1, sizeof *starts) : NULL;
    for (int32_t i = 0; starts && i <= group->size; i++)
        starts[i] = grid.rows * grid.unit * tn_share_start(grid.parts, i, group->size);
    return starts;
}

tn_tensor *tn_join_shards(tn_engine *engine, tn_grid grid, tn_tensor *shard) {
    if (!shard) return NULL;
    tn_group *group = tensor_group(engine);
    const int64_t *starts = shard_starts(engine, grid, group);
    tn_tensor *shards = starts ? tn_device_vector(engine, shard->dtype, starts[group->size]) : NULL;
    if (!shards || tn_copy_tensor(engine, tn_matrix_at(tn_rows(shards, 0), 0, starts[group->rank]), shard, false) ||
        tn_all_gather(group, tn_data(shards), starts, shards->dtype, NULL))
        return NULL;
    if (grid.rows == 1) return shards;
    tn_tensor *whole = tn_device_vector(engine, shards->dtype, shards->count);
    for (int32_t i = 0; whole && i < group->size; i++) {
        const tn_place place = tn_place_in(grid, i, group->size);
        if (tn_copy(engine, tn_matrix_at(tn_rows(whole, place.width), 0, place.start),
                    tn_matrix_at(tn_rows(shards, place.columns), 0, starts[i]), place.rows, place.columns, false))
            return NULL;
    }
    return whole;
}

tn_status tn_copy_shard(tn_engine *engine, tn_tensor *shard, tn_grid grid, tn_tensor *whole) {
    const tn_place place = own_place(engine, grid);
    if (!shard || !tn_materialize(engine, whole)) return tn_failure(engine->error);
    return tn_copy(engine, tn_rows(shard, place.columns), tn_matrix_at(tn_rows(whole, place.width), 0, place.start),
                   place.rows, place.columns, false);
}

tn_tensor *tn_own_elements(tn_engine *engine, tn_tensor *tensor) {
    if (!tensor) return NULL;
    const tn_piece_range piece = tn_own_piece(tensor->count, engine->groups[TN_ZERO_GROUP]);
    return tn_alias(engine, tensor, piece.first, &(tn_tensor){.rank = 1, .shape = {piece.count}});
}

// A dry run's group reads only the total.
static const int64_t *piece_starts(tn_engine *engine, const tn_tensor *tensor, const tn_group *group) {
    int64_t *starts = tensor ? tn_scope_allocate(engine, group->size + 1, sizeof *starts) : NULL;
    for (int32_t i = group->calls ? 0 : group->size; starts && i <= group->size; i++)
        starts[i] = tn_piece_start(tensor->count, i, group->size);
    return starts;
}

tn_status tn_join_pieces(tn_engine *engine, tn_tensor *tensor, tn_transfer *transfer) {
    tn_group *group = engine->groups[TN_ZERO_GROUP];
    const int64_t *starts = piece_starts(engine, tensor, group);
    return starts ? tn_all_gather(group, tn_data(tensor), starts, tensor->dtype, transfer) : tn_failure(engine->error);
}

tn_tensor *tn_gather_pieces(tn_engine *engine, tn_tensor *piece, int64_t count, tn_dtype dtype, tn_transfer *transfer) {
    tn_tensor *whole = piece ? tn_device_vector(engine, dtype, count) : NULL, *own = tn_own_elements(engine, whole);
    if (!own || tn_copy_piece(engine, own, piece) != TN_OK) return NULL;
    return tn_join_pieces(engine, whole, transfer) == TN_OK ? whole : NULL;
}

// Bytes are 4-bit codes and their scales, which must keep every bit.
tn_status tn_copy_piece(tn_engine *engine, const tn_tensor *to, tn_tensor *from) {
    if (!to || !from) return tn_failure(engine->error);
    if (!from->count) return TN_OK;
    if (from->dtype != TN_U8) return tn_copy_tensor(engine, tn_rows(to, 0), from, false);
    return engine->device->runtime->copy(engine->device, tn_data(to), tn_data(from), from->count);
}

tn_status tn_reduce_pieces(tn_engine *engine, tn_tensor *tensor, tn_transfer *transfer) {
    tn_group *group = engine->groups[TN_ZERO_GROUP];
    const int64_t *starts = piece_starts(engine, tensor, group);
    const tn_tensor *own = starts ? tn_own_elements(engine, tensor) : NULL;
    return own ? tn_reduce_scatter(group, tn_data(own), tn_data(tensor), starts, tensor->dtype, transfer)
               : tn_failure(engine->error);
}

// ---- Each exchange, and as its backward pass the opposite one ----

static tn_tensor *own_shard(tn_engine *engine, tn_grid grid, tn_tensor *whole) {
    const tn_place place = own_place(engine, grid);
    tn_tensor *shard = tn_device_vector(engine, whole->dtype, place.rows * place.columns);
    return tn_copy_shard(engine, shard, grid, whole) == TN_OK ? shard : NULL;
}

// `spare` says that the caller has no more use for the partial sum.
static tn_tensor *total(tn_engine *engine, tn_tensor *partial, bool spare) {
    tn_group *group = tensor_group(engine);
    const bool in_place = spare && !tn_body_of(partial)->pending && tn_unshared(partial);
    tn_tensor *sum = in_place ? partial : tn_device_vector(engine, partial->dtype, partial->count);
    if (!group || !sum || (!in_place && tn_copy_tensor(engine, tn_rows(sum, 0), partial, false))) return NULL;
    return tn_all_reduce(group, tn_data(sum), sum->count, sum->dtype, TN_SUM, NULL) == TN_OK ? sum : NULL;
}

// Of a cut by tokens, whose shards lie one after another.
static tn_tensor *shard_of_total(tn_engine *engine, tn_grid grid, tn_tensor *partial) {
    tn_group *group = tensor_group(engine);
    const int64_t *starts = shard_starts(engine, grid, group);
    tn_tensor *shard = starts ? tn_device_vector(engine, partial->dtype, own_place(engine, grid).columns) : NULL;
    if (!shard || !tn_materialize(engine, partial)) return NULL;
    return tn_reduce_scatter(group, tn_data(shard), tn_data(partial), starts, shard->dtype, NULL) == TN_OK ? shard
                                                                                                           : NULL;
}

static tn_status by_adding_up(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    return tn_pass_gradient(engine, entry, total(engine, gradient, true));
}

static tn_status by_joining(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    return tn_pass_gradient(engine, entry, tn_join_shards(engine, entry->record.args.grid, gradient));
}

static tn_status by_cutting(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    return tn_pass_gradient(engine, entry, own_shard(engine, entry->record.args.grid, gradient));
}

static tn_status by_adding_up_and_cutting(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    return tn_pass_gradient(engine, entry, shard_of_total(engine, entry->record.args.grid, gradient));
}

// Gives a result its shape and its entry.
static tn_tensor *record(tn_engine *engine, tn_tensor *out, tn_tensor like, const tn_tensor *x, tn_grid grid,
                         tn_status (*backward)(tn_engine *, const tn_entry *, tn_tensor *)) {
    if (!out) return NULL;
    *out = like;
    return tn_tape_record(engine, out, &(tn_record){backward, .args.grid = grid}, x, NULL, NULL);
}

static tn_tensor *gathered(tn_engine *engine, tn_tensor *x,
                           tn_status (*backward)(tn_engine *, const tn_entry *, tn_tensor *)) {
    const tn_grid grid = tn_grid_of(x, tn_body_of(x)->cut);
    return record(engine, tn_join_shards(engine, grid, tn_materialize(engine, tn_local(x))), *x, x, grid, backward);
}

tn_tensor *tn_whole(tn_engine *engine, tn_tensor *x) { return tn_is_sharded(x) ? gathered(engine, x, by_cutting) : x; }

tn_tensor *tn_shard(tn_engine *engine, tn_tensor *x, tn_cut cut) {
    if (tn_is_sharded(x) && memcmp(&tn_body_of(x)->cut, &cut, sizeof cut) == 0) return tn_local(x);
    if (!x || !(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    const tn_grid grid = tn_grid_of(x, cut);
    return record(engine, own_shard(engine, grid, x), tn_shard_shape(x, cut, engine->groups[TN_TENSOR_GROUP]), x, grid,
                  by_joining);
}

static tn_tensor *enter_anew(tn_engine *engine, tn_tensor *x) {
    if (tn_is_sharded(x) && tn_body_of(x)->cut.axis == TN_BY_TOKENS)
        return gathered(engine, x, by_adding_up_and_cutting);
    if (!(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    return record(engine, tn_view(engine, x), *x, x, (tn_grid){0}, by_adding_up);
}

tn_tensor *tn_copy_to_ranks(tn_engine *engine, tn_tensor *x) {
    if (!x) return NULL;
    tn_body *body = tn_body_of(x);
    const uint64_t tape = engine->tape ? engine->tape->id : 0;
    if (body->role != TN_ROLE_NONE || tn_on_host(x)) return enter_anew(engine, x); // which may change in place
    if (!body->entered || body->entered_on != tape) {
        tn_tensor *entered = enter_anew(engine, x);
        tn_hold(&body->entered, entered);
        body->entered_on = tape;
    }
    return body->entered;
}

tn_tensor *tn_reduce_from_ranks(tn_engine *engine, tn_tensor *partial) {
    if (!partial) return NULL;
    const tn_group *group = engine->groups[TN_TENSOR_GROUP];
    const tn_cut cut = {TN_BY_TOKENS, partial->count / tn_width(partial), 1};
    if (!engine->sequence_parallel || cut.parts < group->size)
        return record(engine, total(engine, partial, false), *partial, partial, (tn_grid){0}, tn_pass_gradient);
    const tn_grid grid = tn_grid_of(partial, cut);
    tn_tensor *shard = shard_of_total(engine, grid, partial);
    return tn_sharded(engine, partial, cut,
                      record(engine, shard, tn_shard_shape(partial, cut, group), partial, grid, by_joining));
}

tn_status tn_run_losses(tn_engine *engine, const tn_cross_entropy_args *args) {
    if (!args->other_classes) return TN_LAUNCH(engine->device, cross_entropy, args);
    tn_group *group = tensor_group(engine);
    int64_t *starts = group ? tn_scope_allocate(engine, group->size + 1, sizeof *starts) : NULL;
    for (int32_t i = 0; starts && i <= group->size; i++) starts[i] = i * args->rows * (int64_t)sizeof(tn_row_summary);
    tn_row_summary *all = starts ? tn_data(tn_device_vector(engine, TN_U8, starts[group->size])) : NULL;
    if (!all) return tn_failure(engine->error);
    tn_cross_entropy_args own = *args;
    own.summaries = all + group->rank * args->rows;
    TN_TRY(TN_LAUNCH(engine->device, cross_entropy, &own));
    TN_TRY(tn_all_gather(group, all, starts, TN_U8, NULL));
    const tn_merge_losses_args merge = {args->losses, args->log_sum_exp, args->argmax, all, args->rows, group->size};
    return TN_LAUNCH(engine->device, merge_losses, &merge);
}
