#include "kernels/host_memory.h"

#include <stdlib.h>
#include <unistd.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "tests/unit/unit.h"

// What /proc/self/cgroup says, and then files below /sys/fs/cgroup, each followed by its content.
static const struct {
    int64_t limit; // or 0 for none
    const char *groups, *files[7];
} machines[] = {
    {0, "0::/job\n", {"job/memory.max", "max\n"}},
    {4000, "0::/job/step\n", {"job/step/memory.max", "9000\n", "job/memory.max", "4000\n", "other/memory.max", "1\n"}},
    {0, "4:memory:/job\n", {"memory/job/memory.limit_in_bytes", "9223372036854771712\n"}},
    {5000,
     "5:cpu:/other\n4:memory:/job\n0::/\n",
     {"memory/job/memory.limit_in_bytes", "5000\n", "memory/other/memory.limit_in_bytes", "1\n"}},
    // A container sees its own group as the top one.
    {6000, "4:cpu,memory,pids:/docker/abc\n", {"memory/memory.limit_in_bytes", "6000\n"}},
};

static void put(tn_arena *arena, const char *path, const char *text) {
    ASSERT_OK(tn_make_folder(arena, tn_path_folder(arena, path)), arena->error);
    ASSERT_OK(tn_write_bytes(arena, path, text, (int64_t)strlen(text)), arena->error);
}

TEST_EACH(a_control_group_of_either_version_limits_the_machines_memory, TN_COUNT(machines)) {
    tn_arena arena = {.error = &(tn_error){0}};
    char root[] = "/tmp/tenter-cgroup-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(root));
    put(&arena, tn_path_join(&arena, root, "proc/self/cgroup"), machines[_i].groups);
    for (const char *const *file = machines[_i].files; *file; file += 2)
        put(&arena, tn_arena_format(&arena, "%s/sys/fs/cgroup/%s", root, file[0]), file[1]);
    const int64_t found = tn_machine_memory(root), all = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    tn_discard_folder(root);
    tn_arena_free(&arena);
    ck_assert_int_eq(found, machines[_i].limit ? machines[_i].limit : all);
}

TEST(what_is_free_is_the_least_that_the_machine_and_its_control_groups_leave) {
    tn_arena arena = {.error = &(tn_error){0}};
    char root[] = "/tmp/tenter-cgroup-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(root));
    put(&arena, tn_path_join(&arena, root, "proc/meminfo"), "MemFree: 1 kB\nMemAvailable:   8 kB\n");
    const int64_t unlimited = tn_machine_free_memory(root);
    put(&arena, tn_path_join(&arena, root, "proc/self/cgroup"), "0::/job\n");
    put(&arena, tn_path_join(&arena, root, "sys/fs/cgroup/job/memory.max"), "9000\n");
    put(&arena, tn_path_join(&arena, root, "sys/fs/cgroup/job/memory.stat"),
        "anon 7000\nfile 2000\ninactive_anon 3000\nactive_anon 1000\n");
    const int64_t limited = tn_machine_free_memory(root);
    tn_discard_folder(root);
    tn_arena_free(&arena);
    ck_assert_int_eq(unlimited, 8192);
    ck_assert_int_eq(limited, 5000);
}
