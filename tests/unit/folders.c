#include "host/base/folders.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/files.h"
#include "tests/unit/unit.h"

// Takes the place of the C library's, to remove a file between the listing of its folder and the look at it.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the library has reserved ones
int lstat(const char *path, struct stat *about) {
    if (strstr(path, "/vanishing")) unlink(path);
    return fstatat(AT_FDCWD, path, about, AT_SYMLINK_NOFOLLOW);
}

// Otherwise an export would find no checkpoint beside a run that is rotating them.
TEST(an_entry_that_vanishes_while_its_folder_is_listed_is_still_named) {
    char folder[] = "/tmp/tenter-XXXXXX";
    tn_arena arena = {.error = &(tn_error){0}};
    tn_entry_name *entry;
    ck_assert_ptr_nonnull(mkdtemp(folder));
    ASSERT_OK(tn_write_bytes(&arena, tn_path_join(&arena, folder, "vanishing"), "text", 4), arena.error);
    ASSERT_OK(tn_list_folder(&arena, folder, true, &entry), arena.error);
    ck_assert_int_eq(rmdir(folder), 0);
    ck_assert(entry && strcmp(entry->name, "vanishing") == 0 && !entry->is_folder && !entry->bytes && !entry->next);
    tn_arena_free(&arena);
}
