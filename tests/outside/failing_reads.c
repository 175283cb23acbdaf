// Preloaded: reading the file whose path ends in $FAILING gives a few bytes, and from then on EIO.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(int descriptor) {
    char link[32], path[4096] = "";
    const char *end = getenv("FAILING");
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    const ssize_t length = readlink(link, path, sizeof path - 1);
    return end && length >= (ssize_t)strlen(end) && strcmp(path + length - strlen(end), end) == 0;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ssize_t pread64(int descriptor, void *to, size_t bytes, off64_t offset) {
    if (!fails(descriptor)) return syscall(SYS_pread64, descriptor, to, bytes, offset);
    errno = EIO;
    return offset ? -1 : syscall(SYS_pread64, descriptor, to, bytes < 8 ? bytes : 8, offset);
}
