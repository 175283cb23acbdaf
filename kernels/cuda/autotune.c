#include "kernels/cuda/autotune.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

static tn_status find(FILE *file, const char *path, uint64_t key, int *choice, tn_error *error) {
    char line[256], digits[17], number[3];
    *choice = -1;
    for (int64_t count = 1; *choice < 0 && fgets(line, sizeof line, file); count++) {
        if (sscanf(line, "%16[0-9a-f] %2[0-9]", digits, number) != 2 || strlen(digits) != 16 || !strchr(line, '\n'))
            return tn_refuse(error,
                             "%s:%" PRId64 ": this is not a line of an autotune_file; remove it, or name a new file",
                             path, count);
        if (strtoull(digits, NULL, 16) == key) *choice = (int)strtol(number, NULL, 10);
    }
    return ferror(file) ? tn_cannot_read(error, path, errno) : TN_OK;
}

// A file system without locks is no reason to stop: whoever adds a line reads the file again, and takes the first.
tn_status tn_autotune_recall(const char *path, uint64_t key, int *choice, tn_error *error) {
    *choice = -1;
    FILE *file = fopen(path, "re");
    if (!file) return errno == ENOENT ? TN_OK : tn_cannot_read(error, path, errno);
    (void)flock(fileno(file), LOCK_SH);
    const tn_status status = find(file, path, key, choice, error);
    fclose(file);
    return status;
}

tn_status tn_autotune_settle(const char *path, uint64_t key, int *choice, const char *remark, tn_error *error) {
    FILE *file = fopen(path, "a+e");
    if (!file) return tn_refuse(error, "cannot write the autotune_file %s: %s", path, strerror(errno));
    (void)flock(fileno(file), LOCK_EX);
    int earlier;
    const tn_status status = find(file, path, key, &earlier, error);
    if (status == TN_OK && earlier < 0) fprintf(file, "%016" PRIx64 " %d %s\n", key, *choice, remark);
    if (fclose(file) != 0) return tn_fail(error, "cannot write the autotune_file %s: %s", path, strerror(errno));
    return status == TN_OK ? tn_autotune_recall(path, key, choice, error) : status;
}
