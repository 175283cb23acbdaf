#include "host/formats/published.h"

#include <unistd.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/formats/json.h"

static const char list_file[] = ".model.json", weights_file[] = "model.safetensors";

int64_t tn_published_step(const char *output_dir) {
    tn_arena arena = {.error = &(tn_error){0}};
    json_t *list = tn_json_read(&arena, tn_path_join(&arena, output_dir, list_file));
    const bool whole =
        list && tn_path_exists(tn_path_join(&arena, tn_path_join(&arena, output_dir, "model"), weights_file));
    const int64_t step = whole ? json_integer_value(json_object_get(list, "step")) : -1;
    json_decref(list);
    tn_arena_free(&arena);
    return step;
}

void tn_unpublish(const char *output_dir) {
    tn_arena arena = {.error = &(tn_error){0}};
    const char *folder = tn_path_join(&arena, output_dir, "model"), *path = tn_path_join(&arena, output_dir, list_file);
    json_t *list = folder ? tn_json_read(&arena, path) : NULL;
    if (list) {
        const json_t *files = json_object_get(list, "files");
        tn_remove_within(&arena, folder, weights_file);
        for (size_t i = 0; i < json_array_size(files); i++)
            tn_remove_within(&arena, folder, json_string_value(json_array_get(files, i)));
        rmdir(folder);
        unlink(path);
    }
    json_decref(list);
    tn_arena_free(&arena);
}

static tn_status write_list(tn_arena *arena, const char *output_dir, const tn_entry_name *entry, int64_t step) {
    json_t *files = json_array();
    for (; entry; entry = entry->next)
        if (!entry->is_folder) json_array_append_new(files, json_string(entry->name));
    return tn_json_write(arena, tn_path_join(arena, output_dir, list_file),
                         json_pack("{s:I,s:o}", "step", (json_int_t)step, "files", files));
}

// model/ may be a link to another file system.
static tn_status bring(tn_arena *arena, const char *folder, const char *from, const char *name) {
    const char *to = tn_path_join(arena, folder, name), *source = tn_path_join(arena, from, name);
    if (!to || !source) return TN_FAILED;
    if (rename(source, to) != 0) TN_TRY(tn_copy_file(arena, to, source));
    return tn_sync(folder, arena->error);
}

tn_status tn_publish(tn_arena *arena, const char *output_dir, const char *from, int64_t step) {
    const char *folder = tn_path_join(arena, output_dir, "model");
    tn_entry_name *entries;
    TN_TRY(tn_list_folder(arena, from, true, &entries));
    tn_unpublish(output_dir);
    TN_TRY(write_list(arena, output_dir, entries, step));
    TN_TRY(tn_sync(from, arena->error));
    if (!tn_path_exists(folder)) return tn_move(arena, folder, from);
    for (const tn_entry_name *entry = entries; entry; entry = entry->next) {
        if (strcmp(entry->name, weights_file) == 0) continue;
        TN_TRY(entry->is_folder ? tn_make_folder(arena, tn_path_join(arena, folder, entry->name))
                                : bring(arena, folder, from, entry->name));
    }
    TN_TRY(bring(arena, folder, from, weights_file));
    tn_discard_folder(from);
    return TN_OK;
}
