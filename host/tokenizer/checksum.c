// A sum over the tokenizer as it is in memory, by which a cache knows the tokenizer that filled it.
#include "host/formats/checksum.h"

#include <stdlib.h>

#include "host/base/keys.h"
#include "host/formats/json.h"
#include "host/tokenizer/state.h"

enum { CODE_POINTS = 0x110000 };

#define ADD_NUMBERS(sum, ...) \
    tn_checksum_add(sum, (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}))

static uint64_t add_text(uint64_t sum, tn_slice text) { return tn_checksum_add(sum, text.at, text.bytes); }

static uint64_t add_ids(uint64_t sum, const tn_pile *ids) {
    return tn_checksum_add(sum, ids->items, ids->count * (int64_t)sizeof(int32_t));
}

static uint64_t add_tokens(uint64_t sum, const tn_added_set *set) {
    for (int64_t i = 0; i < set->count; i++) {
        const tn_added_token *token = &set->tokens[i];
        sum = ADD_NUMBERS(add_text(sum, token->sought), token->id, token->single_word, token->lstrip, token->rstrip,
                          token->split, token->special);
    }
    return tn_key(sum, (uint64_t)set->count);
}

static uint64_t add_steps(uint64_t sum, const tn_text_steps *steps) {
    for (const tn_text_step *step = steps->items; step < steps->items + steps->count; step++)
        sum = ADD_NUMBERS(add_text(tn_pattern_checksum(step->pattern, sum), step->text), step->action, step->compose,
                          step->compatible, step->unless_there, step->only_first, step->invert, step->delimiter,
                          step->change);
    return tn_key(sum, (uint64_t)steps->count);
}

// The tokens' sums are added, so that their order in the table does not count.
static uint64_t add_vocabulary(uint64_t sum, const tn_bpe *bpe) {
    for (uint64_t slot = 0; slot <= bpe->token_mask; slot++)
        if (bpe->tokens[slot].text.at) sum += add_text((uint64_t)bpe->tokens[slot].id, bpe->tokens[slot].text);
    if (bpe->merges) sum = tn_checksum_add(sum, bpe->merges, (int64_t)((bpe->merge_mask + 1) * sizeof *bpe->merges));
    sum = tn_checksum_add(sum, bpe->fallback, sizeof bpe->fallback);
    return ADD_NUMBERS(sum, bpe->unknown, bpe->fuse_unknown, bpe->ignore_merges);
}

static tn_status add_json(uint64_t *sum, const json_t *object, tn_error *error) {
    char *text = tn_json_dump(object, JSON_COMPACT);
    if (object && !text) return tn_fail(error, "out of memory");
    *sum = add_text(*sum, tn_slice_of(text ? text : ""));
    free(text);
    return TN_OK;
}

tn_status tn_tokenizer_checksum(const tn_tokenizer *tokenizer, uint64_t *sum, tn_error *error) {
    *sum = ADD_NUMBERS(0, tokenizer->kind, tokenizer->size);
    if (tokenizer->id_plus_one) *sum = tn_checksum_add(*sum, tokenizer->id_plus_one, CODE_POINTS * sizeof(int32_t));
    if (tokenizer->bpe.tokens) *sum = add_vocabulary(*sum, &tokenizer->bpe);
    const tn_word_piece *pieces = tokenizer->word_piece;
    if (pieces) *sum = ADD_NUMBERS(add_text(*sum, pieces->prefix), pieces->most_characters);
    if (tokenizer->unigram)
        *sum = tn_checksum_add(*sum, tokenizer->unigram->scores, tokenizer->bpe.size * (int64_t)sizeof(double));
    for (int32_t id = 0; id < tokenizer->size; id++) *sum = add_text(*sum, tn_tokenizer_bytes(tokenizer, id));
    *sum = add_tokens(add_tokens(*sum, &tokenizer->raw_tokens), &tokenizer->normalized_tokens);
    *sum = add_steps(add_steps(*sum, &tokenizer->normalizer), &tokenizer->pre_tokenizer);
    *sum = add_ids(add_ids(add_ids(*sum, &tokenizer->before), &tokenizer->after), &tokenizer->stops);
    const tn_pair_wrapping *pair = &tokenizer->pair;
    *sum = ADD_NUMBERS(add_ids(add_ids(add_ids(*sum, &pair->ids[0]), &pair->ids[1]), &pair->ids[2]), pair->typed,
                       pair->early, pair->is_exotic);
    TN_TRY(add_json(sum, tokenizer->named, error));
    return add_json(sum, tokenizer->config, error);
}
