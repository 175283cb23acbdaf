#include "host/base/files.h"

#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

char *tn_path_join(tn_arena *arena, const char *folder, const char *name) {
    if (!folder || !name) return NULL;
    return tn_arena_format(arena, "%s%s%s", folder, *folder && folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

// As in a shell, a name that is no user's is left as it is.
static const char *home_of(tn_arena *arena, const char *tilde, size_t length) {
    if (length == 1 && getenv("HOME")) return getenv("HOME");
    const char *user = tn_arena_format(arena, "%.*s", (int)length - 1, tilde + 1);
    struct passwd entry, *found = NULL;
    char texts[4096];
    if (user && *user) getpwnam_r(user, &entry, texts, sizeof texts, &found);
    if (user && !*user) getpwuid_r(getuid(), &entry, texts, sizeof texts, &found);
    return found ? tn_arena_format(arena, "%s", found->pw_dir) : NULL;
}

char *tn_path_absolute(tn_arena *arena, const char *base, const char *path) {
    if (!path) return NULL;
    if (strlen(path) >= PATH_MAX)
        return tn_refuse_null(arena->error, "the path %.60s... has more than %d bytes", path, PATH_MAX - 1);
    const size_t first = strcspn(path, "/");
    const char *home = path[0] == '~' && first < LOGIN_NAME_MAX ? home_of(arena, path, first) : NULL;
    if (home) return tn_arena_format(arena, "%s%s", home, path + first);
    if (path[0] == '/') return tn_arena_format(arena, "%s", path);
    char current[PATH_MAX];
    if (!base && !(base = getcwd(current, sizeof current)))
        return tn_fail_null(arena->error, "cannot find the current directory: %s", strerror(errno));
    while (path[0] == '.' && path[1] == '/') path += 2;
    char parent[PATH_MAX];
    if (strncmp(path, "../", strlen("../")) == 0) {
        const char *above = tn_path_join(arena, base, "..");
        if (above && realpath(above, parent)) return tn_path_absolute(arena, parent, path + strspn(path + 2, "/") + 2);
    }
    return strcmp(path, ".") == 0 ? tn_arena_format(arena, "%s", base) : tn_path_join(arena, base, path);
}

char *tn_path_folder(tn_arena *arena, const char *absolute_path) {
    if (!absolute_path) return NULL;
    const char *slash = strrchr(absolute_path, '/');
    return tn_arena_format(arena, "%.*s", slash > absolute_path ? (int)(slash - absolute_path) : 1, absolute_path);
}

char *tn_path_as_stored(tn_arena *arena, const char *base, const char *path) {
    char *given = tn_path_absolute(arena, base, path);
    for (int composed = 0; composed < 2 && given && !tn_path_is_listed(given); composed++) {
        uint8_t *spelt = (composed ? utf8proc_NFC : utf8proc_NFD)((const uint8_t *)path);
        const bool differs = spelt && strlen((char *)spelt) < PATH_MAX && strcmp((char *)spelt, path) != 0;
        char *other = differs ? tn_path_absolute(arena, base, (char *)spelt) : NULL;
        free(spelt);
        if (tn_path_is_listed(other)) return other;
    }
    return given;
}

bool tn_path_exists(const char *path) { return path && access(path, F_OK) == 0; }
bool tn_path_is_listed(const char *path) { return path && lstat(path, &(struct stat){0}) == 0; }

bool tn_path_is_folder(const char *path) {
    struct stat about;
    return path && stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool tn_path_lies_in(const char *path, const char *folder) {
    char inner[PATH_MAX], outer[PATH_MAX];
    return path && folder && realpath(path, inner) && realpath(folder, outer) &&
           strncmp(inner, outer, strlen(outer)) == 0 && strchr("/", inner[strlen(outer)]);
}

tn_status tn_make_folder(tn_arena *arena, const char *path) {
    char *start = tn_arena_format(arena, "%s/", path);
    if (!start) return TN_FAILED;
    for (char *slash = strchr(start + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        const int cause = mkdir(start, 0777) == 0 ? 0 : errno;
        if (cause && !tn_path_is_folder(start))
            return tn_refuse(arena->error, "cannot make the folder %s: %s", start, strerror(cause));
        *slash = '/';
    }
    return TN_OK;
}

tn_status tn_write_file(tn_arena *arena, const char *path, tn_file_writer *write, const void *content) {
    const char *partial = path ? tn_arena_format(arena, "%s.partial", path) : NULL;
    if (!partial) return TN_FAILED;
    FILE *stream = fopen(partial, "we");
    if (!stream) return tn_fail(arena->error, "cannot write %s: %s", path, strerror(errno));
    tn_status status = write(stream, content, arena->error);
    bool written = status == TN_OK && fflush(stream) == 0 && !ferror(stream) && fsync(fileno(stream)) == 0;
    int cause = errno;
    if (fclose(stream) != 0 || (written && rename(partial, path) != 0)) {
        cause = written ? errno : cause;
        written = false;
    }
    if (written) return TN_OK;
    unlink(partial);
    return status != TN_OK ? status : tn_fail(arena->error, "cannot write %s: %s", path, strerror(cause));
}

typedef struct bytes {
    const void *data;
    int64_t count;
} bytes;

static tn_status write_bytes(FILE *stream, const void *content, tn_error *error) {
    (void)error;
    const bytes *source = content;
    fwrite(source->data, 1, (size_t)source->count, stream);
    return TN_OK;
}

tn_status tn_write_bytes(tn_arena *arena, const char *path, const void *data, int64_t count) {
    return tn_write_file(arena, path, write_bytes, &(bytes){data, count});
}

tn_status tn_copy_file(tn_arena *arena, const char *to, const char *from) {
    int64_t count;
    const void *data = from ? tn_arena_map(arena, from, &count) : NULL;
    return data ? tn_write_bytes(arena, to, data, count) : tn_failure(arena->error);
}
