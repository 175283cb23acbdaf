#include "host/tokenizer/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "host/base/encoding.h"
#include "host/base/scalar.h"

int64_t tn_find(tn_slice text, int64_t from, tn_slice part) {
    // Not memmem, whose check under a sanitizer reads all the rest of the text at each call.
    for (int64_t at = from; at + part.bytes <= text.bytes; at++)
        if (!part.bytes || (text.at[at] == *part.at && tn_starts_with(tn_between(text, at, text.bytes), part)))
            return at;
    return -1;
}

tn_slice tn_keep(tn_arena *arena, tn_slice text) {
    char *copy = tn_arena_allocate(arena, text.bytes + 1, 1);
    return (tn_slice){copy ? memcpy(copy, text.at, (size_t)text.bytes) : NULL, text.bytes};
}

int32_t tn_next_character(tn_slice text, int64_t *at) {
    int32_t character;
    *at += tn_max(utf8proc_iterate((const uint8_t *)text.at + *at, text.bytes - *at, &character), 1);
    return character;
}

int32_t tn_previous_character(tn_slice text, int64_t *at) {
    for (--*at; *at > 0 && (text.at[*at] & 0xc0) == 0x80;) --*at;
    return tn_next_character(text, &(int64_t){*at});
}

bool tn_is_space(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

int32_t tn_byte_spelling(uint8_t byte) {
    if (byte <= ' ') return 256 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return 256 + ' ' + 1 + (byte - 0x7f);
    return byte == 0xad ? 256 + ' ' + 1 + (0xa1 - 0x7f) : byte;
}

tn_status tn_locate_in_text(tn_error *error, const tn_text *text, int64_t at) {
    int64_t line = text->one_line || at >= 0 ? text->line : 0;
    for (int64_t i = 0; line && !text->one_line && i < at; i++) line += text->text[i] == '\n';
    if (text->path && line)
        tn_locate(error, "%s:%" PRId64, text->path, line);
    else if (text->path)
        tn_locate(error, "%s", text->path);
    return tn_failure(error);
}

tn_status tn_check_utf8(const tn_text *text, tn_error *error) {
    const int64_t valid = tn_utf8_length(text->text, text->bytes);
    if (valid == text->bytes) return TN_OK;
    tn_report(error, TN_BAD_INPUT, "this is not UTF-8 text; convert the file, or use tokenizer: bytes");
    return tn_locate_in_text(error, text, valid);
}

void *tn_pile_room(tn_pile *pile, int64_t more, int64_t size, tn_error *error) {
    if (!pile->items || more > pile->capacity - pile->count) {
        const int64_t capacity = tn_max(pile->count + more, pile->capacity + pile->capacity / 2 + 64);
        void *items = realloc(pile->items, (size_t)(capacity * size));
        if (!items) return tn_fail_null(error, "out of memory for %" PRId64 " x %" PRId64 " bytes", capacity, size);
        *pile = (tn_pile){items, pile->count, capacity};
    }
    return (char *)pile->items + pile->count * size;
}

tn_status tn_pile_add(tn_pile *pile, const void *items, int64_t count, int64_t size, tn_error *error) {
    void *room = tn_pile_room(pile, count, size, error);
    if (!room) return TN_FAILED;
    memcpy(room, items, (size_t)(count * size));
    pile->count += count;
    return TN_OK;
}

tn_slice tn_spell_byte(uint8_t byte, char room[2]) {
    return (tn_slice){room, utf8proc_encode_char(tn_byte_spelling(byte), (uint8_t *)room)};
}
