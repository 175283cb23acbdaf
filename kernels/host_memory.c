#include "kernels/host_memory.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "host/base/scalar.h"
#include "host/base/words.h"

// The number after `label` on the first line that starts with it, or 0.
static int64_t number_in(const char *path, const char *label) {
    char line[256];
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file)) found = strncmp(line, label, strlen(label)) == 0;
    if (file) fclose(file);
    return found ? strtoll(line + strlen(label), NULL, 10) : 0;
}

// Where a version of control groups keeps a limit, and the lines of memory.stat that cannot be reclaimed.
typedef struct controller {
    const char *lines, *mount, *limit, *taken[2];
} controller;

// The least that a group or one above it allows. In a container the lower folders may not be there.
static int64_t limit_of_group(const char *root, const controller *kind, char *group, bool less_taken) {
    int64_t least = INT64_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[2 * PATH_MAX];
        *end = '\0';
        snprintf(path, sizeof path, "%s%s%s/%s", root, kind->mount, group, kind->limit);
        const int64_t limit = number_in(path, "");
        snprintf(path, sizeof path, "%s%s%s/memory.stat", root, kind->mount, group);
        if (limit > 0)
            least = tn_min(
                least, limit - (less_taken ? number_in(path, kind->taken[0]) + number_in(path, kind->taken[1]) : 0));
    }
    return least;
}

// Each line is "number:controllers:group". Version 2 of control groups has one line, which names no controller. The
// kernel's lists of anonymous pages, unlike its count of them, leave out those that a process has offered back.
static int64_t limit_of_groups(const char *root, bool less_taken) {
    static const controller kinds[] = {{"0::/*", "/sys/fs/cgroup", "memory.max", {"active_anon ", "inactive_anon "}},
                                       {"*[:,]memory:/*|*[:,]memory,*:/*",
                                        "/sys/fs/cgroup/memory",
                                        "memory.limit_in_bytes",
                                        {"total_active_anon ", "total_inactive_anon "}}};
    int64_t bytes = INT64_MAX;
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    while (file && fgets(line, sizeof line, file)) {
        const controller *kind = &kinds[!tn_word_in(line, kinds[0].lines)];
        if (tn_word_in(line, kind->lines))
            bytes = tn_min(bytes, limit_of_group(root, kind, strchr(line, '/'), less_taken));
    }
    if (file) fclose(file);
    return bytes;
}

int64_t tn_machine_memory(const char *root) {
    return tn_min((int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), limit_of_groups(root, false));
}

int64_t tn_machine_free_memory(const char *root) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/meminfo", root);
    return tn_min(1024 * number_in(path, "MemAvailable:"), limit_of_groups(root, true));
}

// Only a limit on address space counts what threads reserve and never touch. A heap for each would take 64 MiB of it,
// and their stacks must be in place to be counted.
static void prepare_threads(void) {
    mallopt(M_ARENA_MAX, 1);
#pragma omp parallel
    {
#pragma omp barrier
    }
}

// What is taken is rounded up coarsely, so that a few pages more or less of heap leave the figure as it is.
static int64_t left_under(int resource, const char *label) {
    enum { GRAIN = 64 << 20, LEAST = 1 << 20 };
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) return INT64_MAX;
    prepare_threads();
    const int64_t taken = tn_round_up(1024 * number_in("/proc/self/status", label), GRAIN);
    return tn_max((int64_t)limit.rlim_cur - taken - TN_ADDRESS_HEADROOM, LEAST);
}

int64_t tn_address_space_left(void) {
    return tn_min(left_under(RLIMIT_AS, "VmSize:"), left_under(RLIMIT_DATA, "VmData:"));
}
