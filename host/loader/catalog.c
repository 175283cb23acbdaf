#include "host/loader/catalog.h"

#include <errno.h>
#include <ltdl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "host/base/files.h"
#include "host/base/words.h"

typedef struct listing {
    tn_arena *arena;
    tn_catalog *catalog;
    const char *folder;
} listing;

static bool anyone_may_write(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && about.st_mode & S_IWOTH;
}

// Gives 1 after a failure.
static int add_file(const listing *list, const char *path) {
    tn_catalog *catalog = list->catalog;
    struct stat about;
    if (!path) return 1;
    if (lstat(path, &about) != 0 || tn_path_is_folder(path)) return 0;
    if (tn_grow(list->arena->error, &catalog->found, catalog->count, sizeof *catalog->found) != TN_OK) return 1;
    tn_found *found = &catalog->found[catalog->count++];
    found->path = path;
    found->folder = list->folder;
    const char *exposed = anyone_may_write(list->folder) ? list->folder : anyone_may_write(path) ? path : NULL;
    if (exposed)
        snprintf(found->about.error, sizeof found->about.error,
                 "anyone may write to %s, so it is not trusted; run chmod o-w on that", exposed);
    const tn_catalog *known = catalog->folders->known;
    for (int64_t i = 0; known && i < known->count; i++)
        if (strcmp(known->found[i].path, path) == 0) found->about = known->found[i].about;
    return 0;
}

// libltdl gives each name once, without its extension, and for files of every kind.
static int add_stem(const char *stem, void *data) {
    const listing *list = data;
    return errno == ENOMEM || add_file(list, tn_arena_format(list->arena, "%s.so", stem));
}

static int by_path(const void *a, const void *b) {
    return strcmp(((const tn_found *)a)->path, ((const tn_found *)b)->path);
}

static tn_status list_files(tn_arena *arena, tn_catalog *catalog) {
    if (lt_dlinit() != 0) return tn_fail(arena->error, "libltdl did not start: %s", lt_dlerror());
    for (const tn_folder *folder = catalog->folders; folder && arena->error->status == TN_OK; folder = folder->next) {
        const int64_t first = catalog->count;
        listing list = {arena, catalog, folder->path};
        errno = 0; // libltdl leaves out what it has no memory for, and says nothing
        if (folder->only)
            add_file(&list, folder->only);
        else
            lt_dlforeachfile(folder->path, add_stem, &list);
        if (errno == ENOMEM) tn_report(arena->error, TN_FAILED, "out of memory for the plugins in %s", folder->path);
        if (catalog->count > first)
            qsort(catalog->found + first, (size_t)(catalog->count - first), sizeof *catalog->found, by_path);
    }
    lt_dlexit();
    return arena->error->status;
}

static const tn_found *first_named(const tn_catalog *catalog, const char *name) {
    for (int64_t i = 0; i < catalog->count; i++)
        if (strcmp(catalog->found[i].about.name, name) == 0) return &catalog->found[i];
    return NULL;
}

tn_status tn_catalog_read(tn_arena *arena, const tn_folder *folders, tn_catalog *catalog) {
    *catalog = (tn_catalog){.folders = folders};
    TN_TRY(list_files(arena, catalog));
    TN_TRY(tn_probe_all(catalog->found, catalog->count, arena->error));
    for (int64_t i = 0; i < catalog->count; i++) {
        tn_found *found = &catalog->found[i];
        const char *file = strrchr(found->path, '/') + 1;
        if (*found->about.error)
            snprintf(found->about.name, sizeof found->about.name, "%.*s", (int)(strlen(file) - strlen(".so")), file);
        const tn_found *first = first_named(catalog, found->about.name);
        if (first && first != found) found->shadowed_by = first->path;
    }
    return TN_OK;
}

void tn_catalog_free(tn_catalog *catalog) {
    free(catalog->found);
    *catalog = (tn_catalog){0};
}

static const char *folders_of(tn_arena *arena, const tn_catalog *catalog) {
    const char *folders = "";
    for (const tn_folder *folder = catalog->folders; folder && folders; folder = folder->next)
        folders = tn_arena_format(arena, "%s%s%s", folders, *folders ? ", " : "", folder->path);
    return folders && *folders ? folders : "no folder";
}

static const tn_found *refuse_missing(tn_arena *arena, const tn_catalog *catalog, const char *name, uint32_t tables) {
    tn_guess guess = {.word = name};
    const char *others = "";
    for (const tn_found *found = catalog->found; found < catalog->found + catalog->count && others; found++) {
        if (!(found->about.tables & tables) || found->shadowed_by) continue;
        tn_guess_offer(&guess, found->about.name);
        others = tn_arena_format(arena, "%s%s%s", others, *others ? ", " : "", found->about.name);
    }
    if (!others) return NULL;
    return tn_refuse_null(arena->error, "there is no plugin \"%s\"%s\n  looked in: %s\n  of this kind there are: %s",
                          name, guess.hint, folders_of(arena, catalog), *others ? others : "none");
}

const tn_found *tn_catalog_find(tn_arena *arena, const tn_catalog *catalog, const char *name, const char *tables) {
    const tn_found *found = first_named(catalog, name);
    if (!found) return refuse_missing(arena, catalog, name, tn_table_set(tables));
    if (*found->about.error)
        return tn_refuse_null(arena->error, "plugin \"%s\" (%s) does not load: %s", name, found->path,
                              found->about.error);
    if (found->about.tables & tn_table_set(tables)) return found;
    return tn_refuse_null(arena->error, "plugin \"%s\" (%s) cannot be used here: it has no %s table", name, found->path,
                          tables);
}

static const char *refuse_model_type(tn_arena *arena, const tn_catalog *catalog, const char *model_type) {
    tn_guess guess = {.word = model_type};
    char *types = NULL;
    for (const tn_found *found = catalog->found; found < catalog->found + catalog->count; found++) {
        const char *others = found->about.model_types;
        if (!(found->about.tables & tn_table_set("model")) || found->shadowed_by) continue;
        if (!(types = tn_arena_format(arena, "%s%s%s%s%s", types ? types : "", types ? "|" : "", found->about.name,
                                      *others ? "|" : "", others)))
            return NULL;
    }
    tn_guess_offer_list(&guess, types);
    for (char *bar = types; bar && (bar = strchr(bar, '|'));) *bar = ' ';
    return tn_refuse_null(
        arena->error,
        "there is no plugin \"%s\"%s for that model type\n  looked in: %s\n  the model types are: %s\n"
        "  docs/models.md says how to add a family, which is usually a page of C",
        model_type, guess.hint, folders_of(arena, catalog), types ? types : "none");
}

const char *tn_catalog_model_plugin(tn_arena *arena, const tn_catalog *catalog, const char *model_type) {
    if (first_named(catalog, model_type)) return model_type;
    for (const tn_found *found = catalog->found; found < catalog->found + catalog->count; found++)
        if (!found->shadowed_by && tn_word_in(model_type, found->about.model_types)) return found->about.name;
    return refuse_model_type(arena, catalog, model_type);
}
