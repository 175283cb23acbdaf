// WordPiece, as BERT has it: a word is split from the left, into the longest tokens that the vocabulary has.
#pragma once

#include "host/tokenizer/bpe.h"

typedef struct tn_word_piece {
    const tn_bpe *vocabulary; // which has an unknown token
    tn_slice prefix;          // of the tokens that go on with a word
    int64_t most_characters;  // in a word
} tn_word_piece;

// Fills the vocabulary too. NULL after a failure.
tn_word_piece *tn_word_piece_read(tn_arena *arena, tn_bpe *vocabulary, const json_t *model);
// A tokenizer.json with nothing but the model, from a file with a token on each line. The caller owns it.
json_t *tn_word_piece_describe(tn_arena *arena, const char *path);
// A word that is too long, or has a part that no token fits, is one unknown token.
tn_status tn_word_piece_encode(const tn_word_piece *model, tn_slice word, tn_bpe_work *work, tn_error *error);
