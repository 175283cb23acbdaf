// What `host generate` prints: the completion of one prompt as it comes, or a JSON line for each record of a file.
// A completion's draws are keyed by the seed and by its prompt's place in the file.
#pragma once

#include "host/generation/generate.h"

typedef struct tn_questions {
    const char *prompt, *path; // one of the two
    bool chat;                 // a prompt that is text is a user's turn
    tn_sampling sampling;
} tn_questions;

// A file's records are all checked before the first is answered.
tn_status tn_print_answers(tn_model *model, tn_tokenizer *tokenizer, tn_chat_template *template,
                           const tn_questions *questions, FILE *stream);
