// Added tokens: strings that are cut out of a text whole, before the rest is split into words.
// A set is sorted by the bytes that are sought, and is only read once it is indexed.
#pragma once

#include "host/tokenizer/pattern.h"

typedef struct tn_added_token {
    tn_slice content;
    tn_slice sought; // the content, normalized if the token is
    int32_t id;
    bool normalized, single_word, lstrip, rstrip;
    bool split; // it is found, and then left as text
    bool special;
} tn_added_token;

typedef struct tn_added_set {
    tn_added_token *tokens;
    int64_t count;
    bool starts[256]; // whether any does with this byte
} tn_added_set;

// Once all tokens are in the set. None may be empty.
void tn_added_index(tn_added_set *set);
// The leftmost from `from` on, and the longest there, with the white space that it strips. NULL if there is none.
const tn_added_token *tn_added_next(const tn_added_set *set, tn_slice text, int64_t from, tn_match *match);
