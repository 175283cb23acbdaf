#include "host/base/steady_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "host/base/scalar.h"

// Git LFS keeps a pointer under 1,024 bytes, so a larger file need not be opened.
tn_status tn_refuse_lfs_pointer(const char *path, tn_error *error) {
    static const char pointer[] = "version https://git-lfs";
    char start[sizeof pointer] = "";
    struct stat about;
    if (stat(path, &about) != 0 || !S_ISREG(about.st_mode) || about.st_size >= 1024) return TN_OK;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return TN_OK; // whoever goes on to read it says why
    const bool is_pointer = read(descriptor, start, sizeof start - 1) > 0 && strcmp(start, pointer) == 0;
    close(descriptor);
    return is_pointer ? tn_refuse(error, "%s is a Git LFS pointer; fetch the file itself with git lfs pull", path)
                      : TN_OK;
}

int tn_open_regular(const char *path, struct stat *about, tn_error *error) {
    if (tn_refuse_lfs_pointer(path, error) != TN_OK) return -1;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // or a FIFO would hang
    const int cause = descriptor >= 0 && fstat(descriptor, about) == 0 ? 0 : errno;
    if (descriptor >= 0 && !cause && S_ISREG(about->st_mode)) return descriptor;
    char target[PATH_MAX] = "";
    if (descriptor >= 0) close(descriptor);
    if (!cause) {
        tn_report(error, TN_BAD_INPUT, "%s is not a regular file", path);
    } else if (cause == ENOENT && readlink(path, target, sizeof target - 1) > 0) {
        tn_report(error, TN_BAD_INPUT, "%s is a link to %s, which does not exist", path, target);
    } else {
        (void)tn_cannot_read(error, path, cause); // the caller reads the error
    }
    return -1;
}

static bool is_as_seen(const tn_steady_file *file, const struct stat *now) {
    return now->st_size == file->bytes && now->st_mtim.tv_sec == file->modified.tv_sec &&
           now->st_mtim.tv_nsec == file->modified.tv_nsec;
}

tn_status tn_reading_refuse_change(const tn_reading *in) {
    return tn_refuse(in->error, "%s has changed since the run started", in->file->path);
}

tn_status tn_reading_start(tn_reading *in, tn_steady_file *file, const char *path, tn_error *error) {
    struct stat about = {0};
    *in = (tn_reading){file, tn_open_regular(path, &about, error), error};
    if (in->descriptor < 0) return tn_failure(error);
    *file = (tn_steady_file){path, about.st_size, about.st_mtim};
    return TN_OK;
}

tn_status tn_reading_resume(tn_reading *in, const tn_steady_file *file, tn_error *error) {
    struct stat now = {0};
    *in = (tn_reading){file, tn_open_regular(file->path, &now, error), error};
    if (in->descriptor < 0) return tn_failure(error);
    if (is_as_seen(file, &now)) return TN_OK;
    close(in->descriptor);
    return tn_reading_refuse_change(in);
}

tn_status tn_reading_get(const tn_reading *in, void *out, int64_t offset, int64_t bytes) {
    for (int64_t done = 0, count; done < bytes; done += tn_max(count, 0)) {
        count = pread(in->descriptor, (char *)out + done, (size_t)(bytes - done), offset + done);
        if (count == 0) return tn_reading_refuse_change(in);
        if (count < 0 && errno != EINTR)
            return tn_fail(in->error, "cannot read %s: %s", in->file->path, strerror(errno));
    }
    return TN_OK;
}

tn_status tn_reading_end(const tn_reading *in, tn_status status) {
    struct stat now;
    const bool changed = status == TN_OK && fstat(in->descriptor, &now) == 0 && !is_as_seen(in->file, &now);
    close(in->descriptor);
    return changed ? tn_reading_refuse_change(in) : status;
}
