#include "host/engine/tape.h"

#include <stdlib.h>

#include "host/engine/compute.h"

enum { INPUT_LAYER = -1 };

typedef struct tn_postponed {
    tn_link link;
    tn_tensor *product; // held
} tn_postponed;

void tn_tape_start(tn_engine *engine, tn_tape *tape) {
    *tape = (tn_tape){.id = ++engine->tapes_made};
    tape->root = tape->id;
    engine->tape = tape;
}

static void clear_entry(tn_entry *entry) {
    for (int i = 0; i < TN_ENTRY_SAVED; i++) tn_hold(&entry->record.saved[i], NULL);
    tn_hold(&entry->gradient, NULL);
    tn_hold(&entry->record.watched, NULL);
}

void tn_tape_free(tn_tape *tape) {
    for (int64_t i = 0; i < tape->count; i++) clear_entry(&tape->entries[i]);
    free(tape->entries);
    *tape = (tn_tape){0};
}

// A tensor from another tape is a constant on this one.
static tn_link live_link(const tn_tape *tape, const tn_tensor *tensor) {
    tn_leaf *leaf = tn_leaf_of(tensor);
    if (leaf) return (tn_link){.leaf = leaf->frozen ? NULL : leaf};
    const tn_link link = tensor ? tn_body_of(tn_local(tensor))->link : (tn_link){0};
    // What a layer that runs again finds on the pass's own tape came before it, and so has yet to be unwound.
    if (link.tape == tape->id || link.tape == tape->root) return link;
    return (tn_link){.lost = link.lost == tape->root ? tape->root : 0};
}

tn_entry *tn_tape_entry(const tn_engine *engine, tn_link link) {
    return &(link.tape == engine->tape->id ? engine->tape : engine->tape->outer)->entries[link.entry];
}

tn_tensor *tn_input_to_save(const tn_engine *engine, tn_tensor *x, const tn_tensor *weight) {
    const tn_body *body = tn_body_of(x);
    const tn_leaf *leaf = tn_leaf_of(weight);
    const bool remakeable = engine->tape && body->link.tape == engine->tape->id && body->buffer->remakeable &&
                            tn_tape_entry(engine, body->link)->record.remake;
    return (leaf && leaf->frozen) || remakeable ? NULL : x;
}

tn_tensor *tn_saved_input(tn_engine *engine, const tn_entry *entry) {
    if (entry->record.saved[0]) return entry->record.saved[0];
    const tn_entry *maker = tn_tape_entry(engine, entry->inputs[0]);
    return maker->record.remake(engine, maker);
}

bool tn_tape_has(const tn_tape *tape, const tn_tensor *tensor) {
    return tape->id && tn_linked(live_link(tape, tensor));
}

bool tn_tape_is_activation(const tn_engine *engine, const tn_tensor *tensor) {
    const tn_tape *tape = engine->tape ? engine->tape : engine->paused;
    const tn_link link = tape ? live_link(tape, tensor) : (tn_link){0};
    return link.tape || link.lost;
}

static uint64_t lost_of(const tn_entry *entry) {
    return entry->inputs[0].lost | entry->inputs[1].lost | entry->inputs[2].lost;
}

tn_tensor *tn_tape_append(tn_engine *engine, tn_tensor *out, tn_entry entry) {
    tn_tape *tape = engine->tape;
    if (tn_grow(engine->error, &tape->entries, tape->count, sizeof entry) != TN_OK) return NULL;
    for (int i = 0; i < TN_ENTRY_SAVED; i++) entry.record.saved[i] = tn_retain(tn_view(engine, entry.record.saved[i]));
    tn_retain(entry.record.watched);
    if (entry.record.remake) tn_body_of(out)->buffer->remakeable = true;
    entry.dtype = out->dtype;
    entry.count = tn_local(out)->count;
    entry.layer = engine->pass ? engine->pass->layer : 0;
    tn_body_of(tn_local(out))->link = (tn_link){.tape = tape->id, .entry = tape->count, .lost = lost_of(&entry)};
    tape->entries[tape->count++] = entry;
    return engine->error->status == TN_OK ? out : NULL;
}

tn_tensor *tn_tape_input(tn_engine *engine, const tn_tensor *x) {
    tn_tensor *view = tn_view(engine, x);
    if (!view || !tn_tape_append(engine, view, (tn_entry){0})) return NULL;
    engine->tape->entries[0].layer = INPUT_LAYER;
    return view;
}

static void note_use(const tn_pass *pass, const tn_tensor *tensor) {
    tn_leaf *leaf = pass ? tn_leaf_of(tensor) : NULL;
    if (leaf) leaf->lowest_layer = tn_min(leaf->lowest_layer, pass->layer);
}

tn_tensor *tn_tape_record(tn_engine *engine, tn_tensor *out, const tn_record *record, const tn_tensor *first,
                          const tn_tensor *second, const tn_tensor *third) {
    const tn_tape *tape = engine->tape ? engine->tape : engine->paused;
    note_use(engine->pass, first);
    note_use(engine->pass, second);
    note_use(engine->pass, third);
    if (!out || !tape) return out;
    const tn_entry entry = {*record,
                            .inputs = {live_link(tape, first), live_link(tape, second), live_link(tape, third)}};
    const bool needed = tn_linked(entry.inputs[0]) || tn_linked(entry.inputs[1]) || tn_linked(entry.inputs[2]);
    if (needed && engine->tape) return tn_tape_append(engine, out, entry);
    if (needed || lost_of(&entry)) tn_body_of(tn_local(out))->link.lost = tape->root;
    return out;
}

static tn_status own_gradient(tn_engine *engine, tn_entry *entry) {
    tn_tensor *own = tn_device_vector(engine, entry->dtype, entry->count);
    if (own && entry->gradient) TN_TRY(tn_copy_tensor(engine, tn_rows(own, 0), entry->gradient, false));
    return tn_hold(&entry->gradient, own) ? TN_OK : tn_failure(engine->error);
}

static tn_status entry_target(tn_engine *engine, tn_entry *entry, tn_tensor **gradient, bool *accumulate) {
    *accumulate = entry->gradient != NULL;
    if (!entry->gradient || tn_body_of(entry->gradient)->pending || !tn_unshared(entry->gradient))
        TN_TRY(TN_SCOPED(engine, own_gradient(engine, entry)));
    *gradient = entry->gradient;
    return TN_OK;
}

tn_status tn_gradient_tensor(tn_engine *engine, tn_link link, tn_tensor **gradient, bool *accumulate) {
    *gradient = NULL;
    *accumulate = false;
    if (link.tape) return entry_target(engine, tn_tape_entry(engine, link), gradient, accumulate);
    if (link.leaf) *gradient = link.leaf->storage->gradient(engine, link.leaf, accumulate);
    return link.leaf && !*gradient ? tn_failure(engine->error) : TN_OK;
}

tn_status tn_gradient_target(tn_engine *engine, tn_link link, int64_t columns, tn_target *target) {
    tn_tensor *gradient;
    TN_TRY(tn_gradient_tensor(engine, link, &gradient, &target->accumulate));
    target->matrix = tn_rows(gradient, columns);
    return TN_OK;
}

tn_status tn_gradient_zeroed(tn_engine *engine, tn_link link, int64_t columns, tn_matrix *matrix) {
    tn_tensor *gradient;
    bool accumulate;
    TN_TRY(tn_gradient_tensor(engine, link, &gradient, &accumulate));
    *matrix = tn_rows(gradient, columns);
    if (!gradient || accumulate) return TN_OK;
    return tn_zero(engine, gradient);
}

tn_status tn_gradient_add(tn_engine *engine, tn_link link, tn_tensor *gradient) {
    if (!gradient) return tn_failure(engine->error);
    if (!tn_linked(link)) return TN_OK;
    tn_pass *pass = engine->pass;
    if (link.leaf && pass && pass->postponing && tn_body_of(gradient)->pending) {
        TN_TRY(tn_grow(engine->error, &pass->postponed, pass->postponed_count, sizeof *pass->postponed));
        pass->postponed[pass->postponed_count++] = (tn_postponed){link, tn_retain(gradient)};
        return TN_OK;
    }
    if (!link.leaf) {
        tn_entry *entry = tn_tape_entry(engine, link);
        if (!entry->gradient && entry->dtype == gradient->dtype) {
            tn_hold(&entry->gradient, gradient);
            return TN_OK;
        }
    }
    tn_target target;
    TN_TRY(tn_gradient_target(engine, link, 0, &target));
    return tn_copy_tensor(engine, target.matrix, gradient, target.accumulate);
}

tn_status tn_pass_gradient(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    return tn_gradient_add(engine, entry->inputs[0], gradient);
}

tn_status tn_gradient_add_rows(tn_engine *engine, tn_link link, tn_matrix gradient, int64_t rows, int64_t columns) {
    if (!tn_linked(link)) return TN_OK;
    tn_target target;
    TN_TRY(tn_gradient_target(engine, link, columns, &target));
    const tn_sum_rows_args args = {target.matrix, gradient, rows, columns, target.accumulate};
    return TN_LAUNCH(engine->device, sum_rows, &args);
}

void tn_postponed_free(tn_pass *pass) {
    while (pass->postponed_count) tn_release(pass->postponed[--pass->postponed_count].product);
    free(pass->postponed);
    pass->postponed = NULL;
}

tn_status tn_postponed_run(tn_engine *engine, tn_pass *pass, int64_t layer) {
    pass->postponing = false;
    for (tn_postponed *next = pass->postponed; next < pass->postponed + pass->postponed_count; next++) {
        if (!next->product || next->link.leaf->lowest_layer < layer) continue;
        TN_TRY(TN_SCOPED(engine, tn_gradient_add(engine, next->link, next->product)));
        tn_hold(&next->product, NULL);
    }
    return TN_OK;
}

tn_status tn_tape_seed(tn_engine *engine, tn_tape *tape, const tn_tensor *output, tn_tensor *gradient) {
    if (live_link(tape, output).lost)
        return tn_refuse(
            engine->error,
            "the loss depends on a tensor that the model has retained in `forward`, and gradient_checkpointing would "
            "lose its gradient; turn that off, or hand the tensor on in the layer's output");
    tn_tape *outer = engine->tape;
    engine->tape = tape;
    const tn_status status = tn_gradient_add(engine, live_link(tape, output), gradient);
    engine->tape = outer;
    return status;
}

tn_status tn_tape_unwind(tn_engine *engine, tn_tape *tape, int64_t layer) {
    tn_tape *outer = engine->tape;
    engine->tape = tape;
    tn_status status = engine->error->status;
    for (; status == TN_OK && tape->count && tape->entries[tape->count - 1].layer >= layer; tape->count--) {
        tn_entry *entry = &tape->entries[tape->count - 1];
        if (entry->gradient || entry->record.unconditional)
            status = TN_SCOPED(engine, entry->record.backward(engine, entry, entry->gradient));
        clear_entry(entry);
    }
    engine->tape = outer;
    return engine->error->status;
}

tn_tensor *tn_tape_input_gradient(const tn_tape *tape) { return tape->count ? tape->entries[0].gradient : NULL; }

static tn_status recompute_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tape *outer = engine->tape, inner;
    tn_tape_start(engine, &inner);
    inner.root = outer->root;
    inner.outer = outer;
    const tn_tensor *saved = entry->record.saved[0], *out = NULL;
    tn_tensor *x = tn_linked(entry->inputs[0]) ? tn_tape_input(engine, saved) : tn_view(engine, saved);
    if (engine->error->status == TN_OK)
        out = entry->record.args.layer.run(entry->record.args.layer.owner, entry->record.args.layer.index, x, true);
    engine->tape = outer;
    tn_status status = out ? tn_tape_seed(engine, &inner, out, gradient) : tn_failure(engine->error);
    if (status == TN_OK) status = tn_tape_unwind(engine, &inner, 0);
    if (status == TN_OK && tn_tape_input_gradient(&inner))
        status = tn_gradient_add(engine, entry->inputs[0], tn_tape_input_gradient(&inner));
    tn_tape_free(&inner);
    return status;
}

tn_tensor *tn_tape_recompute(tn_engine *engine, tn_layer_function *run, void *owner, int64_t layer, tn_tensor *x) {
    tn_tape *tape = engine->tape;
    engine->paused = tape;
    engine->tape = NULL;
    tn_tensor *out = run(owner, layer, x, false);
    out = tn_materialize(engine, tn_local(out)) ? tn_view(engine, out) : NULL;
    engine->tape = tape;
    engine->paused = NULL;
    if (!out || !tape) return out;
    const tn_record record = {recompute_backward, {x}, .args.layer = {run, owner, layer}};
    return tn_tape_append(engine, out, (tn_entry){.record = record, .inputs = {live_link(tape, x)}});
}
