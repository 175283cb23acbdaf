// Converts text from the form in which it was saved to UTF-8: a byte-order mark is dropped, and UTF-16 is converted.
// Damaged UTF-16 is refused with its place, and never repaired. Converting the blocks one by one, in any order, gives
// the same bytes as converting the whole file.
#pragma once

#include "host/base/arena.h"
#include "host/base/steady_file.h"

// A file is cut into blocks after its mark, each of which converts by itself.
enum { TN_TEXT_BLOCK = 1 << 14, TN_CONVERTED_BLOCK = 2 * TN_TEXT_BLOCK };

typedef struct tn_encoding {
    int64_t mark, unit; // bytes of the byte-order mark, and of a code unit
    bool big_endian;
    bool drops_returns; // the caller's choice: CRLF becomes LF
} tn_encoding;

// Refuses, by name, what is known not to be text.
tn_status tn_encoding_recognise(const tn_reading *in, tn_encoding *encoding);
tn_status tn_encoding_convert(const tn_reading *in, const tn_encoding *encoding, int64_t block,
                              char out[TN_CONVERTED_BLOCK], int64_t *bytes);

// How many bytes at the start are UTF-8.
int64_t tn_utf8_length(const char *text, int64_t bytes);
// Of the byte `at`, from 1.
int64_t tn_line_at(const char *text, int64_t at);

// All of a file of at most `most_mib` MiB, with a terminator. It must be UTF-8 once converted, and hold no NUL.
char *tn_read_text(tn_arena *arena, const char *path, int most_mib, int64_t *bytes);
