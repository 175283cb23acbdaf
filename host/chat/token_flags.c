#include "host/chat/token_flags.h"

#include <ctype.h>
#include <stdlib.h>

// Reads the tokens' own bytes along the text. False if they differ in more than white space.
static bool align(const tn_tokenizer *tokenizer, tn_slice text, const uint8_t *of_bytes, const tn_ids *ids,
                  uint8_t *of_tokens) {
    int64_t at = 0;
    for (int64_t i = 0; i < ids->count; i++) {
        const tn_slice token = tn_tokenizer_bytes(tokenizer, ids->items[i]);
        const int64_t start = at;
        for (const char *byte = token.at; byte < token.at + token.bytes; byte++) {
            if (*byte == ' ' && (at == text.bytes || text.at[at] != ' ')) continue;
            while (at < text.bytes && text.at[at] != *byte && isspace((uint8_t)text.at[at])) at++;
            if (at == text.bytes || text.at[at] != *byte) return false;
            of_tokens[i] |= of_bytes[at++];
        }
        if (at == start && at < text.bytes) of_tokens[i] = of_bytes[at]; // an added space goes with what follows it
    }
    while (at < text.bytes && isspace((uint8_t)text.at[at])) at++;
    return at == text.bytes;
}

// A run of equal flags ends where the ids of the text up to there leave those of the whole, or one token later if that
// token lies across the boundary.
static tn_status compare_prefixes(tn_tokenizer *tokenizer, tn_slice text, const uint8_t *of_bytes, const tn_ids *ids,
                                  uint8_t *of_tokens, tn_error *error) {
    for (int64_t start = 0, end = 0, first = 0; start < text.bytes; start = end) {
        while (end < text.bytes && (of_bytes[end] == of_bytes[start] || (text.at[end] & 0xc0) == 0x80)) end++;
        tn_ids prefix;
        TN_TRY(tn_tokenizer_encode(tokenizer, &(tn_text){.text = text.at, .bytes = end}, 0, &prefix, error));
        int64_t same = 0;
        while (same < prefix.count && same < ids->count && prefix.items[same] == ids->items[same]) same++;
        for (int64_t i = first; i < same + (same < prefix.count) && i < ids->count; i++)
            of_tokens[i] |= of_bytes[start];
        first = same;
        free(prefix.items);
    }
    return TN_OK;
}

tn_status tn_flag_tokens(tn_tokenizer *tokenizer, tn_slice text, const uint8_t *of_bytes, const tn_ids *ids,
                         uint8_t *of_tokens, tn_error *error) {
    if (align(tokenizer, text, of_bytes, ids, of_tokens)) return TN_OK;
    return compare_prefixes(tokenizer, text, of_bytes, ids, memset(of_tokens, 0, (size_t)ids->count), error);
}
