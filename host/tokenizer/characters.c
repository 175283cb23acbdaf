// The normalizers that work on one character at a time.
#include <utf8proc.h>

#include "host/base/scalar.h"
#include "host/tokenizer/steps.h"

enum { MOST_CHANGED = 3, REPLACEMENT = 0xfffd, DOTTED_I = 0x130, DOT_ABOVE = 0x307 };

// The ideographs that the `tokenizers` library counts. Kana and Hangul are left as they are.
static bool is_chinese(int32_t character) {
    static const int32_t blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
                                        {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};
    for (int64_t i = 0; i < TN_COUNT(blocks) && character >= blocks[i][0]; i++)
        if (character <= blocks[i][1]) return true;
    return false;
}

static bool is_unprintable(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    if (character == '\t' || character == '\n' || character == '\r') return false;
    return character == REPLACEMENT || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO;
}

// Gives how many characters it becomes.
static int change_one(int32_t character, tn_character_change change, int32_t out[MOST_CHANGED]) {
    out[0] = character;
    switch (change) {
    case TN_CLEAN: out[0] = tn_is_space(character) ? ' ' : character; return !is_unprintable(character);
    case TN_DROP_ACCENTS: return utf8proc_category(character) != UTF8PROC_CATEGORY_MN;
    case TN_LOWER_CASE: // one capital has no lower case of its own
        out[0] = utf8proc_tolower(character);
        out[1] = DOT_ABOVE;
        return character == DOTTED_I ? 2 : 1;
    default:
        if (!is_chinese(character)) return 1;
        out[0] = out[2] = ' ';
        out[1] = character;
        return 3;
    }
}

tn_status tn_change_characters(tn_slice text, tn_character_change change, tn_pile *out, tn_error *error) {
    // No character more than doubles.
    uint8_t *room = tn_pile_room(out, 2 * text.bytes, 1, error), *end = room;
    if (!room) return TN_FAILED;
    for (int64_t at = 0; at < text.bytes;) {
        int32_t changed[MOST_CHANGED];
        const int count = change_one(tn_next_character(text, &at), change, changed);
        for (int i = 0; i < count; i++) end += utf8proc_encode_char(changed[i], end);
    }
    out->count += end - room;
    return TN_OK;
}
