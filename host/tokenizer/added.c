#include "host/tokenizer/added.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "host/base/scalar.h"

static int by_bytes(const void *a, const void *b) {
    const tn_slice x = ((const tn_added_token *)a)->sought, y = ((const tn_added_token *)b)->sought;
    const int order = memcmp(x.at, y.at, (size_t)tn_min(x.bytes, y.bytes));
    return order ? order : (x.bytes > y.bytes) - (x.bytes < y.bytes);
}

void tn_added_index(tn_added_set *set) {
    qsort(set->tokens, (size_t)set->count, sizeof *set->tokens, by_bytes);
    for (int64_t i = 0; i < set->count; i++) set->starts[(uint8_t)*set->tokens[i].sought.at] = true;
}

// Equal if the token starts with the key.
static int by_start(const void *key, const void *token) {
    const tn_slice sought = ((const tn_added_token *)token)->sought;
    const int64_t bytes = tn_min(sought.bytes, ((const tn_added_token *)key)->sought.bytes);
    return by_bytes(key, &(tn_added_token){.sought = {sought.at, bytes}});
}

static const tn_added_token *longest_at_start(const tn_added_set *set, tn_slice text) {
    const tn_added_token *longest = NULL;
    for (tn_added_token key = {.sought = {text.at, 1}};
         key.sought.bytes <= text.bytes && bsearch(&key, set->tokens, (size_t)set->count, sizeof key, by_start);
         key.sought.bytes++) {
        const tn_added_token *whole = bsearch(&key, set->tokens, (size_t)set->count, sizeof key, by_bytes);
        if (whole) longest = whole;
    }
    return longest;
}

static bool is_of_a_word(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    const bool joiner = character == 0x200c || character == 0x200d;
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           joiner;
}

static bool touches_a_word(tn_slice text, tn_match match) {
    return (match.start > 0 && is_of_a_word(tn_previous_character(text, &match.start))) ||
           (match.end < text.bytes && is_of_a_word(tn_next_character(text, &match.end)));
}

const tn_added_token *tn_added_next(const tn_added_set *set, tn_slice text, int64_t from, tn_match *match) {
    for (int64_t at = from; set->count && at < text.bytes; at++) {
        if (!set->starts[(uint8_t)text.at[at]]) continue;
        const tn_added_token *token = longest_at_start(set, tn_between(text, at, text.bytes));
        if (!token) continue;
        *match = (tn_match){at, at + token->sought.bytes};
        if (token->split || (token->single_word && touches_a_word(text, *match))) {
            at = match->end - 1;
            continue;
        }
        while (token->lstrip && at > from && tn_is_space(tn_previous_character(text, &at))) match->start = at;
        for (at = match->end; token->rstrip && at < text.bytes && tn_is_space(tn_next_character(text, &at));)
            match->end = at;
        return token;
    }
    return NULL;
}
