// generation_config.json, which says how a model's tokens are chosen and where an answer ends.
#pragma once

#include "host/formats/model_folder.h"

// The keys that are honoured, with transformers' defaults. Each has no effect at 0, or at 1 if it is a factor or top_p.
typedef struct tn_generation_config {
    int64_t max_new_tokens, min_new_tokens;
    int64_t max_length, min_length; // with the prompt; each counts only where its fellow above is 0
    int64_t do_sample, top_k;
    double temperature, top_p, min_p, repetition_penalty;
    int64_t no_repeat_ngram_size;
    tn_list suppress_tokens, begin_suppress_tokens, eos_token_id; // numbers
} tn_generation_config;

// From the folder's file or, as transformers does if there is none, from the model's `config`. It warns of any other
// key that would change the text. The folder may be NULL.
tn_generation_config *tn_generation_config_read(tn_arena *arena, const char *folder, json_t *config);

// For an export: makes the one among `files` stop at `ids` too, except negative ones. A file that does so already keeps
// its bytes. If there is none, a new one starts from the model's `config`.
tn_status tn_generation_config_add_stops(tn_arena *arena, tn_side_file **files, json_t *config, const int32_t *ids,
                                         int64_t count);
