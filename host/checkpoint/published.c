#include "host/checkpoint/published.h"

#include <unistd.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"

static const char list_file[] = ".model.json";

const tn_product_kind *tn_product_of(bool adapter) {
    static const tn_product_kind kinds[] = {{"model", TN_MODEL_WEIGHTS}, {"adapter", TN_ADAPTER_WEIGHTS}};
    return &kinds[adapter];
}

static const tn_product_kind *listed_kind(const json_t *list) {
    return tn_product_of(json_is_true(json_object_get(list, "adapter")));
}

int64_t tn_published_step(const char *output_dir) {
    tn_arena arena = {.error = &(tn_error){0}};
    json_t *list = tn_json_read(&arena, tn_path_join(&arena, output_dir, list_file));
    const tn_product_kind *kind = listed_kind(list);
    const bool whole =
        list && tn_shards_exist(&arena, tn_path_join(&arena, output_dir, kind->folder), kind->weights_file);
    const int64_t step = whole ? json_integer_value(json_object_get(list, "step")) : -1;
    json_decref(list);
    tn_arena_free(&arena);
    return step;
}

// Without these, the folder no longer loads.
static void remove_weights(tn_arena *arena, const char *folder, const tn_product_kind *kind) {
    tn_remove_within(arena, folder, kind->weights_file);
    tn_remove_within(arena, folder, tn_arena_format(arena, "%s" TN_INDEX_SUFFIX, kind->weights_file));
}

void tn_unpublish(const char *output_dir) {
    tn_arena arena = {.error = &(tn_error){0}};
    const char *path = tn_path_join(&arena, output_dir, list_file);
    json_t *list = tn_json_read(&arena, path);
    const char *folder = list ? tn_path_join(&arena, output_dir, listed_kind(list)->folder) : NULL;
    if (folder) {
        const json_t *files = json_object_get(list, "files");
        remove_weights(&arena, folder, listed_kind(list));
        for (size_t i = 0; i < json_array_size(files); i++)
            tn_remove_within(&arena, folder, json_string_value(json_array_get(files, i)));
        rmdir(folder);
        unlink(path);
    }
    json_decref(list);
    tn_arena_free(&arena);
}

static tn_status write_list(tn_arena *arena, const char *output_dir, const tn_entry_name *entry, int64_t step,
                            bool adapter) {
    json_t *files = json_array();
    for (; entry; entry = entry->next)
        if (!entry->is_folder) json_array_append_new(files, json_string(entry->name));
    return tn_json_write(arena, tn_path_join(arena, output_dir, list_file),
                         json_pack("{s:I,s:b,s:o}", "step", (json_int_t)step, "adapter", adapter, "files", files));
}

// model/ may be a link to another file system.
static tn_status bring(tn_arena *arena, const char *folder, const char *from, const char *name) {
    const char *to = tn_path_join(arena, folder, name), *source = tn_path_join(arena, from, name);
    if (!to || !source) return TN_FAILED;
    if (rename(source, to) != 0) TN_TRY(tn_copy_file(arena, to, source));
    return tn_sync(folder, arena->error);
}

tn_status tn_publish(tn_arena *arena, const char *output_dir, const char *from, int64_t step, bool adapter) {
    const char *folder = tn_path_join(arena, output_dir, tn_product_of(adapter)->folder);
    const char *weights_file = tn_product_of(adapter)->weights_file;
    if (!tn_path_exists(tn_path_join(arena, from, weights_file)))
        weights_file = tn_arena_format(arena, "%s" TN_INDEX_SUFFIX, weights_file);
    tn_entry_name *entries;
    TN_TRY(tn_list_folder(arena, from, true, &entries));
    tn_unpublish(output_dir);
    TN_TRY(write_list(arena, output_dir, entries, step, adapter));
    TN_TRY(tn_sync(from, arena->error));
    if (!tn_path_exists(folder)) return tn_move(arena, folder, from);
    remove_weights(arena, folder, tn_product_of(adapter));
    for (const tn_entry_name *entry = entries; entry; entry = entry->next) {
        if (strcmp(entry->name, weights_file) == 0) continue;
        TN_TRY(entry->is_folder ? tn_make_folder(arena, tn_path_join(arena, folder, entry->name))
                                : bring(arena, folder, from, entry->name));
    }
    TN_TRY(bring(arena, folder, from, weights_file));
    tn_discard_folder(from);
    return TN_OK;
}
