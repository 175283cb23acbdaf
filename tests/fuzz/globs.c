// A pattern, which is matched in a small tree of folders.
#include "host/base/globs.h"

#include <unistd.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "tests/fuzz/fuzz.h"

enum { LONGEST = 64 }; // each further ** multiplies the ways to reach a file

static void make_tree(tn_arena *arena) {
    static const char *const files[] = {"tree/a.txt", "tree/é/[b].TXT", "tree/é/c/.d", "tree/é/c/Thumbs.db"};
    const char *link = tn_path_join(arena, fuzz_folder(), "tree/é/c/broken");
    if (tn_path_is_listed(link)) return;
    FUZZ_REQUIRE(tn_make_folder(arena, tn_path_folder(arena, link)) == TN_OK && symlink("none", link) == 0);
    for (int64_t i = 0; i < TN_COUNT(files); i++) fuzz_file(arena, files[i], tn_slice_of("x"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size > LONGEST || memmem(data, size, "..", 2)) return 0; // which would lead out of the tree
    tn_arena arena = {.error = &(tn_error){0}};
    make_tree(&arena);
    const char *pattern = tn_arena_format(&arena, "tree/%.*s", (int)size, size ? (const char *)data : "");
    const char **paths = tn_glob(&arena, fuzz_folder(), pattern);
    FUZZ_REQUIRE(paths);
    for (int64_t i = 0; paths[i]; i++)
        FUZZ_REQUIRE(tn_path_is_listed(paths[i]) && (i == 0 || strcmp(paths[i - 1], paths[i]) < 0));
    tn_arena_free(&arena);
    return 0;
}
