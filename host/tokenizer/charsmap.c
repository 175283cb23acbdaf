// SentencePiece's precompiled normalizer. Its table is the size of a trie in bytes, the trie, and the replacements,
// each with a terminator. The trie is a double array of 32-bit units, which leads from a text to its replacement's
// offset.
#include <utf8proc.h>

#include "host/base/encoding.h"
#include "host/base/scalar.h"
#include "host/tokenizer/steps.h"

enum { UNIT = sizeof(uint32_t), LONGEST_CLUSTER = 5, LONGEST_REPLACEMENT = 256 };

// Unit -1 is the trie's size.
static uint32_t unit_at(tn_slice charsmap, int64_t place) {
    uint32_t unit;
    memcpy(&unit, charsmap.at + (place + 1) * UNIT, UNIT);
    return unit;
}

tn_slice tn_read_charsmap(tn_arena *arena, tn_slice base64) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *bytes = tn_arena_allocate(arena, base64.bytes + 1, 1);
    if (!bytes) return (tn_slice){0};
    tn_slice charsmap = {bytes, 0};
    bool valid = true;
    uint32_t bits = 0;
    for (int64_t at = 0, held = 0; valid && at < base64.bytes && base64.at[at] != '='; at++) {
        const char *digit = memchr(digits, base64.at[at], sizeof digits - 1);
        valid = digit;
        bits = bits << 6 | (uint32_t)(digit ? digit - digits : 0);
        if ((held += 6) >= 8) bytes[charsmap.bytes++] = (char)(bits >> (held -= 8));
    }
    const int64_t trie = valid && charsmap.bytes >= UNIT ? unit_at(charsmap, -1) : 0;
    if (trie >= UNIT && trie <= charsmap.bytes - UNIT) return charsmap;
    tn_report(arena->error, TN_BAD_INPUT, "precompiled_charsmap is not a table of SentencePiece's, in base64");
    return (tn_slice){0};
}

static int64_t children_of(uint32_t unit) { return (int64_t)(unit >> 10) << ((unit >> 9 & 1) * 8); }

// That of the shortest key that the text starts with. Its `at` is NULL if there is none, or the table is damaged there.
static tn_slice replacement_for(tn_slice charsmap, tn_slice text) {
    const int64_t trie = unit_at(charsmap, -1), units = trie / UNIT;
    int64_t node = children_of(unit_at(charsmap, 0));
    for (int64_t at = 0; at < text.bytes && text.at[at] && (node ^= (uint8_t)text.at[at]) < units; at++) {
        const uint32_t unit = unit_at(charsmap, node);
        if ((unit & 0x800000ff) != (uint8_t)text.at[at] || (node ^= children_of(unit)) >= units) break;
        if (!(unit >> 8 & 1)) continue;
        const int64_t start = UNIT + trie + (unit_at(charsmap, node) & INT32_MAX);
        if (start >= charsmap.bytes) break;
        const char *found = charsmap.at + start;
        const size_t bytes = strnlen(found, (size_t)tn_min(charsmap.bytes - start, LONGEST_REPLACEMENT));
        return (tn_slice){found, tn_utf8_length(found, (int64_t)bytes)};
    }
    return (tn_slice){0};
}

// As in the `tokenizers` library, a short cluster is replaced whole, and any other a character at a time.
static tn_status replace_cluster(tn_slice cluster, tn_slice charsmap, tn_pile *out, tn_error *error) {
    const tn_slice whole = cluster.bytes <= LONGEST_CLUSTER ? replacement_for(charsmap, cluster) : (tn_slice){0};
    if (whole.at) return tn_pile_write(out, whole, error);
    for (int64_t at = 0, end; at < cluster.bytes; at = end) {
        const tn_slice character = tn_between(cluster, at, end = at + tn_character_bytes(cluster.at[at]));
        const tn_slice other = replacement_for(charsmap, character);
        TN_TRY(tn_pile_write(out, other.at ? other : character, error));
    }
    return TN_OK;
}

tn_status tn_apply_charsmap(tn_slice text, tn_slice charsmap, tn_pile *out, tn_error *error) {
    int64_t start = 0, at = 0;
    for (int32_t last = tn_next_character(text, &at), state = 0; at < text.bytes;) {
        const int64_t end = at;
        const int32_t next = tn_next_character(text, &at);
        if (utf8proc_grapheme_break_stateful(last, next, &state)) {
            TN_TRY(replace_cluster(tn_between(text, start, end), charsmap, out, error));
            start = end;
        }
        last = next;
    }
    return replace_cluster(tn_between(text, start, text.bytes), charsmap, out, error);
}
