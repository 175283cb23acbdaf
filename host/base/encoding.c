#include "host/base/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <utf8proc.h>

#include "host/base/scalar.h"

enum { WIDEST_UNIT = 2, HEAD_BYTES = 512 };

static int32_t unit_at(const tn_encoding *encoding, const uint8_t *raw) {
    return encoding->unit == 1 ? *raw : raw[!encoding->big_endian] << 8 | raw[encoding->big_endian];
}

static bool begins(const uint8_t *head, int64_t bytes, const char *start, int64_t length) {
    return bytes >= length && memcmp(head, start, (size_t)length) == 0;
}
#define BEGINS(literal) begins(head, bytes, literal, sizeof(literal) - 1)

static const char *other_format(const uint8_t *head, int64_t bytes) {
    if (BEGINS("\x1f\x8b\x08") || BEGINS("\x28\xb5\x2f\xfd") || BEGINS("PK\x03\x04") || BEGINS("\3757zXZ\0") ||
        (BEGINS("BZh") && bytes >= 10 && memcmp(head + 4, "1AY&SY", 6) == 0))
        return "compressed; unpack it";
    if (BEGINS("PAR1\x15")) return "a Parquet file; give the dataset type: parquet";
    if (BEGINS("%PDF-1.") || BEGINS("{\\rtf1") || BEGINS("\xd0\xcf\x11\xe0"))
        return "a formatted document; save it as plain text";
    return BEGINS("\xff\xfe\0\0") || BEGINS("\0\0\xfe\xff") ? "UTF-32 text; convert it to UTF-8" : NULL;
}

// Without a mark, only text that is mostly ASCII can be told: no UTF-8 text has a NUL in three of eight bytes.
static bool reads_as_utf16(const uint8_t *head, int64_t bytes, bool big_endian) {
    const tn_encoding trial = {0, 2, big_endian, false};
    int64_t plain = 0;
    for (int64_t at = 0; at + 2 <= bytes; at += 2) {
        const int32_t unit = unit_at(&trial, head + at);
        if (unit < ' ' && (unit < '\t' || unit > '\r')) return false;
        plain += unit < 0x80;
    }
    return plain >= 2 && 8 * plain >= 3 * bytes;
}

tn_status tn_encoding_recognise(const tn_reading *in, tn_encoding *encoding) {
    uint8_t head[HEAD_BYTES];
    const int64_t bytes = tn_min(in->file->bytes, sizeof head);
    TN_TRY(tn_reading_get(in, head, 0, bytes));
    const char *problem = other_format(head, bytes);
    if (problem) return tn_refuse(in->error, "%s is %s", in->file->path, problem);
    encoding->mark = BEGINS("\xfe\xff") || BEGINS("\xff\xfe") ? 2 : BEGINS("\xef\xbb\xbf") ? 3 : 0;
    encoding->big_endian = encoding->mark ? *head == 0xfe : reads_as_utf16(head, bytes, true);
    const bool little_endian = encoding->mark ? *head == 0xff : reads_as_utf16(head, bytes, false);
    encoding->unit = encoding->big_endian || little_endian ? 2 : 1;
    return TN_OK;
}

// Moves a block's boundary past the second half of a surrogate pair, so that the pair belongs to the earlier block.
static int64_t past_pair(const tn_encoding *encoding, const uint8_t *raw, int64_t at) {
    return at + (unit_at(encoding, raw + at - 2) >> 10 == 0xd800 >> 10 ? 2 : 0);
}

// `offset` is that of `raw` in the file.
static tn_status from_utf16(const tn_reading *in, const tn_encoding *encoding, char *raw, int64_t offset,
                            int64_t raw_bytes, char *out, int64_t *bytes) {
    iconv_t converter = iconv_open("UTF-8", encoding->big_endian ? "UTF-16BE" : "UTF-16LE");
    if ((intptr_t)converter == -1)
        return tn_fail(in->error, "cannot convert %s from UTF-16: %s", in->file->path, strerror(errno));
    size_t left = (size_t)raw_bytes, room = TN_CONVERTED_BLOCK;
    (void)iconv(converter, &raw, &left, &out, &room); // it stops at the first bad unit, which `left` then shows
    iconv_close(converter);
    *bytes = TN_CONVERTED_BLOCK - (int64_t)room;
    if (!left) return TN_OK;
    return tn_refuse(in->error, "%s is UTF-16 text that is truncated or damaged, at byte %" PRId64, in->file->path,
                     offset + raw_bytes - (int64_t)left);
}

// Gives the new length. `next` is the character that follows the text.
static int64_t drop_returns(char *text, int64_t bytes, int32_t next) {
    if (!memchr(text, '\r', (size_t)bytes)) return bytes;
    int64_t kept = 0;
    for (int64_t at = 0; at < bytes; at++)
        if (text[at] != '\r' || (at + 1 < bytes ? text[at + 1] : next) != '\n') text[kept++] = text[at];
    return kept;
}

// The block is read with one unit on either side, for a surrogate pair or a CRLF that crosses its boundary.
tn_status tn_encoding_convert(const tn_reading *in, const tn_encoding *encoding, int64_t block,
                              char out[TN_CONVERTED_BLOCK], int64_t *bytes) {
    const int64_t start = encoding->mark + block * TN_TEXT_BLOCK, left = in->file->bytes - start, step = encoding->unit;
    const int64_t before = block ? step : 0, own = tn_min(left, TN_TEXT_BLOCK);
    uint8_t padded[WIDEST_UNIT + TN_TEXT_BLOCK + WIDEST_UNIT] = {0}, *raw = padded + WIDEST_UNIT;
    TN_TRY(tn_reading_get(in, raw - before, start - before, before + tn_min(left, TN_TEXT_BLOCK + step)));
    if (step == 1) {
        memcpy(out, raw, (size_t)(*bytes = own));
    } else {
        const int64_t first = tn_min(past_pair(encoding, raw, 0), left),
                      end = tn_min(past_pair(encoding, raw, own), left);
        TN_TRY(from_utf16(in, encoding, (char *)raw + first, start + first, end - first, out, bytes));
    }
    if (encoding->drops_returns) *bytes = drop_returns(out, *bytes, unit_at(encoding, raw + own));
    return TN_OK;
}

int64_t tn_utf8_length(const char *text, int64_t bytes) {
    const uint8_t *raw = (const uint8_t *)text;
    int64_t at = 0;
    for (int64_t length; at < bytes; at += length)
        if ((length = raw[at] < 0x80 ? 1 : utf8proc_iterate(raw + at, bytes - at, &(int32_t){0})) <= 0) break;
    return at;
}

int64_t tn_line_at(const char *text, int64_t at) {
    int64_t line = 1;
    for (int64_t i = 0; i < at; i++) line += text[i] == '\n';
    return line;
}

static tn_status read_whole(tn_arena *arena, const tn_reading *in, int most_mib, char **text, int64_t *bytes) {
    const tn_steady_file *file = in->file;
    tn_encoding encoding = {.drops_returns = true};
    TN_TRY(tn_encoding_recognise(in, &encoding));
    if (file->bytes > (int64_t)most_mib << 20)
        return tn_refuse(in->error, "%s has %" PRId64 " bytes, and the limit for such a file is %d MiB", file->path,
                         file->bytes, most_mib);
    if (!(*text = tn_arena_allocate(arena, file->bytes + 1, encoding.unit))) return TN_FAILED;
    *bytes = 0;
    for (int64_t block = 0, count; encoding.mark + block * TN_TEXT_BLOCK < file->bytes; block++, *bytes += count)
        TN_TRY(tn_encoding_convert(in, &encoding, block, *text + *bytes, &count));
    (*text)[*bytes] = '\0';
    const int64_t valid = tn_utf8_length(*text, (int64_t)strlen(*text));
    if (valid == *bytes) return TN_OK;
    return tn_refuse(in->error, "%s:%" PRId64 ": this is not UTF-8 text (it has the byte 0x%02x); save it as UTF-8",
                     file->path, tn_line_at(*text, valid), (uint8_t)(*text)[valid]);
}

char *tn_read_text(tn_arena *arena, const char *path, int most_mib, int64_t *bytes) {
    tn_steady_file file;
    tn_reading in;
    char *text = NULL;
    if (!path || tn_reading_start(&in, &file, path, arena->error) != TN_OK) return NULL;
    return tn_reading_end(&in, read_whole(arena, &in, most_mib, &text, bytes)) == TN_OK ? text : NULL;
}
