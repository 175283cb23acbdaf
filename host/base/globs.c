#include "host/base/globs.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>

#include "host/base/files.h"
#include "host/base/words.h"

static const char clutter[] = "[Tt]humbs.db|[Dd]esktop.ini|__MACOSX|@eaDir";

bool tn_is_clutter(const char *path) {
    for (size_t length; *path; path += length + (path[length] == '/')) {
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%.*s", (int)(length = strcspn(path, "/")), path);
        if (*name == '.' || tn_word_in(name, clutter)) return true;
    }
    return false;
}

static bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

// `literal` bytes at the start of the path stand for themselves.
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

const char **tn_glob(tn_arena *arena, const char *base, const char *pattern) {
    const char *path = tn_path_absolute(arena, base, pattern), *special = strpbrk(pattern, "*?[");
    if (!path) return NULL;
    const size_t length = strlen(path), rest = special ? strlen(special) : 0;
    const char *spelt = spell(arena, path, length > rest ? length - rest : 0);
    if (!spelt) return NULL;
    glob_t matches = {0};
    const bool searched = glob(spelt, GLOB_NOSORT, NULL, &matches) != GLOB_NOSPACE;
    const char **found = searched ? tn_arena_allocate(arena, (int64_t)matches.gl_pathc + 1, sizeof *found)
                                  : tn_fail_null(arena->error, "out of memory for the files of %s", path);
    size_t count = 0;
    for (size_t i = 0; found && i < matches.gl_pathc; i++)
        if (!tn_word_in(strrchr(matches.gl_pathv[i], '/') + 1, clutter) &&
            !(found[count++] = tn_arena_format(arena, "%s", matches.gl_pathv[i])))
            found = NULL;
    globfree(&matches);
    if (found) tn_sort_words(found, (int64_t)count); // glob's own order follows the locale
    return found;
}
