// From JSON as Python and people write it to JSON that Jansson reads, a piece at a time. It also counts values and
// levels, since a value takes Jansson up to a hundred times its bytes. It judges nothing: what is not JSON passes
// through, and line ends stay where they are, so that Jansson's messages hold for the file.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// A piece takes at most the first of these from the text, and gives less than the second.
enum { TN_JSON_LOOK_AHEAD = 512, TN_JSON_PIECE = 1024 };

// Jansson parses no key that holds U+0000, so two noncharacters can stand in: U+FDD0 and U+FDEF.
#define TN_JSON_HIDDEN_NUL "\xef\xb7\x90\xef\xb7\xaf"

// Set the choices, and the rest to zero.
typedef struct tn_json_scanner {
    bool hides_nul;
    bool nan_is_null;      // and Infinity; Python writes them mostly for a missing value
    bool huge_is_real;     // an integer beyond 64 bits, such as transformers' 10^30 for "no limit"
    bool mends_surrogates; // half of a pair, left where a string was cut short, becomes U+FFFD
    bool in_string;
    int64_t depth, values, mended;
    char spelling[TN_JSON_LOOK_AHEAD + sizeof ".0"]; // may hold the last piece
} tn_json_scanner;

typedef struct tn_json_piece {
    int64_t taken; // of the text
    const char *text;
    int64_t bytes;
} tn_json_piece;

static inline tn_json_piece tn_json_respelt(int64_t taken, const char *text) {
    return (tn_json_piece){taken, text, (int64_t)strlen(text)};
}

// Whether the text starts with the escape of a surrogate whose second digit is one of `digits`.
static inline bool tn_json_is_surrogate(const char *text, int64_t bytes, const char *digits) {
    if (bytes < 6 || memcmp(text, "\\u", 2) != 0 || (text[2] | 0x20) != 'd') return false;
    for (int i = 3; i < 6; i++)
        if (!text[i] || !strchr(i == 3 ? digits : "0123456789abcdefABCDEF", text[i])) return false;
    return true;
}

static inline tn_json_piece tn_json_scan_escape(tn_json_scanner *scanner, const char *text, int64_t bytes) {
    if (scanner->hides_nul && bytes >= 6 && memcmp(text, "\\u0000", 6) == 0)
        return tn_json_respelt(6, TN_JSON_HIDDEN_NUL);
    if (tn_json_is_surrogate(text, bytes, "89abAB") && tn_json_is_surrogate(text + 6, bytes - 6, "cdefCDEF"))
        return (tn_json_piece){12, text, 12};
    if (scanner->mends_surrogates && tn_json_is_surrogate(text, bytes, "89abcdefABCDEF")) {
        scanner->mended++;
        return tn_json_respelt(6, "\\ufffd");
    }
    return (tn_json_piece){1 + (bytes > 1), text, 1 + (bytes > 1)};
}

static inline tn_json_piece tn_json_scan_long_word(tn_json_scanner *scanner, const char *text, int64_t bytes) {
    char *copy = memcpy(scanner->spelling, text, (size_t)bytes), *end;
    copy[bytes] = 0;
    errno = 0;
    const bool huge = strtoll(copy, &end, 10) && errno == ERANGE && !*end;
    if (huge) memcpy(end, ".0", sizeof ".0");
    return tn_json_respelt(bytes, copy);
}

static inline tn_json_piece tn_json_scan_word(tn_json_scanner *scanner, const char *text, int64_t bytes) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"},   {"None", "null"},
                                           {"NaN", "null"},  {"Infinity", "null"}, {"-Infinity", "null"}};
    for (int i = 0; i < (scanner->nan_is_null ? 6 : 3); i++)
        if ((int64_t)strlen(words[i][0]) == bytes && memcmp(text, words[i][0], (size_t)bytes) == 0)
            return tn_json_respelt(bytes, words[i][1]);
    return scanner->huge_is_real && bytes > 18 ? tn_json_scan_long_word(scanner, text, bytes)
                                               : (tn_json_piece){bytes, text, bytes};
}

// Or of a number.
static inline bool tn_json_is_of_a_word(char c) {
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '+' || c == '.';
}

// `bytes` are at least TN_JSON_LOOK_AHEAD, or all that is left, and not none. A closing brace is a piece by itself, so
// a reader can stop just after an object.
static inline tn_json_piece tn_json_scan(tn_json_scanner *scanner, const char *text, int64_t bytes) {
    const int64_t most = bytes < TN_JSON_LOOK_AHEAD ? bytes : TN_JSON_LOOK_AHEAD;
    int64_t end = 1;
    if (*text == '"') {
        scanner->in_string = !scanner->in_string;
    } else if (scanner->in_string) {
        if (*text == '\\') return tn_json_scan_escape(scanner, text, most);
        while (end < most && text[end] != '"' && text[end] != '\\') end++;
    } else if (tn_json_is_of_a_word(*text)) {
        while (end < most && tn_json_is_of_a_word(text[end])) end++;
        return tn_json_scan_word(scanner, text, end);
    } else {
        const bool opens = *text == '[' || *text == '{';
        scanner->depth += opens - (*text == ']' || *text == '}');
        scanner->values += opens || *text == ',';
    }
    return (tn_json_piece){end, text, end};
}
