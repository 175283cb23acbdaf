#include "host/records/source.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#include "host/base/scalar.h"
#include "host/base/steady_file.h"
#include "host/formats/text_file.h"

enum { BUFFER_BYTES = 128 << 10, MOST_AT_ONCE = 1 << 30 };

static void close_packed(void *packed) { gzclose(packed); }

// zlib reads a truncated file to its end, and says so only when asked.
static int64_t unpack(tn_source *source, char *out, int64_t room) {
    const int bytes = gzread(source->packed, out, (unsigned)tn_min(room, MOST_AT_ONCE));
    int cause;
    gzerror(source->packed, &cause);
    source->offset = gzoffset(source->packed);
    if (cause == Z_OK) return bytes;
    if (cause == Z_ERRNO || cause == Z_MEM_ERROR)
        tn_report(source->arena.error, TN_FAILED, "cannot read %s: %s", source->path, strerror(errno));
    else
        tn_report(source->arena.error, TN_BAD_INPUT, "%s is a gzip file that is truncated or damaged", source->path);
    return -1;
}

static tn_status pass_mark(tn_source *source) {
    char mark[3] = "";
    const int64_t bytes = unpack(source, mark, sizeof mark);
    if (bytes < 0) return tn_failure(source->arena.error);
    if (memcmp(mark, "\xff\xfe", 2) == 0 || memcmp(mark, "\xfe\xff", 2) == 0)
        return tn_refuse(source->arena.error, "%s is UTF-16 text in gzip; unpack it", source->path);
    for (int64_t i = memcmp(mark, "\xef\xbb\xbf", sizeof mark) ? bytes : 0; i > 0; i--)
        gzungetc((uint8_t)mark[i - 1], source->packed);
    return TN_OK;
}

static tn_status open_source(tn_source *source, uint32_t flags) {
    tn_error *error = source->arena.error;
    struct stat about;
    char magic[3] = "";
    const int descriptor = tn_open_regular(source->path, &about, error);
    if (descriptor < 0) return tn_failure(error);
    if (pread(descriptor, magic, sizeof magic, 0) != sizeof magic || memcmp(magic, "\x1f\x8b\x08", sizeof magic) != 0) {
        close(descriptor);
        if (!(source->text = tn_text_file_open(&source->arena, source->path, flags))) return tn_failure(error);
        source->bytes = source->text->bytes;
        return TN_OK;
    }
    gzFile packed = gzdopen(descriptor, "rb");
    if (!packed) close(descriptor);
    TN_TRY(packed ? tn_arena_defer(&source->arena, close_packed, packed) : tn_fail(error, "out of memory"));
    gzbuffer(source->packed = packed, BUFFER_BYTES);
    source->bytes = about.st_size;
    return pass_mark(source);
}

static int64_t drop_returns(const tn_source *source, char *text, int64_t bytes) {
    int64_t kept = 0;
    for (int64_t at = 0; at < bytes; at++)
        if (text[at] != '\r' || at + 1 == bytes || text[at + 1] != '\n') text[kept++] = text[at];
    const int next = kept && text[kept - 1] == '\r' ? gzgetc(source->packed) : EOF;
    if (next == '\n')
        text[kept - 1] = '\n';
    else if (next != EOF)
        gzungetc(next, source->packed);
    return kept;
}

int64_t tn_source_read(tn_source *source, char *out, int64_t room, uint32_t flags) {
    tn_error *error = source->arena.error;
    if (!out || room < 1 || flags & ~(uint32_t)TN_CRLF_AS_LF) {
        tn_report(error, TN_FAILED, "`read` needs room, and flags that it has");
        return -1;
    }
    if (error->status != TN_OK || (!source->text && !source->packed && open_source(source, flags) != TN_OK)) return -1;
    if (source->packed) {
        const int64_t bytes = unpack(source, out, room);
        return bytes > 0 && flags & TN_CRLF_AS_LF ? drop_returns(source, out, bytes) : bytes;
    }
    const int64_t bytes = tn_min(room, source->bytes - source->offset);
    source->offset += bytes;
    return tn_text_file_read(source->text, out, source->offset - bytes, bytes, error) == TN_OK ? bytes : -1;
}
