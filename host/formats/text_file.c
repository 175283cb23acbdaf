// For a file that needs converting, an index says where in the text each block starts.
#include "host/formats/text_file.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/encoding.h"
#include "host/base/scalar.h"

typedef struct text_file {
    tn_text_file face;
    tn_steady_file source;
    tn_encoding encoding;
    int64_t blocks;
    int64_t *starts; // NULL if the text is the file's own bytes after the mark
} text_file;

static tn_status index_blocks(tn_arena *arena, const tn_reading *in, text_file *file) {
    const tn_encoding *encoding = &file->encoding;
    TN_TRY(tn_encoding_recognise(in, &file->encoding));
    file->face.bytes = file->source.bytes - encoding->mark;
    if (encoding->unit == 1 && !encoding->drops_returns) return TN_OK;
    file->blocks = tn_divide_up(file->face.bytes, TN_TEXT_BLOCK);
    int64_t *starts = tn_arena_allocate(arena, file->blocks + 1, sizeof *starts);
    if (!starts) return TN_FAILED;
    char text[TN_CONVERTED_BLOCK];
    for (int64_t block = 0, bytes; block < file->blocks; block++) {
        TN_TRY(tn_encoding_convert(in, encoding, block, text, &bytes));
        starts[block + 1] = starts[block] + bytes;
    }
    if (encoding->unit == 2 || starts[file->blocks] != file->face.bytes) file->starts = starts;
    file->face.bytes = starts[file->blocks];
    return TN_OK;
}

const tn_text_file *tn_text_file_open(tn_arena *arena, const char *path, uint32_t flags) {
    text_file *file = tn_arena_allocate(arena, 1, sizeof *file);
    if (!file || !(file->face.path = tn_arena_format(arena, "%s", path))) return NULL;
    file->face.size = sizeof file->face;
    file->encoding.drops_returns = flags & TN_CRLF_AS_LF;
    tn_reading in;
    if (tn_reading_start(&in, &file->source, file->face.path, arena->error) != TN_OK) return NULL;
    return tn_reading_end(&in, index_blocks(arena, &in, file)) == TN_OK ? &file->face : NULL;
}

// A block's start is followed by its end.
static int by_offset(const void *key, const void *start) {
    const int64_t offset = *(const int64_t *)key, *bounds = start;
    return (offset >= bounds[1]) - (offset < bounds[0]);
}

static tn_status read_converted(const tn_reading *in, const text_file *file, char *out, int64_t offset, int64_t bytes) {
    const int64_t *starts = file->starts;
    if (!bytes) return TN_OK;
    int64_t block = (const int64_t *)bsearch(&offset, starts, (size_t)file->blocks, sizeof *starts, by_offset) - starts;
    char text[TN_CONVERTED_BLOCK];
    for (int64_t done = 0, converted; done < bytes; block++) {
        TN_TRY(tn_encoding_convert(in, &file->encoding, block, text, &converted));
        if (converted != starts[block + 1] - starts[block]) return tn_reading_refuse_change(in);
        const int64_t skipped = offset + done - starts[block], count = tn_min(bytes - done, converted - skipped);
        memcpy(out + done, text + skipped, (size_t)count);
        done += count;
    }
    return TN_OK;
}

tn_status tn_text_file_read(const tn_text_file *file, char *out, int64_t offset, int64_t bytes, tn_error *error) {
    if (offset < 0 || bytes < 0 || offset > file->bytes || bytes > file->bytes - offset)
        return tn_fail(error, "%s has no %" PRId64 " bytes of text at %" PRId64, file->path, bytes, offset);
    const text_file *own = (const text_file *)file;
    tn_reading in;
    TN_TRY(tn_reading_resume(&in, &own->source, error));
    return tn_reading_end(&in, own->starts ? read_converted(&in, own, out, offset, bytes)
                                           : tn_reading_get(&in, out, own->encoding.mark + offset, bytes));
}
