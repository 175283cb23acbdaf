// A language model with another vocab_size than its folder's, as after transformers' resize_token_embeddings. The run
// file, a tokenizer that has gained ids, or an adapter may call for one. Old rows keep their values, and new ones start
// at the mean of the old.
#pragma once

#include <jansson.h>

#include "host/config/node.h"
#include "host/formats/safetensors.h"

typedef struct tn_vocabulary {
    // The owner sets these if the run changes the tokenizer.
    int64_t needed;     // its size if it has gained ids, or 0
    const char *end_id; // that of a new eos_token, or NULL

    int64_t stored, rows; // the folder's vocab_size and the model's; both 0 if the folder has none
    bool may_shrink;
} tn_vocabulary;

// Adds vocab_size and eos_token_id to `options`, the changes to the folder's `config`. Either folder may be NULL.
tn_status tn_vocabulary_decide(tn_vocabulary *own, tn_arena *arena, const json_t *config, tn_node *options,
                               const char *folder, const char *adapter);
// Whether the embedding has rows that the model's folder has not trained.
static inline bool tn_vocabulary_is_new(const tn_vocabulary *own) {
    return own->stored && (own->needed || own->rows != own->stored);
}
// Whether a weight that has a row for each id can be made of a stored one with other rows.
bool tn_vocabulary_resizes(const tn_vocabulary *own, const tn_stored *stored, const tn_tensor *wanted);
// Its values for so many rows. The caller frees them.
void *tn_vocabulary_resized(const tn_stored *stored, int64_t rows, tn_dtype dtype, tn_error *error);
