// Everything that a tokenizer is. The files of this folder share it; nothing outside sees more than tokenizer.h.
#pragma once

#include <pthread.h>

#include "host/tokenizer/added.h"
#include "host/tokenizer/bpe.h"
#include "host/tokenizer/steps.h"
#include "host/tokenizer/tokenizer.h"

enum { TN_TEMPLATE_MIB = 1 }; // the longest real ones have 20 KB

typedef enum tn_tokenizer_kind { TN_BY_BYTE, TN_BY_CHARACTER, TN_BY_MERGES } tn_tokenizer_kind;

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
    tn_bpe bpe;
    tn_pile before, after; // the ids that the post-processor puts around a text

    tn_slice *decoded; // by id
    bool drops_first_space;

    tn_pile stops;               // ids; the first ends a document
    json_t *config;              // tokenizer_config.json, with its special tokens and chat template as plain strings
    struct tn_chat_format *chat; // NULL until the first chat
    _Atomic int32_t turn_end_plus_one; // likewise 0

    pthread_mutex_t encoding;  // guards the cache of words, and the patterns' working memory
    pthread_mutex_t preparing; // guards `chat` and the arena; taken first
};

// open.c. Between these two the arena reports to `error`. `complete` frees the tokenizer unless `status` is TN_OK.
tn_tokenizer *tn_tokenizer_begin(tn_error *error);
tn_tokenizer *tn_tokenizer_complete(tn_tokenizer *tokenizer, tn_status status);

// nul_keys.c: as tn_json_read, but the keys of model.vocab, and any string, may hold U+0000.
json_t *tn_tokenizer_json_read(tn_arena *files, const char *path);

// builtin.c. `adopt` makes the tokenizer a built-in one if the JSON describes one, and else leaves it TN_BY_MERGES.
tn_status tn_builtin_adopt(tn_tokenizer *tokenizer, const json_t *json);
tn_status tn_builtin_encode(const tn_tokenizer *tokenizer, const tn_text *text, tn_pile *ids, tn_error *error);

// decode_read.c: fills `decoded`, once the vocabulary and the added tokens are there.
tn_status tn_decoded_read(tn_tokenizer *tokenizer, const json_t *component);
// The bytes that `id` stands for, which may be part of a character. None for an unknown id.
static inline tn_slice tn_decoded(const tn_tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->size && tokenizer->decoded[id].at ? tokenizer->decoded[id] : tn_slice_of("");
}

// special.c: fills `config` and `stops` from the other files of the folder.
tn_status tn_special_read(tn_tokenizer *tokenizer, tn_arena *files);
// The id of an added token or a token of the vocabulary, or -1.
int32_t tn_special_id(const tn_tokenizer *tokenizer, tn_slice content);
