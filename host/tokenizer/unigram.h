// SentencePiece's unigram model, as XLM-RoBERTa has it: a word is split into the tokens whose scores add up to most.
#pragma once

#include "host/tokenizer/bpe.h"

typedef struct tn_unigram {
    const tn_bpe *vocabulary; // which has an unknown token
    double *scores;           // by id
    double unknown_score;
    int64_t longest; // token, in bytes
} tn_unigram;

// Fills the vocabulary too. NULL after a failure.
tn_unigram *tn_unigram_read(tn_arena *arena, tn_bpe *vocabulary, const json_t *model);
// A run of characters that the vocabulary lacks is one unknown token.
tn_status tn_unigram_encode(const tn_unigram *model, tn_slice word, tn_bpe_work *work, tn_error *error);
