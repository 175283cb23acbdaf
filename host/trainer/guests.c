#include "host/trainer/guests.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/words.h"
#include "host/trainer/profile.h"
#include "host/trainer/services.h"

enum { NEEDS_WEIGHTS = TN_READS_GRADIENTS | TN_WRITES_GRADIENTS | TN_READS_PARAMETERS | TN_WRITES_PARAMETERS };

bool tn_guest_is_with_all(const tn_guest *guest) {
    return tn_word_in(guest->caller.slot, "on_*|*optimizer_step|forward_backward_step|pre_processing|rate");
}

static bool needs_focus(const tn_guest *guest) {
    return guest->caller.needs & NEEDS_WEIGHTS && guest->trainer->run.world.size > 1 && tn_guest_is_with_all(guest);
}

// Among data replicas, one that alone applied its gradients' scale would round in its own way.
tn_status tn_guest_focus(tn_guest *guest, bool again) {
    tn_trainer *trainer = guest->trainer;
    tn_engine *engine = &trainer->engine;
    if (!needs_focus(guest)) return TN_OK;
    if (!guest->focuses)
        guest->focuses = tn_arena_allocate(&trainer->arena, engine->weight_count, sizeof *guest->focuses);
    for (int64_t i = 0; i < engine->weight_count && trainer->error.status == TN_OK; i++) {
        if (!again)
            guest->focuses[i] = (tn_focus){TN_WHOLE_EVERYWHERE, .owner = guest == trainer->optimizer ? NULL : guest};
        guest->focuses[i].again = again;
        if (tn_shards_model(trainer))
            tn_focus_open(engine, &guest->focuses[i], engine->weights[i]);
        else
            tn_weight_gradient(engine, engine->weights[i]);
    }
    return trainer->error.status;
}

tn_status tn_guest_unfocus(tn_guest *guest) {
    tn_trainer *trainer = guest->trainer;
    for (int64_t i = guest->focuses && needs_focus(guest) ? 0 : INT64_MAX; i < trainer->engine.weight_count; i++)
        tn_focus_close(&trainer->engine, &guest->focuses[i]);
    return trainer->error.status;
}

static bool is_on_some_ranks(const tn_guest *guest) {
    return guest->choice.ranks && guest->trainer->run.world.size > 1;
}

tn_visit tn_guest_enter(tn_guest *guest, const char *slot, tn_tensor **kept) {
    tn_trainer *trainer = guest->trainer;
    const tn_visit visit = {guest, trainer->engine.running, guest->caller.slot, guest->scope, tn_seconds(),
                            kept,  kept ? *kept : NULL};
    guest->scope = tn_scope_open(guest->caller.engine);
    guest->caller.slot = slot;
    guest->caller.draws = 0;
    trainer->engine.running = &guest->caller;
    tn_guest_focus(guest, false);
    trainer->engine.on_some_ranks = is_on_some_ranks(guest);
    return visit;
}

static void locate(const tn_guest *guest) {
    const tn_trainer *trainer = guest->trainer;
    tn_error *error = guest->caller.engine->error;
    const char *name = guest->choice.name, *id = guest->choice.id, *slot = guest->caller.slot;
    const char *open = strcmp(name, id) ? " (" : "", *close = *open ? ")" : "";
    if (!*open) id = "";
    if (trainer->run.step > 0 || trainer->step.source)
        tn_locate(error, "plugin %s%s%s%s, in %s, %s step %" PRId64, name, open, id, close, slot,
                  trainer->run.training ? "at" : "evaluating after", trainer->run.step);
    else
        tn_locate(error, "%s: plugin %s%s%s%s, in %s", guest->choice.options->origin.place, name, open, id, close,
                  slot);
}

tn_status tn_guest_leave(const tn_visit *visit, tn_status status) {
    tn_guest *guest = visit->guest;
    tn_tensor **kept = visit->kept;
    tn_engine *engine = guest->caller.engine;
    if (status != TN_OK) tn_report(engine->error, status, "it failed without saying why");
    if (kept && !*kept) tn_report(engine->error, TN_FAILED, "it left NULL where a tensor must be");
    if (kept && *kept != visit->given) tn_require_all_ranks(TN_SELF(guest), "replaces a tensor", false);
    tn_tensor *survivor = kept ? tn_retain(*kept) : NULL;
    engine->on_some_ranks = false;
    tn_edits_commit(engine, guest->scope);
    tn_guest_unfocus(guest);
    tn_scope_close(engine, guest->scope);
    tn_scope_adopt(engine, survivor);
    if (engine->error->status != TN_OK) locate(guest);
    tn_span_end(guest->trainer, guest, guest->caller.slot, visit->start);
    guest->trainer->engine.running = visit->outer_caller;
    guest->caller.slot = visit->outer_slot;
    guest->scope = visit->outer_scope;
    return engine->error->status;
}

static tn_guest *add_guest(tn_trainer *trainer, const char *role) {
    tn_guest *guest = tn_arena_allocate(&trainer->arena, 1, sizeof *guest);
    if (!guest) return NULL;
    *guest = (tn_guest){.trainer = trainer,
                        .number = trainer->last_guest ? trainer->last_guest->number + 1 : 1,
                        .key = role,
                        .hook = !role,
                        .arena.error = &trainer->error,
                        .previous = trainer->last_guest};
    *(trainer->last_guest ? &trainer->last_guest->next : &trainer->first_guest) = guest;
    return trainer->last_guest = guest;
}

static tn_status limit(tn_guest *guest) {
    tn_trainer *trainer = guest->trainer;
    const tn_node *ranks = guest->choice.ranks;
    bool included;
    if (!ranks) return TN_OK;
    if (!guest->hook || guest->module.tables.process.table.id ||
        guest->caller.needs & (TN_WRITES_LOGITS | TN_WRITES_GRADIENTS | TN_WRITES_PARAMETERS))
        return tn_refuse(&trainer->error, "%s: %s takes part in the training, so it must run on all ranks",
                         ranks->origin.place, guest->choice.name);
    TN_TRY(tn_layout_includes(&trainer->world.layout, ranks, &included, &trainer->error));
    guest->muted = !included;
    return TN_OK;
}

static tn_status admit(tn_guest *guest, const tn_choice *choice, void *state) {
    tn_trainer *trainer = guest->trainer;
    guest->choice = *choice;
    guest->caller = (tn_caller){.instance = {&tn_host_services, &trainer->run, choice->id, state},
                                .engine = &trainer->engine,
                                .needs = guest->module.descriptor.needs,
                                .key = tn_key_text((uint64_t)trainer->settings.seed, choice->id)};
    if (guest->hook) guest->key = tn_arena_format(&trainer->arena, "hooks.%s", choice->id);
    return guest->key ? limit(guest) : TN_FAILED;
}

tn_guest *tn_guest_open(tn_trainer *trainer, const tn_choice *choice, const char *tables, const char *role) {
    const tn_found *found = tn_catalog_find(&trainer->arena, &trainer->catalog, choice->name, tables);
    tn_guest *guest = found ? add_guest(trainer, role) : NULL;
    if (!found) tn_locate(&trainer->error, "%s", choice->options->origin.place);
    if (!guest) return NULL;
    if (tn_module_open(&trainer->arena, found->path, &guest->module) != TN_OK) {
        tn_locate(&trainer->error, "%s", found->path);
        return NULL;
    }
    guest->path = found->path;
    void *state = tn_arena_allocate(&guest->arena, 1, (int64_t)guest->module.descriptor.state_size);
    return admit(guest, choice, state) == TN_OK && state ? guest : NULL;
}

tn_status tn_guest_attach(tn_trainer *trainer, const tn_attachment *attachment, const char *tables) {
    const tn_origin origin = {"tn_trainer_attach", NULL};
    tn_node *options = tn_node_new(&trainer->arena, TN_NODE_MAP, origin);
    tn_guest *guest = options ? add_guest(trainer, NULL) : NULL;
    if (!guest) return TN_FAILED;
    tn_module *module = &guest->module;
    if (tn_module_adopt(&trainer->arena, attachment->plugin, module) == TN_OK &&
        (module->options.count || tn_module_tables(module) & ~tn_table_set(tables)))
        tn_report(&trainer->error, TN_BAD_INPUT, "it may have no options, and only the tables %s", tables);
    for (const tn_guest *other = guest->previous; other && trainer->error.status == TN_OK; other = other->previous)
        if (other->hook && strcmp(other->choice.id, module->descriptor.name) == 0)
            tn_report(&trainer->error, TN_BAD_INPUT, "the run already has a hook called %s", other->choice.id);
    if (trainer->error.status != TN_OK) {
        tn_locate(&trainer->error, "%s", origin.place);
        return tn_failure(&trainer->error);
    }
    guest->attached = true;
    TN_TRY(admit(guest, &(tn_choice){module->descriptor.name, module->descriptor.name, .options = options},
                 attachment->state));
    return tn_guest_create(guest, options);
}

tn_status tn_guest_create(tn_guest *guest, const tn_node *options) {
    TN_TRY(tn_options_read(&guest->arena, guest->module.options, options, TN_SELF(guest)->state));
    guest->created = !guest->muted;
    if (guest->muted || !guest->module.descriptor.create) return TN_OK;
    const tn_visit visit = tn_guest_enter(guest, "create", NULL);
    return tn_guest_leave(&visit, guest->module.descriptor.create(TN_SELF(guest)));
}

tn_guest *tn_guest_start(tn_trainer *trainer, const tn_choice *choice, const char *tables, const char *role) {
    tn_guest *guest = tn_guest_open(trainer, choice, tables, role);
    if (!guest || tn_options_check_keys(&trainer->arena, guest->module.options, choice->options, NULL) != TN_OK)
        return NULL;
    return tn_guest_create(guest, choice->options) == TN_OK ? guest : NULL;
}

void tn_guests_free(tn_trainer *trainer) {
    for (tn_guest *guest = trainer->last_guest; guest; guest = guest->previous) {
        guest->caller.slot = "destroy";
        trainer->engine.running = &guest->caller;
        if (guest->created && guest->module.descriptor.destroy) guest->module.descriptor.destroy(TN_SELF(guest));
        for (tn_mapped_batch *mapped = guest->mapped; mapped; mapped = mapped->next) tn_batch_clear(&mapped->batch);
        free(guest->spans.spans);
        tn_arena_free(&guest->arena);
        trainer->engine.running = NULL;
        tn_module_close(&guest->module);
    }
    trainer->first_guest = trainer->last_guest = NULL;
}
