// What a run may change in a folder's tokenizer, to make a chat model of a base model: its chat template, the token
// that ends a text, and more tokens. No id that the folder has changes its meaning. The changes show in
// tn_tokenizer_config, and a folder with the files from tn_tokenizer_amend_files opens as the changed tokenizer.
#pragma once

#include "host/formats/model_folder.h"
#include "host/tokenizer/tokenizer.h"

static inline bool tn_changes_tokenizer(const tn_tokenizer_changes *changes) {
    return changes->chat_template || changes->eos_token || changes->added_tokens.count;
}

// Tokens that the folder lacks get the next ids: added_tokens, a built-in template's markers, and the eos_token.
tn_tokenizer *tn_tokenizer_open_changed(const char *folder, const tn_tokenizer_changes *changes, tn_error *error);
// How many ids the changes have added.
int64_t tn_tokenizer_new_ids(const tn_tokenizer *tokenizer);
// Writes the changes, if there are any, into the files that were read from its folder.
tn_status tn_tokenizer_amend_files(tn_arena *arena, const tn_tokenizer *tokenizer, tn_side_file **files);
