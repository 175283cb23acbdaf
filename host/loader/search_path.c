#include "host/loader/search_path.h"

#include <limits.h>
#include <stdlib.h>

#include "host/base/files.h"
#include "host/loader/home.h"

static tn_status add_if_there(tn_arena *arena, tn_folder **folders, const char *path) {
    char real[PATH_MAX];
    if (!path) return tn_failure(arena->error);
    if (!realpath(path, real) || !tn_path_is_folder(real)) return TN_OK;
    if (strchr(real, ':'))
        return tn_refuse(arena->error, "the plugin folder %s has a colon in its path, which libltdl cannot search",
                         real);
    for (; *folders; folders = &(*folders)->next)
        if (!(*folders)->only && strcmp((*folders)->path, real) == 0) return TN_OK;
    tn_folder *folder = tn_arena_allocate(arena, 1, sizeof *folder);
    if (!folder || !(folder->path = tn_arena_format(arena, "%s", real))) return TN_FAILED;
    *folders = folder;
    return TN_OK;
}

tn_status tn_search_path_add(tn_arena *arena, tn_folder **folders, const char *path, const char *place) {
    const char *absolute = tn_path_absolute(arena, NULL, path);
    if (absolute && (!*path || !tn_path_is_folder(absolute)))
        return tn_refuse(arena->error, "%s: \"%s\" is not a folder", place, path);
    return add_if_there(arena, folders, absolute);
}

static tn_status add_from_environment(tn_arena *arena, tn_folder **folders) {
    for (const char *rest = getenv("TENTER_PLUGIN_PATH"); rest && *rest;) {
        const size_t length = strcspn(rest, ":");
        if (length) TN_TRY(add_if_there(arena, folders, tn_arena_format(arena, "%.*s", (int)length, rest)));
        rest += length + (rest[length] != '\0');
    }
    return TN_OK;
}

tn_status tn_search_path_add_standard(tn_arena *arena, tn_folder **folders) {
    tn_home home;
    TN_TRY(add_from_environment(arena, folders));
    TN_TRY(tn_home_find(arena, &home));
    if (home.user_plugins) TN_TRY(add_if_there(arena, folders, home.user_plugins));
    return add_if_there(arena, folders, home.shipped_plugins);
}

tn_status tn_search_path_add_file(tn_arena *arena, tn_folder **folders, const char *path) {
    const char *absolute = tn_path_absolute(arena, NULL, path);
    tn_folder *folder = tn_arena_allocate(arena, 1, sizeof *folder);
    if (!absolute || !folder) return tn_failure(arena->error);
    if (!tn_path_exists(absolute) || tn_path_is_folder(absolute))
        return tn_refuse(arena->error, "\"%s\" is not a file", path);
    *folder = (tn_folder){.path = tn_path_folder(arena, absolute), .only = absolute, .next = *folders};
    *folders = folder;
    return arena->error->status;
}
