// Text to ids and back: a folder's tokenizer.json, or one id per byte or per character of the data.
//
// A tokenizer keeps no error or arena of its caller's. Once it has finished learning, any threads may use it at once.
#pragma once

#include "host/tokenizer/text.h"

typedef struct tn_tokenizer tn_tokenizer;

// See changes.h. All zero changes nothing.
typedef struct tn_tokenizer_changes {
    const char *chat_template; // a built-in name, or the absolute path of a Jinja file
    const char *eos_token;
    tn_list added_tokens;
} tn_tokenizer_changes;

// The caller frees `items`, which is NULL after a failure.
typedef struct tn_ids {
    int32_t *items;
    int64_t count;
} tn_ids;

// tokenizer.json, or the vocab.txt of BERT's older folders. The folder may be NULL.
bool tn_folder_has_tokenizer(const char *folder);
tn_tokenizer *tn_tokenizer_open(const char *folder, tn_error *error);
void tn_tokenizer_free(tn_tokenizer *tokenizer); // accepts NULL

// One more than the largest id.
int64_t tn_tokenizer_size(const tn_tokenizer *tokenizer);
// NULL for a built-in one that came from no folder.
const char *tn_tokenizer_folder(const tn_tokenizer *tokenizer);
// tokenizer_config.json, with any .jinja files as its "chat_template"; and the special tokens as strings by their
// names, such as "eos_token". NULL if there is no folder.
const json_t *tn_tokenizer_config(const tn_tokenizer *tokenizer);
const json_t *tn_tokenizer_named_tokens(const tn_tokenizer *tokenizer);
// The id of an added token or a token of the vocabulary, or -1.
int32_t tn_tokenizer_id(const tn_tokenizer *tokenizer, tn_slice content);
// Whether it is an added token that is marked as special.
bool tn_tokenizer_is_special(const tn_tokenizer *tokenizer, int32_t id);
// The bytes that `id` stands for, which may be part of a character. None for an unknown id.
tn_slice tn_tokenizer_bytes(const tn_tokenizer *tokenizer, int32_t id);
// The id that ends a document, or -1.
int32_t tn_tokenizer_end(const tn_tokenizer *tokenizer);
// The ids at which generation stops: all ends that the folder names. They stay the tokenizer's.
tn_ids tn_tokenizer_stops(const tn_tokenizer *tokenizer);

// `flags` are those of tn_data_services.encode.
tn_status tn_tokenizer_encode(tn_tokenizer *tokenizer, const tn_text *text, uint32_t flags, tn_ids *ids,
                              tn_error *error);
// The ids that TN_ADD_SPECIAL_TOKENS puts around a text. They stay the tokenizer's.
tn_ids tn_tokenizer_before(const tn_tokenizer *tokenizer);
tn_ids tn_tokenizer_after(const tn_tokenizer *tokenizer);
// Two texts as one input, with what goes around them.
typedef struct tn_text_pair {
    tn_ids ids;
    int64_t typed; // how many at the end have the token type 1
    bool truncated;
} tn_text_pair;
// To fit into `most` ids, the longer text loses its end first, as with transformers' truncation="longest_first".
tn_status tn_tokenizer_join(const tn_tokenizer *tokenizer, tn_ids first, tn_ids second, int64_t most,
                            tn_text_pair *pair, tn_error *error);
// Of all that decides the ids of a text, whether a file or the run set it.
tn_status tn_tokenizer_checksum(const tn_tokenizer *tokenizer, uint64_t *sum, tn_error *error);

// ---- Ids to text, one at a time ----

typedef struct tn_decoder tn_decoder;

// Unless the ids continue a text, the space that encoding puts before one is dropped.
tn_decoder *tn_decoder_new(const tn_tokenizer *tokenizer, bool continues, tn_error *error);
void tn_decoder_free(tn_decoder *decoder); // accepts NULL
// Each gives the characters that are now whole, as valid UTF-8 with a terminator, until the next call; or NULL after a
// failure. Bytes that form no character become U+FFFD, and an id that the tokenizer lacks adds nothing.
const char *tn_decoder_add(tn_decoder *decoder, int32_t id, int64_t *bytes, tn_error *error);
const char *tn_decoder_finish(tn_decoder *decoder, int64_t *bytes, tn_error *error);

// ---- The built-in ones ----

// Of characters or of bytes: the folder's, if that is of this kind, and else a new one, which for characters is
// learning. `folder` may be NULL. *replaces says whether it has a tokenizer of another kind.
tn_tokenizer *tn_tokenizer_built_in(bool characters, const char *folder, bool *replaces, tn_error *error);
bool tn_tokenizer_is_learning(const tn_tokenizer *tokenizer);
tn_status tn_tokenizer_learn(tn_tokenizer *tokenizer, const tn_text *text, tn_error *error);
// Numbers the characters in code-point order.
tn_status tn_tokenizer_finish_learning(tn_tokenizer *tokenizer, tn_error *error);
// Whether it came from no folder, so that only tn_tokenizer_write can store it.
bool tn_tokenizer_is_new(const tn_tokenizer *tokenizer);
tn_status tn_tokenizer_write(tn_arena *arena, const char *folder, const tn_tokenizer *tokenizer);
