#include "host/trainer/preview.h"

#include <inttypes.h>

#include "host/base/console.h"
#include "host/config/yaml_io.h"
#include "host/trainer/assemble.h"
#include "host/trainer/guests.h"
#include "host/trainer/preview_layout.h"
#include "host/trainer/reader.h"
#include "host/trainer/sample_view.h"
#include "host/trainer/step.h"

#define SLOT(table, name) \
    { #name, offsetof(tn_tables, table.name) } // NOLINT(bugprone-macro-parentheses)
static const struct slot {
    const char *name;
    size_t offset;
} slots[] = {
    SLOT(callback, on_train_check),
    SLOT(callback, on_checkpoint_load),
    SLOT(callback, on_train_start),
    SLOT(callback, on_train_epoch_start),
    SLOT(callback, on_batch_start),
    SLOT(process, process),
    SLOT(process, process_micro_batch),
    SLOT(step, before_forward),
    SLOT(step, after_layer),
    SLOT(step, after_forward),
    SLOT(step, post_helper_func),
    SLOT(step, before_criterion),
    SLOT(step, after_criterion),
    SLOT(step, before_backward),
    SLOT(step, after_backward),
    SLOT(step, before_optimizer_step),
    SLOT(step, after_optimizer_step),
    SLOT(callback, on_batch_end),
    SLOT(callback, on_log),
    SLOT(callback, on_train_epoch_end),
    SLOT(callback, on_validation_start),
    SLOT(callback, on_validation_end),
    SLOT(callback, on_checkpoint_save),
    SLOT(callback, on_train_end),
    SLOT(callback, on_export),
};

static void print_hooks(const tn_trainer *trainer) {
    puts("\n# Hooks, in the order in which they fire");
    for (const struct slot *slot = slots; slot < slots + TN_COUNT(slots); slot++) {
        const bool reverse = tn_fires_in_reverse(slot->name);
        char names[512] = "";
        for (const tn_guest *guest = reverse ? trainer->last_guest : trainer->first_guest; guest;
             guest = reverse ? guest->previous : guest->next) {
            void (*function)(void);
            memcpy(&function, (const char *)&guest->module.tables + slot->offset, sizeof function);
            if (function)
                snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                         guest->choice.id);
        }
        if (*names) tn_print(stdout, "%-22s %s", slot->name, names);
    }
}

// A hook that has not said that it may be rehearsed might write a file or send a message.
static void keep_harmless_hooks(tn_trainer *trainer) {
    for (tn_guest *guest = trainer->first_guest; guest; guest = guest->next) {
        if (guest->module.descriptor.flags & TN_MAY_REHEARSE) continue;
        if (tn_guest_wants_logits(guest)) trainer->engine.device->logits_bytes = trainer->engine.device->memory_bytes;
        guest->module.tables.step = (tn_step_table){0};
        guest->module.tables.callback = (tn_callback_table){0};
    }
}

static tn_status rehearse(tn_trainer *trainer, const tn_samples *source, bool first) {
    const tn_scope scope = tn_scope_open(&trainer->engine);
    trainer->run.step++;
    if (TN_FIRE(trainer, NULL, callback, on_batch_start) == TN_OK && tn_step_run(trainer, source, 0) == TN_OK) {
        if (!first) tn_print_timeline(trainer);
        if (first && trainer->step.micro_batch_count) tn_print_sample(trainer, &trainer->step.micro_batches[0]->batch);
    }
    tn_step_clear(trainer);
    return tn_scope_close(&trainer->engine, scope);
}

tn_status tn_trainer_preview(tn_trainer *trainer, int32_t ranks) {
    trainer->planned_ranks = ranks;
    TN_TRY(tn_assemble(trainer, TN_TO_PREVIEW, TN_NO_OUTPUT));
    const tn_run *run = &trainer->run;
    puts("# Settings");
    TN_TRY(tn_yaml_write(stdout, trainer->resolved, &trainer->error));
    printf("\n# Data\n%" PRId64 " samples to train on and %" PRId64 " to evaluate; %" PRId64 " steps, %" PRId64
           " to an epoch\n",
           run->train_samples, run->eval_samples, run->total_steps, run->steps_per_epoch);
    if (run->world.size > 1) tn_print_layout(trainer);
    print_hooks(trainer);
    keep_harmless_hooks(trainer);
    tn_samples longest = {trainer->train.dataset, .count = tn_min(run->batch_size, run->train_samples)};
    int64_t *indices = tn_arena_allocate(&trainer->arena, longest.count, sizeof *indices);
    if (!(longest.indices = indices)) return TN_FAILED;
    for (int64_t i = 0; i < longest.count; i++) indices[i] = trainer->train.longest_sample;
    TN_TRY(TN_FIRE(trainer, NULL, callback, on_train_start));
    // The second step has the optimizer's state beside its activations.
    TN_TRY(rehearse(trainer, &trainer->train, true));
    if (run->world.size > 1 &&
        !(trainer->ledgers = tn_arena_allocate(&trainer->arena, run->pipeline.size, sizeof(tn_ledger))))
        return TN_FAILED;
    TN_TRY(rehearse(trainer, &longest, false));
    tn_reader_free(trainer);
    tn_print_memory(trainer);
    if (trainer->ledgers) tn_print_traffic(trainer);
    return TN_OK;
}
