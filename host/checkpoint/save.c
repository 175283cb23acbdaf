#include "host/checkpoint/save.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/thread.h"
#include "host/checkpoint/contents.h"
#include "host/checkpoint/store.h"
#include "host/formats/json.h"

#include <inttypes.h>
#include <stdlib.h>

// While the thread runs, all of this is its own.
typedef struct tn_save {
    tn_saver *saver;
    tn_saving saving;
    const char *store, *folder;
    json_t *sums;    // of the files whose writers have hashed them
    bool committing; // all ranks have written
    bool lingers;    // it runs on the thread
    tn_background thread;
    tn_error error; // of writing and committing
} tn_save;

static tn_saving new_saving(tn_saver *saver, bool only_model) {
    return (tn_saving){saver->state,
                       saver->exporter,
                       &saver->warned_of_unlike_state,
                       {.error = saver->state->instances->arena->error},
                       .record = json_object(),
                       .only_model = only_model};
}

static void free_saving(tn_saving *saving) {
    json_decref(saving->record);
    tn_arena_free(&saving->arena);
}

static bool leads(const tn_save *save) { return tn_world_leads(save->saver->state->world); }

// The log is on the disk first, so that it never lacks a line of a step that a checkpoint has.
static tn_status commit_in(tn_save *save, tn_arena *arena) {
    const int64_t limit = save->saver->state->settings->save_total_limit;
    TN_TRY(tn_tensor_files_finish(&save->saving.files, arena));
    TN_TRY(tn_json_write_exactly(arena, tn_path_join(arena, save->folder, TN_RECORD_FILE),
                                 json_incref(save->saving.record)));
    TN_TRY(tn_output_sync(save->saver->output, arena->error));
    TN_TRY(tn_store_commit(arena, save->folder, save->sums));
    save->saver->newest = save->saving.files.step;
    return limit ? tn_store_rotate(arena, save->store, limit) : TN_OK;
}

static void commit(void *argument) {
    tn_save *save = argument;
    tn_arena arena = {.error = &save->error};
    (void)commit_in(save, &arena); // it is in save->error
    tn_arena_free(&arena);
}

// A process that is alone has nobody to wait for.
static void write_snapshot(void *argument) {
    tn_save *save = argument;
    (void)tn_tensor_files_write(&save->saving.files, &save->error); // there is nothing left to collect
    tn_snapshot_release(&save->saver->snapshot);
    if (save->saving.files.world->groups[TN_WORLD] || save->error.status != TN_OK) return;
    save->committing = true;
    if (tn_tensor_files_list(&save->saving.files, save->sums, &save->error) == TN_OK) commit(save);
}

static void close_save(tn_saver *saver) {
    tn_save *save = saver->in_flight;
    if (!save) return;
    tn_background_wait(&save->thread);
    saver->in_flight = NULL;
    json_decref(save->sums);
    free_saving(&save->saving);
    free(save);
}

// Gives the run's failure, which is what leads here.
static tn_status abandon(tn_saver *saver) {
    tn_save *save = saver->in_flight;
    tn_error *error = save->saving.arena.error;
    if (save->folder && leads(save)) tn_store_abandon(&save->saving.arena, save->folder);
    close_save(saver);
    return tn_failure(error);
}

// Once the thread of every rank is idle, or will be waited for: goes on to the save's next part.
static tn_status move_on(tn_saver *saver, bool waits) {
    tn_save *save = saver->in_flight;
    tn_error *error = save->saving.arena.error;
    tn_background_wait(&save->thread);
    if (save->error.status != TN_OK && save->lingers)
        tn_locate(&save->error, "while saving step %" PRId64 " in the background", save->saving.files.step);
    tn_pass_on(error, &save->error);
    if (tn_world_share_failure(saver->state->world, error) != TN_OK) return abandon(saver);
    if (save->committing) {
        close_save(saver);
        return TN_OK;
    }
    save->committing = true;
    if (tn_tensor_files_list(&save->saving.files, save->sums, error) != TN_OK) return abandon(saver);
    if (leads(save) && waits) commit(save);
    if (leads(save) && !waits) tn_background_start(&save->thread, commit, save);
    return TN_OK;
}

tn_status tn_saver_poll(tn_saver *saver) {
    if (!saver->in_flight) return TN_OK;
    double idle = tn_background_poll(&saver->in_flight->thread);
    TN_TRY(tn_world_all_reduce(saver->state->world, &idle, 1, TN_MIN));
    return idle > 0 ? move_on(saver, false) : TN_OK;
}

tn_status tn_saver_wait(tn_saver *saver) {
    while (saver->in_flight) TN_TRY(move_on(saver, true));
    return TN_OK;
}

// What the first rank does alone is followed by sharing its failure, which is what reports it.
static tn_status begin(tn_save *save) {
    const tn_run_state *state = save->saver->state;
    tn_arena *arena = &save->saving.arena;
    save->store = tn_path_join(arena, state->settings->output_dir, TN_STORE_FOLDER);
    if (leads(save) && tn_output_check_in_place(save->saver->output) == TN_OK &&
        (save->folder = tn_store_begin(arena, save->store, state->instances->run->step)))
        (void)tn_saving_describe(&save->saving, save->folder);
    if (!save->sums) tn_report(arena->error, TN_FAILED, "out of memory");
    TN_TRY(tn_world_share_failure(state->world, arena->error));
    const char *told = tn_world_broadcast_text(state->world, state->instances->engine, save->folder, 0);
    if (told && !leads(save)) save->folder = tn_arena_format(arena, "%s", told);
    return arena->error->status ?: tn_saving_gather(&save->saving, save->folder);
}

// Under ABI 1.0 a checkpoint was whole before the next step began, so such a hook may go and read it then.
static bool has_hook_that_expects_it_whole(const tn_instances *instances) {
    TN_EACH(instance, instances)
        if (!instance->module.descriptor.abi.minor && instance->module.tables.callback.on_checkpoint_save) return true;
    return false;
}

// A small checkpoint is written in no time, and is then safe before the next step.
static bool wants_snapshot(const tn_saver *saver, const tn_tensor_files *files) {
    enum { SMALL_BYTES = 1 << 20 };
    const char *asked = saver->state->settings->async_save;
    if (asked && strcmp(asked, "auto") != 0) return strcmp(asked, "true") == 0;
    return files->bytes >= SMALL_BYTES && !has_hook_that_expects_it_whole(saver->state->instances);
}

static tn_status reserve_snapshot(tn_saver *saver, const tn_tensor_files *files, bool *granted) {
    return tn_snapshot_reserve(&saver->snapshot, files->world, tn_tensor_files_snapshot_bytes(files), granted);
}

tn_status tn_saver_get_ready(tn_saver *saver) {
    if (saver->ready) return TN_OK;
    saver->ready = true;
    const tn_settings *settings = saver->state->settings;
    tn_saving saving = new_saving(saver, settings->save_only_model);
    bool granted = false;
    tn_status status = tn_saving_list_tensors(&saving, settings->output_dir);
    if (status == TN_OK && wants_snapshot(saver, &saving.files))
        status = reserve_snapshot(saver, &saving.files, &granted);
    if (granted) tn_snapshot_touch(&saver->snapshot);
    free_saving(&saving);
    return status;
}

static tn_status choose_to_linger(tn_save *save) {
    tn_saver *saver = save->saver;
    const tn_tensor_files *files = &save->saving.files;
    saver->ready = true;
    if (!wants_snapshot(saver, files)) return TN_OK;
    TN_TRY(reserve_snapshot(saver, files, &save->lingers));
    if (!save->lingers && !saver->warned_of_memory)
        tn_say("warning: there is too little free memory for a snapshot of %.0f MiB, so training waits for the "
               "checkpoint; async_save: false does so without this warning",
               (double)files->bytes / 0x1p20);
    saver->warned_of_memory |= !save->lingers;
    return TN_OK;
}

static tn_status start(tn_save *save, bool may_linger) {
    tn_tensor_files *files = &save->saving.files;
    TN_TRY(begin(save));
    if (may_linger) TN_TRY(choose_to_linger(save));
    if (!save->lingers) return tn_tensor_files_write(files, &save->error);
    TN_TRY(tn_tensor_files_snapshot(files, save->saver->snapshot.memory));
    tn_background_start(&save->thread, write_snapshot, save);
    return TN_OK;
}

tn_status tn_save_checkpoint(tn_saver *saver, bool may_linger) {
    TN_TRY(tn_saver_wait(saver));
    tn_error *error = saver->state->instances->arena->error;
    tn_save *save = tn_allocate(error, 1, sizeof *save);
    if (!save) return TN_FAILED;
    *save = (tn_save){saver, new_saving(saver, saver->only_model), .sums = json_object()};
    saver->newest = saver->state->done->saved;
    saver->in_flight = save;
    if (start(save, may_linger) != TN_OK) return abandon(saver);
    return save->lingers ? TN_OK : tn_saver_wait(saver);
}

void tn_saver_free(tn_saver *saver) {
    close_save(saver);
    tn_snapshot_free(&saver->snapshot);
}
