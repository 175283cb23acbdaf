// Runs of UTF-8, and the growing arrays that they are built in. A slice owns nothing, and ends when its bytes are
// freed or moved, as a pile's are when it grows.
#pragma once

#include <jansson.h>
#include <tenter/dataset.h>

#include "host/base/arena.h"

// Someone else's bytes, with no terminator.
typedef struct tn_slice {
    const char *at;
    int64_t bytes;
} tn_slice;

// For "%.*s" in a message.
#define TN_QUOTED(slice) (int)((slice).bytes < 200 ? (slice).bytes : 200), (slice).at

static inline tn_slice tn_slice_of(const char *text) { return (tn_slice){text, (int64_t)strlen(text)}; }
static inline tn_slice tn_between(tn_slice text, int64_t start, int64_t end) {
    return (tn_slice){text.at + start, end - start};
}
static inline bool tn_starts_with(tn_slice text, tn_slice start) {
    return text.bytes >= start.bytes && memcmp(text.at, start.at, (size_t)start.bytes) == 0;
}
static inline bool tn_ends_with(tn_slice text, tn_slice end) {
    return text.bytes >= end.bytes && memcmp(text.at + text.bytes - end.bytes, end.at, (size_t)end.bytes) == 0;
}
static inline bool tn_same(tn_slice a, tn_slice b) { return a.bytes == b.bytes && tn_starts_with(a, b); }
static inline bool tn_spells(tn_slice text, const char *word) { return tn_same(text, tn_slice_of(word)); }
// Where `part` next starts, or -1. The time may be the product of the lengths, so what a file has sought is limited.
enum { TN_LONGEST_SOUGHT = 1024 };
int64_t tn_find(tn_slice text, int64_t from, tn_slice part);

// Empty for anything but a string.
static inline tn_slice tn_json_slice(const json_t *value) {
    return (tn_slice){json_is_string(value) ? json_string_value(value) : "", (int64_t)json_string_length(value)};
}
static inline tn_slice tn_json_text(const json_t *object, const char *key) {
    return tn_json_slice(json_object_get(object, key));
}
// A copy; its `at` is NULL after a failure.
tn_slice tn_keep(tn_arena *arena, tn_slice text);

// These need valid UTF-8. Each gives a character, and moves *at over it.
int32_t tn_next_character(tn_slice text, int64_t *at);
int32_t tn_previous_character(tn_slice text, int64_t *at);
static inline int tn_character_bytes(char lead) {
    return 1 + ((uint8_t)lead >= 0xc0) + ((uint8_t)lead >= 0xe0) + ((uint8_t)lead >= 0xf0);
}
// Unicode's White_Space.
bool tn_is_space(int32_t character);
// ByteLevel spells a printable byte as itself, and the others as the code points from 256 on.
int32_t tn_byte_spelling(uint8_t byte);
// The same as UTF-8, in `room`.
tn_slice tn_spell_byte(uint8_t byte, char room[2]);

// Puts the place of the text's byte `at` before the message; a negative `at` means the text as a whole.
tn_status tn_locate_in_text(tn_error *error, const tn_text *text, int64_t at);
tn_status tn_check_utf8(const tn_text *text, tn_error *error);

// A malloc'ed array. All zero is an empty one.
typedef struct tn_pile {
    void *items;
    int64_t count, capacity;
} tn_pile;

// Makes room for `more` items of `size` bytes, and gives the first of them. The count is left alone.
void *tn_pile_room(tn_pile *pile, int64_t more, int64_t size, tn_error *error);
tn_status tn_pile_add(tn_pile *pile, const void *items, int64_t count, int64_t size, tn_error *error);
static inline tn_status tn_pile_write(tn_pile *pile, tn_slice text, tn_error *error) {
    return tn_pile_add(pile, text.at, text.bytes, 1, error);
}
static inline tn_slice tn_pile_text(const tn_pile *pile) {
    return (tn_slice){pile->items ? pile->items : "", pile->count};
}
