#include "host/base/globs.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"

// Links that fork at each level would otherwise make a few folders into billions.
enum { MOST_FOLDERS_THROUGH_LINKS = 100 * 1000 };

// The image-folder plugin, which cannot call the host for this, has the same list.
static bool is_file_managers_own(const char *name) {
    static const char *const names[] = {
        "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "lost+found", "$RECYCLE.BIN", "System Volume Information"};
    for (int64_t i = 0; i < TN_COUNT(names); i++)
        if (strcasecmp(name, names[i]) == 0) return true;
    return false;
}

bool tn_is_clutter(const char *path) {
    for (size_t length; *path; path += length + (path[length] == '/')) {
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%.*s", (int)(length = strcspn(path, "/")), path);
        if (*name == '.' || is_file_managers_own(name)) return true;
    }
    return false;
}

static bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

// For fnmatch, with the extension in any case. `literal` bytes at the start of the path stand for themselves.
static char *spell(tn_arena *arena, const char *path, size_t literal) {
    const char *dot = strrchr(path + literal, '.'), *extension = dot && !strpbrk(dot, "/[]\\") ? dot : NULL;
    char *spelt = tn_arena_allocate(arena, (int64_t)strlen(path) + 1, sizeof "[Aa]"), *end = spelt;
    for (const char *c = path; spelt && *c; c++) {
        if (c < path + literal && strchr("*?[\\", *c)) *end++ = '\\';
        if (extension && c > extension && is_letter(*c))
            end += sprintf(end, "[%c%c]", *c, *c ^ 0x20);
        else
            *end++ = *c;
    }
    return spelt;
}

typedef struct search {
    tn_arena *arena;
    char path[PATH_MAX]; // of what is being looked at; empty for the root
    char **found;        // malloc'ed
    int64_t count, folders_through_links;
} search;

// The folders that `**` has gone through, to notice a link back to one of them.
typedef struct trail {
    dev_t device;
    ino_t inode;
    bool linked; // a link lies on the way here
    const struct trail *parent;
} trail;

static tn_status add_path(search *at) {
    TN_TRY(tn_grow(at->arena->error, &at->found, at->count, sizeof *at->found));
    return (at->found[at->count++] = tn_arena_format(at->arena, "%s", at->path)) ? TN_OK : TN_FAILED;
}

// What cannot be looked at may hold files, so it is never passed over in silence.
static bool is_folder(search *at, struct stat *about) {
    if (stat(*at->path ? at->path : "/", about) == 0) return S_ISDIR(about->st_mode);
    if (errno != ENOENT && errno != ENOTDIR)
        (void)tn_cannot_read(at->arena->error, at->path, errno); // the caller reads the error
    else if (tn_path_is_listed(at->path))
        tn_say("warning: %s is a link to something that does not exist", at->path);
    return false;
}

static tn_status follow(search *at, const char *pattern, const trail *above);

static tn_status follow_from(search *at, const char *name, const char *pattern, const trail *above) {
    const size_t length = strlen(at->path), room = sizeof at->path - length;
    if ((size_t)snprintf(at->path + length, room, "/%s", name) >= room)
        return tn_refuse(at->arena->error, "a path is too long: %.200s...", at->path);
    const tn_status status = follow(at, pattern, above);
    at->path[length] = '\0';
    return status;
}

static tn_status follow_from_matches(search *at, const char *wanted, const char *pattern, const trail *above) {
    struct dirent **entries;
    const int count = scandir(*at->path ? at->path : "/", &entries, NULL, NULL);
    if (count < 0) return tn_cannot_read(at->arena->error, at->path, errno);
    tn_status status = TN_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (status == TN_OK && fnmatch(wanted, name, FNM_PERIOD) == 0 && !tn_word_in(name, ".|..") &&
            !is_file_managers_own(name))
            status = follow_from(at, name, pattern, above);
        free(entries[i]);
    }
    free(entries);
    return status;
}

// `stars` is the pattern from its ** on, which stands for no folder here, or for one and then itself again.
static tn_status follow_stars(search *at, const char *stars, const struct stat *folder, const trail *above) {
    for (const trail *it = above; it; it = it->parent)
        if (it->device == folder->st_dev && it->inode == folder->st_ino) return TN_OK; // its files are found there
    const trail here = {folder->st_dev, folder->st_ino,
                        above && (above->linked || readlink(at->path, &(char){0}, 1) > 0), above};
    if (here.linked && ++at->folders_through_links > MOST_FOLDERS_THROUGH_LINKS)
        return tn_refuse(at->arena->error, "links lead ** through more than %d folders, such as %s",
                         MOST_FOLDERS_THROUGH_LINKS, at->path);
    if (stars[2]) TN_TRY(follow(at, stars + 3, NULL));
    return follow_from_matches(at, "*", stars, &here);
}

// Adds what `pattern` names below the path, or for a NULL pattern the path itself.
static tn_status follow(search *at, const char *pattern, const trail *above) {
    struct stat about;
    if (!pattern && lstat(at->path, &about) == 0) return add_path(at);
    if (!pattern) return errno == ENOENT ? TN_OK : tn_cannot_read(at->arena->error, at->path, errno);
    if (!is_folder(at, &about)) return above && strcmp(pattern, "**") == 0 ? add_path(at) : at->arena->error->status;
    if (strcmp(pattern, "**/*") == 0) pattern = "**"; // which leaves out the folders themselves
    const size_t length = strcspn(pattern, "/");
    if (length == 2 && strncmp(pattern, "**", length) == 0) return follow_stars(at, pattern, &about, above);
    char *name = strndup(pattern, length);
    if (!name) return tn_fail(at->arena->error, "out of memory");
    const char *rest = pattern[length] ? pattern + length + 1 : NULL;
    const tn_status status =
        strpbrk(name, "*?[\\") ? follow_from_matches(at, name, rest, NULL) : follow_from(at, name, rest, NULL);
    free(name);
    return status;
}

// So that ? stands for a character, and not for one of its bytes.
static tn_status follow_in_utf8(search *at, const char *pattern) {
    const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
    const tn_status status = follow(at, pattern, NULL);
    uselocale(before);
    if (utf8) freelocale(utf8);
    return status;
}

// Two ** may come upon one file in several ways.
static const char **in_order(search *at) {
    const char **paths = tn_arena_allocate(at->arena, at->count + 1, sizeof *paths);
    if (at->count) tn_sort_words((const char **)at->found, at->count);
    for (int64_t i = 0, kept = 0; paths && i < at->count; i++)
        if (!i || strcmp(at->found[i], at->found[i - 1]) != 0) paths[kept++] = at->found[i];
    return paths;
}

const char **tn_glob(tn_arena *arena, const char *base, const char *pattern) {
    const char *path = tn_path_absolute(arena, base, pattern), *special = strpbrk(pattern, "*?[");
    if (!path) return NULL;
    if (tn_word_in(pattern, "*[!/]\\*\\**|*\\*\\*[!/]*"))
        tn_say("warning: %s: ** looks into folders only where it stands alone between slashes, as in data/**/*.txt",
               pattern);
    const size_t length = strlen(path), rest = special ? strlen(special) : 0,
                 literal = length > rest ? length - rest : 1;
    const char *slash = memrchr(path, '/', literal);
    const char *spelt = spell(arena, slash + 1, (size_t)(path + literal - (slash + 1)));
    search at = {.arena = arena};
    snprintf(at.path, sizeof at.path, "%.*s", (int)(slash - path), path);
    const char **paths = spelt && follow_in_utf8(&at, spelt) == TN_OK ? in_order(&at) : NULL;
    free(at.found);
    return paths;
}
