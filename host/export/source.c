#include "host/export/source.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/checkpoint/store.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/shards.h"

static bool holds(tn_arena *arena, const char *folder, const char *name) {
    return tn_path_is_listed(tn_path_join(arena, folder, name));
}

// A checkpoint that has lost its record would load too, but without its checksums and its stand-in.
static bool is_model(tn_arena *arena, const char *folder) {
    return (holds(arena, folder, "config.json") || tn_folder_is_adapter(folder)) &&
           !tn_shards_exist(arena, folder, TN_STATE_FILE);
}

static const char *find_model(tn_arena *arena, const char *path) {
    const char *model = tn_path_join(arena, path, "model"), *adapter = tn_path_join(arena, path, "adapter");
    const bool has_model = is_model(arena, model), has_adapter = is_model(arena, adapter);
    if (is_model(arena, path)) return path;
    if (has_model && has_adapter)
        return tn_refuse_null(arena->error, "%s holds both model/ and adapter/; name the one that you mean", path);
    if (has_model || has_adapter) return has_model ? model : adapter;
    return tn_refuse_null(arena->error, "%s is not a checkpoint, a model or an adapter, and holds no whole one", path);
}

static tn_status read_stand_in(tn_arena *arena, tn_export_source *source) {
    const json_t *stand_in = json_object_get(json_object_get(source->record, "stand_ins"), "export");
    const char *plugin = json_string_value(json_object_get(stand_in, "plugin")),
               *state = json_string_value(json_object_get(stand_in, "state"));
    if (!plugin || !state) return TN_OK;
    tn_say("the weights are \"%s\" of %s", state, plugin);
    const char *prefix = tn_state_name(arena, plugin, state, "");
    if (!prefix) return TN_FAILED;
    TN_TRY(tn_shards_read(arena, source->folder, TN_STATE_FILE, &source->stand_in));
    for (tn_stored **link = &source->stand_in; *link;) {
        if (strncmp((*link)->name, prefix, strlen(prefix)) == 0) {
            (*link)->name += strlen(prefix);
            link = &(*link)->next;
        } else {
            *link = (*link)->next;
        }
    }
    return TN_OK;
}

static void release(void *record) { json_decref(record); }

tn_status tn_export_source_open(tn_arena *arena, const char *path, tn_export_source *source) {
    const char *store = tn_path_join(arena, path, TN_STORE_FOLDER);
    *source = (tn_export_source){.folder = path};
    if (!tn_path_is_folder(path)) return tn_refuse(arena->error, "%s is not a folder", path);
    if (!tn_path_exists(tn_path_join(arena, path, TN_RECORD_FILE)))
        TN_TRY(tn_store_open_newest(arena, tn_path_is_folder(store) ? store : path, &source->folder, &source->record));
    else if (!(source->record = tn_store_open(arena, path, TN_ALL_FILES)))
        return tn_failure(arena->error);
    if (!source->record) return (source->folder = find_model(arena, path)) ? TN_OK : tn_failure(arena->error);
    TN_TRY(tn_arena_defer(arena, release, source->record));
    return read_stand_in(arena, source);
}
