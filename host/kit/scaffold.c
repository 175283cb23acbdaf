#include "host/kit/scaffold.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/loader/home.h"
#include "host/loader/module.h"

// Meson keeps these from targets.
static const char reserved[] = "all|benchmark|build.ninja|clean|clean-ctlist|clean-gcda|clean-gcno|coverage|coverage-*|"
                               "dist|distcheck|install|meson-*|phony|PHONY|reconfigure|scan-build|test|uninstall";

typedef struct form {
    const char *text;
    int64_t bytes;
    const char *blanks[4][2]; // each with what takes its place
} form;

static tn_status fill_in(FILE *stream, const void *content, tn_error *error) {
    (void)error;
    const form *it = content;
    for (const char *at = it->text, *end = at + it->bytes; at < end;) {
        const char *const *found = NULL;
        for (int64_t i = 0; i < TN_COUNT(it->blanks); i++) {
            const size_t length = strlen(it->blanks[i][0]);
            if (length <= (size_t)(end - at) && memcmp(at, it->blanks[i][0], length) == 0) found = it->blanks[i];
        }
        if (found)
            fputs(found[1], stream);
        else
            putc(*at, stream);
        at += found ? strlen(found[0]) : 1;
    }
    return TN_OK;
}

static tn_status write_from(tn_arena *arena, const char *path, const char *template, form *it) {
    if (!path || !template || !(it->text = tn_arena_map(arena, template, &it->bytes))) return tn_failure(arena->error);
    return tn_write_file(arena, path, fill_in, it);
}

// For the inside of Meson's quotes.
static const char *escaped(tn_arena *arena, const char *text) {
    char *const copy = tn_arena_allocate(arena, 2 * (int64_t)strlen(text) + 1, 1);
    for (char *end = copy; end && *text; *end++ = *text++)
        if (*text == '\'' || *text == '\\') *end++ = '\\';
    return copy;
}

static tn_status write_files(tn_arena *arena, const char *name, const char *kind) {
    tn_home home;
    TN_TRY(tn_home_find(arena, &home));
    // The file is called prefix + target + ".so", so a reserved name gives its first letter to the prefix.
    const int split = tn_word_in(name, reserved);
    form it = {.blanks = {{"@NAME@", name},
                          {"@PREFIX@", tn_arena_format(arena, "%.*s", split, name)},
                          {"@TARGET@", name + split},
                          {"@HEADERS@", escaped(arena, home.headers)}}};
    TN_TRY(arena->error->status);
    TN_TRY(write_from(arena, tn_arena_format(arena, "%s/%s.c", name, name),
                      tn_arena_format(arena, "%s/%s.c", home.templates, kind), &it));
    return write_from(arena, tn_path_join(arena, name, "meson.build"),
                      tn_path_join(arena, home.templates, "meson.build.in"), &it);
}

static tn_status refuse_kind(tn_arena *arena, const char *kind) {
    const char *kinds = "";
    for (int i = 0; i < TN_TABLE_KINDS && kinds; i++)
        kinds =
            tn_arena_format(arena, "%s%s%.*s", kinds, i ? ", " : "", (int)strcspn(tn_table_id(i), "/"), tn_table_id(i));
    return kinds ? tn_refuse(arena->error, "--table must be one of %s, not \"%s\"", kinds, kind) : TN_FAILED;
}

tn_status tn_scaffold_plugin(tn_arena *arena, const char *name, const char *kind) {
    if (!tn_is_plugin_name(name) || !isalnum((unsigned char)*name))
        return tn_refuse(arena->error,
                         "\"%s\" cannot be a plugin's name: start with a letter or a digit, and use at most %d of "
                         "those, '-', '_' and '.'",
                         name, TN_NAME_SIZE - 1);
    if (tn_table_kind(kind) < 0 || strchr(kind, '/')) return refuse_kind(arena, kind);
    if (mkdir(name, 0775) != 0)
        return errno == EEXIST ? tn_refuse(arena->error, "%s already exists; choose another name, or remove it", name)
                               : tn_refuse(arena->error, "cannot make the folder %s: %s", name, strerror(errno));
    if (write_files(arena, name, kind) != TN_OK) {
        tn_discard_folder(name);
        return tn_failure(arena->error);
    }
    printf("wrote %s/%s.c and %s/meson.build. To build and check it:\n"
           "  cd %s && meson setup build && ninja -C build\n"
           "  %s plugin check build/%s.so\n",
           name, name, name, name, program_invocation_short_name, name);
    return TN_OK;
}
