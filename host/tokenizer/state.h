// Everything that a tokenizer is. The files of this folder share it; nothing outside sees more than tokenizer.h.
// open.c fills it, with the readers declared below, none of which calls back. After that only the workspaces change.
#pragma once

#include <pthread.h>

#include "host/tokenizer/added.h"
#include "host/tokenizer/bpe.h"
#include "host/tokenizer/steps.h"
#include "host/tokenizer/tokenizer.h"
#include "host/tokenizer/unigram.h"
#include "host/tokenizer/word_piece.h"

// The last is any that a folder describes, whether or not its model has merges.
typedef enum tn_tokenizer_kind { TN_BY_BYTE, TN_BY_CHARACTER, TN_BY_MERGES } tn_tokenizer_kind;

// What the post-processor puts around two texts.
typedef struct tn_pair_wrapping {
    tn_pile ids[3];    // before, between and after them
    int64_t typed;     // whether the second text, and all after it, has the token type 1
    int64_t early;     // how many of the ids between them have that type too
    int64_t is_exotic; // it has another order or other types, which are not implemented
} tn_pair_wrapping;

struct tn_tokenizer {
    tn_arena arena; // its error is set only while a call allocates
    tn_tokenizer_kind kind;
    const char *folder; // NULL for a new one
    int64_t size;

    int32_t *id_plus_one; // of TN_BY_CHARACTER: by code point, 0 for one that it lacks
    bool learning;

    // Of TN_BY_MERGES, in the order of use.
    tn_added_set raw_tokens;
    tn_text_steps normalizer;
    tn_added_set normalized_tokens;
    tn_text_steps pre_tokenizer;
    tn_bpe bpe;                // has no merges if one of the next two splits the words
    tn_word_piece *word_piece; // or NULL
    tn_unigram *unigram;       // or NULL
    tn_pile before, after;     // the ids that the post-processor puts around a text
    tn_pair_wrapping pair;

    tn_slice *decoded; // by id
    bool drops_first_space;

    tn_pile stops; // ids; the first ends a document
    json_t *config, *named;
    json_t *changed_tokens; // tokenizer.json's added_tokens if the run changes anything, or NULL
    int64_t new_ids;

    // A thread borrows one of these for each text, so there are as many as have ever encoded at once.
    struct tn_workspace *idle;
    pthread_mutex_t lending;
};

// encode.c
void tn_workspaces_free(struct tn_workspace *first);

// builtin.c. `become` leaves one of characters learning.
tn_status tn_builtin_become(tn_tokenizer *tokenizer, tn_tokenizer_kind kind);
// `adopt` makes the tokenizer a built-in one if the JSON describes one, and else leaves it TN_BY_MERGES.
tn_status tn_builtin_adopt(tn_tokenizer *tokenizer, const json_t *json);
tn_status tn_builtin_encode(const tn_tokenizer *tokenizer, const tn_text *text, tn_pile *ids, tn_error *error);

// decode_read.c: fills `decoded`, once the vocabulary and the added tokens are there.
tn_status tn_decoded_read(tn_tokenizer *tokenizer, const json_t *component);

// config.c. `read_optional` gives an empty object for a file that the folder lacks. `apply` changes tokenizer.json's
// tree as `config` and the run ask, and fills `named`.
json_t *tn_config_read_optional(const tn_tokenizer *tokenizer, tn_arena *files, const char *name);
tn_status tn_config_apply(tn_tokenizer *tokenizer, tn_arena *files, json_t *json, const tn_tokenizer_changes *changes);

// changes.c: fills `changed_tokens`, and lists them in `config`, once the tokens have their ids.
tn_status tn_changes_record(tn_tokenizer *tokenizer, const json_t *json, tn_error *error);

// wrapping.c: fills `before`, `after` and `pair`.
tn_status tn_wrapping_read(tn_tokenizer *tokenizer, const json_t *component);

// special.c: fills `stops`.
tn_status tn_special_read(tn_tokenizer *tokenizer, tn_arena *files);
