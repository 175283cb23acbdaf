#include "host/base/folders.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/files.h"

static int is_named(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}
static int in_byte_order(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

// Appends those of `folder`/`inner` at *end, and gives the new end.
static tn_entry_name **list(tn_arena *arena, const char *folder, const char *inner, bool deep, tn_entry_name **end) {
    const char *path = tn_path_join(arena, folder, inner);
    struct dirent **found = NULL;
    const int count = path ? scandir(path, &found, is_named, in_byte_order) : 0;
    if (count < 0 && errno != ENOENT) (void)tn_cannot_read(arena->error, path, errno); // tn_list_folder returns it
    for (int i = 0; i < count; i++) {
        const char *name = tn_arena_format(arena, "%s%s%s", inner, *inner ? "/" : "", found[i]->d_name);
        const char *whole = tn_path_join(arena, folder, name);
        tn_entry_name *entry = whole ? tn_arena_allocate(arena, 1, sizeof *entry) : NULL;
        struct stat about = {0};
        free(found[i]);
        if (!entry) continue;
        if (lstat(whole, &about) != 0 && errno != ENOENT) (void)tn_cannot_read(arena->error, whole, errno); // likewise
        *entry = (tn_entry_name){name, S_ISDIR(about.st_mode), about.st_size, NULL};
        if (S_ISLNK(about.st_mode))
            entry->bytes = stat(whole, &about) == 0 && S_ISREG(about.st_mode) ? about.st_size : 0;
        *end = entry;
        end = deep && entry->is_folder ? list(arena, folder, name, deep, &entry->next) : &entry->next;
    }
    free(found);
    return end;
}

tn_status tn_list_folder(tn_arena *arena, const char *folder, bool deep, tn_entry_name **entries) {
    *entries = NULL;
    list(arena, folder, "", deep, entries);
    return arena->error->status;
}

void tn_remove_within(tn_arena *arena, const char *folder, const char *name) {
    if (!name || strncmp(name, "../", strlen("../")) == 0 || strstr(name, "/../")) return;
    char *path = tn_path_join(arena, folder, name);
    if (!path) return;
    unlink(path);
    for (char *slash; (slash = strrchr(path, '/')) > path + strlen(folder);) {
        *slash = '\0';
        rmdir(path);
    }
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    remove(path);
    return 0;
}

void tn_discard_folder(const char *folder) {
    if (folder) nftw(folder, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

// Some file systems cannot sync a folder, and do not need to.
tn_status tn_sync(const char *path, tn_error *error) {
    if (!path) return tn_failure(error);
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const int cause = file >= 0 && fsync(file) == 0 ? 0 : errno;
    if (file >= 0) close(file);
    return !cause || cause == EINVAL ? TN_OK : tn_fail(error, "cannot write %s: %s", path, strerror(cause));
}

tn_status tn_move(tn_arena *arena, const char *to, const char *from) {
    if (!to || !from) return tn_failure(arena->error);
    if (rename(from, to) != 0) return tn_fail(arena->error, "cannot move %s to %s: %s", from, to, strerror(errno));
    return tn_sync(tn_path_folder(arena, to), arena->error);
}
