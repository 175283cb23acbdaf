#include "kernels/host_runtime.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/base/clock.h"

#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 0 };

static void *reserve(void *owner, int64_t bytes) {
    (void)owner;
    void *chunk;
    if (posix_memalign(&chunk, 256, (size_t)bytes) != 0) return NULL;
    return memset(chunk, 0xff, (size_t)bytes); // NaN, so that a read of what was never written shows
}

static void unreserve(void *owner, void *chunk, int64_t bytes) {
    (void)owner, (void)bytes;
    free(chunk);
}
#else
// Pages cost nothing until they are touched, and a large chunk wastes less at its end.
enum { CHUNK_BYTES = 256 << 20 };

static void *reserve(void *owner, int64_t bytes) {
    (void)owner;
    void *chunk = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk == MAP_FAILED) return NULL;
    madvise(chunk, (size_t)bytes, MADV_HUGEPAGE); // advice only
    return chunk;
}

static void unreserve(void *owner, void *chunk, int64_t bytes) {
    (void)owner;
    munmap(chunk, (size_t)bytes);
}
#endif

static tn_status copy(tn_device *device, void *to, const void *from, int64_t bytes) {
    (void)device;
    memcpy(to, from, (size_t)bytes);
    return TN_OK;
}

static tn_status zero(tn_device *device, void *memory, int64_t bytes) {
    (void)device;
    memset(memory, 0, (size_t)bytes);
    return TN_OK;
}

static tn_status wait_for_nothing(tn_device *device) {
    (void)device;
    return TN_OK;
}

static tn_status mark_now(tn_device *device, tn_mark *mark) {
    (void)device;
    mark->seconds = tn_seconds();
    return TN_OK;
}

static double seconds_between(tn_device *device, tn_mark start, tn_mark end) {
    (void)device;
    return end.seconds - start.seconds;
}

static void close_device(tn_device *device) {
    tn_pool_trim(&device->pool);
    free(device);
}

static bool read_line(const char *path, const char *start, char *line, int size) {
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, size, file)) found = strncmp(line, start, strlen(start)) == 0;
    if (file) fclose(file);
    return found;
}

// The machine's, or less if a container or a batch system has set a limit on this control group or one above it.
static int64_t usable_memory(void) {
    int64_t bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    char group[PATH_MAX], path[2 * PATH_MAX], limit[32];
    if (!read_line("/proc/self/cgroup", "0::/", group, sizeof group)) return bytes;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group + strlen("0::"));
        if (read_line(path, "", limit, sizeof limit) && strtoll(limit, NULL, 10) > 0)
            bytes = tn_min(bytes, strtoll(limit, NULL, 10));
    }
    return bytes;
}

tn_device *tn_host_device_new(int64_t size, tn_error *error) {
    static const tn_runtime runtime = {copy, copy, zero, wait_for_nothing, mark_now, seconds_between, close_device};
    tn_device *device = tn_allocate(error, 1, size);
    if (!device) return NULL;
    device->runtime = &runtime;
    device->pool = (tn_pool){.reserve = reserve, .unreserve = unreserve, .chunk_bytes = CHUNK_BYTES};
    device->error = error;
    device->memory_bytes = usable_memory();
    device->logits_bytes = 64 << 20;
    return device;
}
