// Text from a language model, a token at a time.
#pragma once

#include <stdbool.h>
#include <tenter/trainer.h>

typedef struct tn_generation {
    const char *prompt;
    bool chat;
    int64_t max_tokens;
    double temperature; // 0 takes the likeliest token
    double top_p;       // draws from the fewest tokens that together have this probability
} tn_generation;

// In place of tn_trainer_train, for settings that name a model folder. Prints what follows the prompt to stdout.
tn_status tn_trainer_generate(tn_trainer *trainer, const tn_generation *how);
