// Preloaded: syncing a file whose path matches the glob $SLOW_FILES leaves its path and its rank in $GATE.reached, and
// then waits until the file $GATE exists. If that is not empty, the sync fails with EIO.
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int fsync(int descriptor) {
    char link[32], path[4096] = "", log[4096];
    const char *files = getenv("SLOW_FILES"), *gate = getenv("GATE"), *rank = getenv("OMPI_COMM_WORLD_RANK");
    struct stat about = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (files && gate && readlink(link, path, sizeof path - 1) > 0 && fnmatch(files, path, 0) == 0) {
        snprintf(log, sizeof log, "%s.reached", gate);
        FILE *file = fopen(log, "ae");
        if (file) fprintf(file, "%s %s\n", rank ? rank : "0", path), fclose(file);
        while (stat(gate, &about) != 0) usleep(5000);
    }
    errno = EIO;
    return about.st_size ? -1 : (int)syscall(SYS_fsync, descriptor);
}
