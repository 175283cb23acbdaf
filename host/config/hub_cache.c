#include "host/config/hub_cache.h"

#include <stdlib.h>

#include "host/base/files.h"
#include "host/base/scalar.h"

static const char *cache_folder(tn_arena *arena) {
    static const char *const places[][2] = {
        {"HF_HUB_CACHE", "."}, {"HF_HOME", "hub"}, {"XDG_CACHE_HOME", "huggingface/hub"}};
    for (int64_t i = 0; i < TN_COUNT(places); i++) {
        const char *folder = getenv(places[i][0]);
        if (folder && *folder) return tn_path_absolute(arena, NULL, tn_path_join(arena, folder, places[i][1]));
    }
    return getenv("HOME") ? tn_path_join(arena, getenv("HOME"), ".cache/huggingface/hub") : NULL;
}

const char *tn_hub_cache_find(tn_arena *arena, const char *name, const char *revision) {
    const char *slash = strchr(name, '/'), *cache = cache_folder(arena);
    if (!cache || (slash && strchr(slash + 1, '/'))) return NULL;
    const char *model = slash
                            ? tn_arena_format(arena, "%s/models--%.*s--%s", cache, (int)(slash - name), name, slash + 1)
                            : tn_arena_format(arena, "%s/models--%s", cache, name);
    if (!revision) revision = "main";
    const char *reference = tn_path_join(arena, tn_path_join(arena, model, "refs"), revision);
    int64_t bytes;
    const char *commit = tn_path_exists(reference) ? tn_arena_map(arena, reference, &bytes) : NULL;
    if (commit) revision = tn_arena_format(arena, "%.*s", (int)tn_min(bytes, 40), commit);
    const char *folder = tn_path_join(arena, tn_path_join(arena, model, "snapshots"), revision);
    return tn_path_is_folder(folder) ? folder : NULL;
}
