// Ops that reach into the backward pass. Inside the engine, every gradient is that of the loss times the pass's seed;
// plugins are given it without that factor.
#include "host/engine/exchange.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

tn_tensor *tn_rescaled(tn_engine *engine, tn_tensor *gradient, tn_dtype dtype, double factor) {
    return gradient
               ? tn_map(engine, dtype, gradient, NULL, (tn_map_args){.function = TN_MAP_SCALE, .factor = (float)factor})
               : NULL;
}

static tn_status keep_gradient(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *watched = entry->record.watched,
              *own = tn_rescaled(engine, gradient, TN_F32, 1 / engine->pass->seed_value);
    if (!own || !tn_hold(&tn_body_of(watched)->gradient, tn_shaped(engine, own, watched)))
        return tn_failure(engine->error);
    return tn_pass_gradient(engine, entry, gradient);
}

// It is recorded even if x is a constant.
tn_tensor *tn_op_watch(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    if (engine->paused)
        return tn_refuse_null(engine->error,
                              "`watch` cannot be used inside a layer that is recomputed; use after_layer");
    tn_tensor *watched = tn_view(engine, x = tn_operand(engine, tn_whole(engine, x)));
    if (!watched || !engine->tape) return watched;
    tn_body_of(watched)->role = TN_ROLE_NONE;
    const tn_record record = {keep_gradient, .watched = watched};
    return tn_tape_has(engine->tape, x) ? tn_tape_record(engine, watched, &record, x, NULL, NULL)
                                        : tn_tape_append(engine, watched, (tn_entry){.record = record});
}

tn_tensor *tn_op_gradient_of(tn_instance *self, tn_tensor *watched) {
    tn_engine *engine = tn_engine_of(self);
    return watched ? tn_view(engine, tn_body_of(watched)->gradient) : tn_materialize(engine, NULL);
}

static tn_status seed_term(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    (void)gradient;
    return tn_gradient_add(engine, entry->inputs[0],
                           tn_upload(engine, &(float){(float)engine->pass->seed_value}, TN_F32, 1));
}

tn_tensor *tn_op_add_loss(tn_instance *self, tn_tensor *term) {
    tn_engine *engine = tn_engine_of(self);
    if (!(term = tn_op_cast(self, tn_whole(engine, term), TN_F32))) return NULL;
    if (!engine->pass || term->count != 1)
        return tn_fail_null(engine->error, "`add_loss` needs one element, in a forward pass, and was given %s",
                            TN_SHAPE(term));
    tn_tensor *end = tn_handle(engine, TN_F32, 0, NULL);
    return tn_tape_record(engine, end, &(tn_record){seed_term, .unconditional = true}, term, NULL, NULL) ? term : NULL;
}

// *held is NULL, or an fp32 sum.
static void add_to_held(tn_engine *engine, tn_tensor **held, tn_tensor *term) {
    tn_hold(held, *held ? tn_map(engine, TN_F32, term, *held, (tn_map_args){.function = TN_MAP_ADD})
                        : tn_rescaled(engine, term, TN_F32, 1));
}

// A sum hands its gradient to each term as it is. So a term needs no path through the tape to the total, and may be on
// an earlier stage or in a layer that runs again.
static tn_status give_total_gradient(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    gradient = engine->pass->total_gradient;
    return gradient ? tn_gradient_add(engine, entry->inputs[0], tn_rescaled(engine, gradient, TN_F32, 1)) : TN_OK;
}

tn_status tn_op_add_to_total(tn_instance *self, tn_tensor *term) {
    tn_engine *engine = tn_engine_of(self);
    tn_pass *pass = engine->pass;
    if (!pass || !pass->keeps_total) return engine->error->status;
    if (!(term = tn_op_cast(self, tn_whole(engine, term), TN_F32))) return tn_failure(engine->error);
    if (pass->total && pass->total->count != term->count)
        return tn_fail(engine->error, "`add_to_total` was given %s after %s", TN_SHAPE(term), TN_SHAPE(pass->total));
    if (!self->run->recomputing) add_to_held(engine, &pass->total, term);
    tn_tape_record(engine, tn_handle(engine, TN_F32, 0, NULL), &(tn_record){give_total_gradient, .unconditional = true},
                   term, NULL, NULL);
    return engine->error->status;
}

static tn_status keep_total_gradient(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    (void)entry;
    add_to_held(engine, &engine->pass->total_gradient, gradient);
    return engine->error->status;
}

tn_tensor *tn_op_total(tn_instance *self) {
    tn_engine *engine = tn_engine_of(self);
    if (!engine->pass || engine->paused || self->run->recomputing)
        return tn_fail_null(engine->error, "`total` can be used only in a pass, from the model's last layer on");
    tn_tensor *total = tn_view(engine, engine->pass->total);
    return total && engine->tape ? tn_tape_append(engine, total, (tn_entry){.record.backward = keep_total_gradient})
                                 : total;
}

// The record has this replica's first element, and how many it has.
static tn_status sum_over_replicas(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *all = tn_device_vector(engine, TN_F32, entry->count);
    if (!all) return tn_failure(engine->error);
    TN_TRY(gradient ? tn_copy_tensor(engine, tn_rows(all, 0), gradient, false) : tn_zero(engine, all));
    TN_TRY(tn_all_reduce(engine->groups[TN_DATA_GROUP], tn_data(all), all->count, TN_F32, TN_SUM, NULL));
    const tn_tensor own = {.rank = 1, .shape = {entry->record.args.sizes[1]}};
    return tn_gradient_add(engine, entry->inputs[0],
                           tn_rescaled(engine, tn_alias(engine, all, entry->record.args.sizes[0], &own), TN_F32, 1));
}

// Each replica's elements, after a 0 for the start. A dry run takes them to be equal.
static int64_t *gather_starts(tn_engine *engine, tn_group *group, const tn_tensor *x) {
    int64_t *starts = tn_scope_allocate(engine, group->size + 1, sizeof *starts);
    float *sizes = starts ? tn_scope_allocate(engine, 2L * group->size, sizeof *sizes) : NULL;
    if (!sizes) return NULL;
    const int64_t width = x->count / x->shape[0];
    sizes[2L * group->rank] = (float)x->shape[0], sizes[2L * group->rank + 1] = (float)width;
    tn_tensor *shared = tn_upload(engine, sizes, TN_F32, 2L * group->size);
    const float *all = shared && !tn_all_reduce(group, tn_data(shared), shared->count, TN_F32, TN_SUM, NULL)
                           ? tn_read(engine, shared, TN_F32)
                           : NULL;
    for (int64_t i = 0; all && i < group->size; i++) {
        if (!engine->device->counting && all[2 * i + 1] != (float)width)
            return tn_refuse_null(engine->error, "all_gather: the rows of %s have another size on replica %d",
                                  TN_SHAPE(x), (int)i);
        starts[i + 1] = starts[i] + width * (engine->device->counting ? x->shape[0] : (int64_t)all[2 * i]);
    }
    return all ? starts : NULL;
}

tn_tensor *tn_op_all_gather(tn_instance *self, tn_tensor *x, int64_t *first) {
    tn_engine *engine = tn_engine_of(self);
    tn_group *group = engine->groups[TN_DATA_GROUP];
    if (first) *first = 0;
    if (!(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    if (!engine->pass || x->rank < 1) return tn_fail_null(engine->error, "`all_gather` needs rows, in a forward pass");
    if (!group || engine->pass->alone) return x;
    const int64_t *starts = gather_starts(engine, group, x), width = x->count / x->shape[0];
    if (!starts) return NULL;
    tn_tensor like = *x;
    like.shape[0] = starts[group->size] / width;
    tn_tensor *all = tn_device_tensor(engine, x->dtype, like.rank, like.shape);
    if (!all || tn_copy_tensor(engine, tn_matrix_at(tn_rows(all, 0), 0, starts[group->rank]), x, false) ||
        tn_all_gather(group, tn_data(all), starts, all->dtype, NULL))
        return NULL;
    if (first) *first = starts[group->rank] / width;
    const tn_record record = {sum_over_replicas, .args.sizes = {starts[group->rank], x->count}, .unconditional = true};
    return tn_tape_record(engine, all, &record, x, NULL, NULL);
}
