// Byte-pair encoding: the vocabulary, and the way from a word to its ids.
// Every id is below `size`. Encoding changes only its tn_bpe_work, so threads that each have one may encode at once.
#pragma once

#include "host/tokenizer/text.h"

enum { TN_MOST_TOKENS = 1 << 22 };

// SentencePiece's sign for a space.
#define TN_SPACE_MARK ((tn_slice){"\xe2\x96\x81", 3})

typedef struct tn_token {
    tn_slice text; // `at` is NULL in a free slot
    int32_t id;
} tn_token;

typedef struct tn_merge {
    int32_t left, right, merged;
    int32_t rank; // from 1; 0 in a free slot
} tn_merge;

// The tables are open-addressed and at most half full.
typedef struct tn_bpe {
    tn_token *tokens;
    tn_merge *merges;
    uint64_t token_mask, merge_mask;
    int64_t count, size;   // of tokens; one more than the largest id
    int32_t unknown;       // or -1
    int32_t fallback[256]; // by byte, or -1
    bool fuse_unknown, ignore_merges;
    bool cuts_at_spaces; // no merge joins a word to the space mark after it
} tn_bpe;

// `read_vocabulary` fills only the tokens, which is all that the other ways of splitting a word use.
tn_status tn_bpe_read_vocabulary(tn_arena *arena, tn_bpe *bpe, json_t *vocabulary);
tn_status tn_bpe_read(tn_arena *arena, tn_bpe *bpe, const json_t *model);
// Each gives the slot that holds the key, or the free one where it belongs.
tn_token *tn_bpe_token(const tn_bpe *bpe, tn_slice text);
tn_merge *tn_bpe_merge(const tn_bpe *bpe, int32_t left, int32_t right);
// Or -1.
static inline int32_t tn_bpe_id(const tn_bpe *bpe, tn_slice text) {
    const tn_token *token = tn_bpe_token(bpe, text);
    return token->text.at ? token->id : -1;
}

// The ids so far, and memory to merge in. All zero is a new one, and the caller frees all four.
typedef struct tn_bpe_work {
    tn_pile ids, symbols, queue;
    struct tn_cached_word *cache; // may be kept for the next text
} tn_bpe_work;

tn_status tn_bpe_encode(const tn_bpe *bpe, tn_slice word, tn_bpe_work *work, tn_error *error);
