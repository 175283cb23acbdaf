#include "host/checkpoint/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/base/scalar.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/checksum.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"

static const char checksums_file[] = "checksums.json", partial_suffix[] = ".partial", removing_suffix[] = ".removing";

typedef struct listed {
    int64_t step;
    const char *path;
    struct listed *next;
} listed;

// Those called "step-N" and then `suffix`, the newest first. It goes by the names alone, since a run that is still
// going may have renamed them all by now.
static const listed *list_steps(tn_arena *arena, const char *store, const char *suffix) {
    listed *first = NULL;
    tn_entry_name *entry;
    for ((void)tn_list_folder(arena, store, false, &entry); entry; entry = entry->next) { // the error is sticky
        if (strncmp(entry->name, "step-", strlen("step-")) != 0) continue;
        const char *number = entry->name + strlen("step-"), *path = tn_path_join(arena, store, entry->name);
        const size_t digits = strspn(number, "0123456789");
        listed *found = path && digits && strcmp(number + digits, suffix) == 0
                            ? tn_arena_allocate(arena, 1, sizeof *found)
                            : NULL,
               **link = &first;
        if (!found) continue;
        *found = (listed){strtoll(number, NULL, 10), path, NULL};
        while (*link && (*link)->step > found->step) link = &(*link)->next;
        found->next = *link;
        *link = found;
    }
    return first;
}

// "step-N", from "step-N.partial" or "step-N.removing".
static const char *without_suffix(tn_arena *arena, const char *path) {
    return tn_arena_format(arena, "%.*s", (int)(strrchr(path, '.') - path), path);
}

const char *tn_store_begin(tn_arena *arena, const char *store, int64_t step) {
    const char *partial = store ? tn_arena_format(arena, "%s/step-%" PRId64 "%s", store, step, partial_suffix) : NULL;
    if (!partial) return NULL;
    for (const listed *left = list_steps(arena, store, partial_suffix); left; left = left->next)
        tn_discard_folder(left->path);
    return tn_make_folder(arena, partial) == TN_OK ? partial : NULL;
}

void tn_store_abandon(tn_arena *arena, const char *partial) {
    const char *store = tn_path_folder(arena, partial);
    tn_discard_folder(partial);
    if (store) rmdir(store);
}

tn_status tn_store_list_file(json_t *sums, const char *name, int64_t bytes, uint64_t sum, tn_error *error) {
    json_t *entry = json_pack("{s:I,s:s}", "bytes", (json_int_t)bytes, "xxh3", tn_checksum_spell(sum).text);
    if (json_object_set_new(sums, name, entry) == 0) return TN_OK;
    return tn_fail(error, "cannot list %s in a checkpoint: its name is not UTF-8, or memory ran out", name);
}

static tn_status write_checksums(tn_arena *arena, const char *folder, json_t *sums) {
    tn_entry_name *entry = NULL;
    TN_TRY(tn_list_folder(arena, folder, true, &entry));
    for (uint64_t sum; entry; entry = entry->next) {
        if (json_object_get(sums, entry->name)) continue;
        const char *path = tn_path_join(arena, folder, entry->name);
        TN_TRY(tn_sync(path, arena->error));
        if (entry->is_folder) continue;
        TN_TRY(tn_checksum_file(path, INT64_MAX, &sum, arena->error));
        TN_TRY(tn_store_list_file(sums, entry->name, entry->bytes, sum, arena->error));
    }
    TN_TRY(tn_json_write(arena, tn_path_join(arena, folder, checksums_file), json_incref(sums)));
    return tn_sync(folder, arena->error);
}

static tn_status rename_aside(tn_arena *arena, const char *path, const char *name, const char *why) {
    const char *aside = tn_arena_format(arena, "%s.%s", name, why);
    for (int i = 2; tn_path_exists(aside); i++) aside = tn_arena_format(arena, "%s.%s-%d", name, why, i);
    return tn_move(arena, aside, path);
}

// The list goes last, so that a removal that is cut short can be finished. Gives whether the folder is gone.
static bool remove_own_files(const char *checkpoint) {
    static const char *const usual[] = {TN_MODEL_WEIGHTS, TN_ADAPTER_WEIGHTS, "config.json",
                                        TN_STATE_FILE,    TN_RECORD_FILE,     checksums_file};
    if (unlink(checkpoint) == 0) return true; // it was a link, and what that led to is the user's
    tn_arena arena = {.error = &(tn_error){0}};
    json_t *files = tn_json_read(&arena, tn_path_join(&arena, checkpoint, checksums_file));
    for (void *file = json_object_iter(files); file; file = json_object_iter_next(files, file))
        tn_remove_within(&arena, checkpoint, json_object_iter_key(file));
    for (int64_t i = 0; i < TN_COUNT(usual); i++) tn_remove_within(&arena, checkpoint, usual[i]);
    json_decref(files);
    tn_arena_free(&arena);
    return rmdir(checkpoint) == 0;
}

static void close_folder(void *folder) { closedir(folder); }

// Locks a checkpoint until the arena is freed. False if another process is in the way; a file system without locks
// never is.
static bool lock(tn_arena *arena, const char *checkpoint, int how) {
    DIR *folder = opendir(checkpoint);
    return !folder || tn_arena_defer(arena, close_folder, folder) != TN_OK || flock(dirfd(folder), how) == 0 ||
           errno != EWOULDBLOCK;
}

// A step can be saved twice, as when its evaluation failed the first time.
static tn_status put_in_place(tn_arena *arena, const char *path, const char *partial) {
    lock(arena, path, LOCK_EX);
    if (tn_path_exists(path) && renameat2(AT_FDCWD, partial, AT_FDCWD, path, RENAME_EXCHANGE) == 0)
        return remove_own_files(partial) ? TN_OK : rename_aside(arena, partial, path, "old");
    if (tn_path_exists(path)) TN_TRY(rename_aside(arena, path, path, "old"));
    return tn_move(arena, path, partial);
}

tn_status tn_store_commit(tn_arena *arena, const char *partial, json_t *sums) {
    const char *path = without_suffix(arena, partial);
    if (!path) return TN_FAILED;
    TN_TRY(write_checksums(arena, partial, sums));
    tn_arena held = {.error = arena->error};
    const tn_status status = put_in_place(&held, path, partial);
    tn_arena_free(&held);
    TN_TRY(status);
    const char *store = tn_path_folder(arena, path);
    TN_TRY(tn_sync(store, arena->error));
    return tn_sync(tn_path_folder(arena, store), arena->error);
}

static tn_status finish_removal(tn_arena *arena, const char *path) {
    if (remove_own_files(path)) return TN_OK;
    const char *name = without_suffix(arena, path);
    return name ? rename_aside(arena, path, name, "old") : TN_FAILED;
}

static tn_status remove_checkpoint(tn_arena *arena, const char *path, int how) {
    if (!lock(arena, path, how)) return TN_OK;
    const char *doomed = tn_arena_format(arena, "%s%s", path, removing_suffix);
    TN_TRY(tn_move(arena, doomed, path));
    return finish_removal(arena, doomed);
}

tn_status tn_store_rotate(tn_arena *arena, const char *store, int64_t kept) {
    const int how = kept ? LOCK_EX | LOCK_NB : LOCK_EX;
    for (const listed *left = list_steps(arena, store, removing_suffix); left; left = left->next)
        TN_TRY(finish_removal(arena, left->path));
    for (const listed *old = list_steps(arena, store, ""); old && arena->error->status == TN_OK; old = old->next) {
        tn_arena held = {.error = arena->error};
        if (kept-- <= 0) (void)remove_checkpoint(&held, old->path, how); // the error is sticky
        tn_arena_free(&held);
    }
    return arena->error->status;
}

static tn_status check_file(tn_arena *arena, const char *path, const json_t *entry) {
    const char *wanted = json_string_value(json_object_get(entry, "xxh3"));
    const int64_t bytes = json_integer_value(json_object_get(entry, "bytes"));
    struct stat about;
    uint64_t sum;
    if (path && stat(path, &about) == 0 && about.st_size != bytes)
        return tn_refuse(arena->error, "%s has %" PRId64 " bytes, not %" PRId64, path, (int64_t)about.st_size, bytes);
    TN_TRY(tn_checksum_file(path, INT64_MAX, &sum, arena->error));
    return wanted && strcmp(wanted, tn_checksum_spell(sum).text) == 0
               ? TN_OK
               : tn_refuse(arena->error, "%s does not match its checksum", path);
}

#define LISTS(files, name) (json_object_get(files, name) || json_object_get(files, name TN_INDEX_SUFFIX))

static tn_status check_files(tn_arena *arena, const char *checkpoint, bool has_state, tn_coordinate share) {
    json_t *files = tn_json_read(arena, tn_path_join(arena, checkpoint, checksums_file));
    if (!json_object_get(files, TN_RECORD_FILE) || (has_state && !LISTS(files, TN_STATE_FILE)) ||
        (!LISTS(files, TN_MODEL_WEIGHTS) && !json_object_get(files, TN_ADAPTER_WEIGHTS)))
        tn_report(arena->error, TN_BAD_INPUT, "%s/%s leaves out a file", checkpoint, checksums_file);
    int32_t turn = 0;
    for (void *file = json_object_iter(files); file && arena->error->status == TN_OK;
         file = json_object_iter_next(files, file))
        if (turn++ % share.size == share.rank)
            (void)check_file(arena, tn_path_join(arena, checkpoint, json_object_iter_key(file)),
                             json_object_iter_value(file)); // the error is sticky
    json_decref(files);
    return arena->error->status;
}

// The format comes first, since a later one may keep its checksums in another way.
static json_t *open_checked(tn_arena *arena, const char *checkpoint, tn_coordinate share, bool *too_new) {
    json_t *record = tn_json_read(arena, tn_path_join(arena, checkpoint, TN_RECORD_FILE));
    const int64_t format = json_integer_value(json_object_get(record, "format"));
    if ((*too_new = format > TN_CHECKPOINT_FORMAT))
        tn_report(arena->error, TN_BAD_INPUT,
                  "%s has checkpoint format %" PRId64 ", and this Tenter reads up to %d; use a newer one", checkpoint,
                  format, TN_CHECKPOINT_FORMAT);
    if (arena->error->status == TN_OK &&
        check_files(arena, checkpoint, !json_is_true(json_object_get(record, "only_model")), share) == TN_OK)
        return record;
    json_decref(record);
    return NULL;
}

json_t *tn_store_open(tn_arena *arena, const char *checkpoint, tn_coordinate share) {
    lock(arena, checkpoint, LOCK_SH);
    return open_checked(arena, checkpoint, share, &(bool){0});
}

const char *tn_store_newest(tn_arena *arena, const char *store) {
    const listed *newest = list_steps(arena, store, "");
    return newest ? newest->path : NULL;
}

// Only what is missing or wrong is damaged. What cannot be read just now may be sound.
static bool is_damage(const tn_error *error) {
    return error->status == TN_BAD_INPUT &&
           (!error->cause || error->cause == ENOENT || error->cause == ENOTDIR || error->cause == EISDIR);
}

tn_status tn_store_open_newest(tn_arena *arena, const char *store, const char **checkpoint, json_t **record) {
    *checkpoint = NULL;
    *record = NULL;
    for (const listed *next = list_steps(arena, store, ""); next && !*record; next = next->next) {
        tn_error damage = {0};
        tn_arena files = {.error = &damage};
        bool too_new;
        lock(arena, next->path, LOCK_SH);
        if ((*record = open_checked(&files, next->path, TN_ALL_FILES, &too_new))) *checkpoint = next->path;
        tn_arena_free(&files);
        // A run that is still going has removed it since the listing, and so has a newer one.
        if (!*record && !tn_path_is_listed(next->path)) return tn_store_open_newest(arena, store, checkpoint, record);
        if (too_new || (!*record && !is_damage(&damage))) {
            tn_pass_on(arena->error, &damage);
            break;
        }
        if (!*record)
            tn_say("warning: the checkpoint of step %" PRId64 " is damaged, and is passed over: %s", next->step,
                   damage.message);
    }
    return arena->error->status;
}

tn_status tn_store_set_aside(tn_arena *arena, const char *store, int64_t step) {
    for (const listed *next = list_steps(arena, store, ""); next && next->step > step; next = next->next)
        TN_TRY(rename_aside(arena, next->path, next->path, "damaged"));
    return arena->error->status;
}
