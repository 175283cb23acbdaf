#include "shard.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

enum { HEADER_BYTES = 1024, MAGIC_16 = 20240520, MAGIC_32 = 20240801, FEWEST_TO_JUDGE = 256 };

typedef union head {
    char text[HEADER_BYTES];
    uint16_t halves[HEADER_BYTES / 2];
    uint32_t words[HEADER_BYTES / 4]; // in llm.c's header: magic, version, count
} head;

// Reads until `bytes` or the file's end, and then looks at the file. Gives the count of bytes, or -1 after a failure.
static int64_t fetch(tn_instance *self, const char *path, void *out, int64_t offset, int64_t bytes,
                     struct stat *about) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // or a FIFO would hang
    int64_t done = 0, count = descriptor < 0 ? -1 : 1;
    while (count > 0 && done < bytes &&
           (count = pread(descriptor, (char *)out + done, (size_t)(bytes - done), offset + done)) > 0)
        done += count;
    const int cause = errno;
    const bool regular = descriptor >= 0 && fstat(descriptor, about) == 0 && S_ISREG(about->st_mode);
    if (descriptor >= 0) close(descriptor);
    if (regular && count >= 0) return done;
    self->host->fail(self, TN_BAD_INPUT, "cannot read %s: %s", path,
                     descriptor >= 0 && !regular ? "it is not a regular file" : strerror(cause));
    return -1;
}

static tn_status check_header(tn_instance *self, shard *file, const uint32_t *words) {
    file->header = HEADER_BYTES;
    file->width = words[0] == MAGIC_16 ? 2 : 4;
    if (file->bytes >= 8 && words[1] != (words[0] == MAGIC_16 ? 1 : 7))
        return self->host->fail(self, TN_BAD_INPUT, "%s is of llm.c's version %" PRIu32 ", which is not implemented",
                                file->path, words[1]);
    if (file->bytes == HEADER_BYTES + words[2] * file->width) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT,
                            "%s is truncated or damaged: its header says %" PRIu32 " tokens, and it has %" PRId64
                            " bytes",
                            file->path, words[2], file->bytes);
}

#define BEGINS(literal) (memcmp(start->text, literal, sizeof(literal) - 1) == 0)

static const char *other_format(const head *start) {
    if (BEGINS("\x93NUMPY")) return "a .npy file; write the array with tofile()";
    if (BEGINS("\x1f\x8b\x08") || BEGINS("\x28\xb5\x2f\xfd")) return "compressed; unpack it";
    if (BEGINS("PK\x03\x04")) return "a zip archive, as .npz and .pt files are; write the array with tofile()";
    return !start->words[1] && memcmp(start->text + 8, "{\"", 2) == 0 ? "a safetensors file; use type: arrays" : NULL;
}

// Any bytes are uint16 ids, so only their pattern can tell that they are meant as something else.
static const char *likelier_meaning(const head *start, int64_t bytes) {
    if (bytes < FEWEST_TO_JUDGE) return NULL;
    bool text = memchr(start->text, ' ', (size_t)bytes), wide = true, small = true;
    for (const char *c = start->text; c < start->text + bytes; c++)
        text &= (uint8_t)*c >= ' ' || (*c >= '\t' && *c <= '\r');
    for (int64_t i = 0; i + 1 < bytes / 2; i += 2) {
        small &= start->halves[i] < 4;
        wide &= start->halves[i + 1] < 4; // as the high half of an id is, in any real vocabulary
    }
    return text ? "text, which needs type: text" : wide && !small ? "wider ids, such as those of dtype: uint32" : NULL;
}

static tn_status check_bare(tn_instance *self, shard *file, const head *start, int64_t bytes, const char *dtype) {
    const char *format = other_format(start), *meaning = dtype ? NULL : likelier_meaning(start, bytes);
    file->width = dtype && strcmp(dtype, "uint32") == 0 ? 4 : 2;
    if (format) return self->host->fail(self, TN_BAD_INPUT, "%s is %s", file->path, format);
    if (meaning)
        return self->host->fail(self, TN_BAD_INPUT, "%s looks like %s; if it does hold uint16 ids, say so with dtype",
                                file->path, meaning);
    if (file->bytes % file->width == 0) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "%s is truncated, or does not hold %" PRId64 "-byte ids", file->path,
                            file->width);
}

tn_status shard_open(tn_instance *self, shard *file, const char *dtype) {
    head start = {0};
    struct stat about;
    const int64_t bytes = fetch(self, file->path, &start, 0, sizeof start, &about);
    if (bytes < 0) return TN_BAD_INPUT;
    file->bytes = about.st_size;
    file->modified = about.st_mtim;
    const bool headed = start.words[0] == MAGIC_16 || start.words[0] == MAGIC_32;
    if ((headed ? check_header(self, file, start.words) : check_bare(self, file, &start, bytes, dtype)) != TN_OK)
        return TN_BAD_INPUT;
    file->count = (file->bytes - file->header) / file->width;
    return TN_OK;
}

// The stored ids are read into the start of `ids`, and widened from the last to the first.
tn_status shard_read(tn_instance *self, const shard *file, int64_t start, int64_t count, int64_t *ids) {
    struct stat now;
    const int64_t bytes = fetch(self, file->path, ids, file->header + start * file->width, count * file->width, &now);
    if (bytes < 0) return TN_BAD_INPUT;
    if (bytes != count * file->width || now.st_size != file->bytes || now.st_mtim.tv_sec != file->modified.tv_sec ||
        now.st_mtim.tv_nsec != file->modified.tv_nsec)
        return self->host->fail(self, TN_BAD_INPUT, "%s has changed since the run started", file->path);
    const uint8_t *stored = (const uint8_t *)ids;
    while (count-- > 0) {
        const uint8_t *id = stored + count * file->width;
        ids[count] = (id[0] | id[1] << 8) | (file->width == 4 ? (int64_t)(id[2] | id[3] << 8) << 16 : 0);
    }
    return TN_OK;
}
