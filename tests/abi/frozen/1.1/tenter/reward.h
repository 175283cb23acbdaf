// Rewards: hooks that score the completions which a schedule such as grpo has generated. Since ABI 1.1.
//
// In a run whose schedule has TN_TRAINS_ON_PROMPTS, a record needs only a "prompt", as text or as messages. A batch
// then has these fields:
//   input_ids, attention_mask [B,T]   the prompt, up to where its completion starts
//   is_chat [B]                       1 if it was messages
//   record [B,L]                      TN_U8: the whole record as JSON, and then one zero or more
#ifndef TENTER_REWARD_H
#define TENTER_REWARD_H

#include "model.h"

// Each array has `count` items. The completions of one prompt are neighbours.
typedef struct tn_rollouts {
    uint64_t size;
    int64_t count;
    const char *const *records; // JSON objects, with the dataset's `columns` renamed
    const char *const *prompts; // as the model saw them, so a chat's is laid out by its template
    const tn_completion *const *completions;
} tn_rollouts;

// clang-format off
#define TN_REWARD_TABLE {sizeof(tn_reward_table), "reward/1"}
// clang-format on

typedef struct tn_reward_table {
    tn_table table;
    // Per batch, in evaluation too, for all of this data replica's completions. Sets rewards[i] to a finite number, or
    // leaves it NaN to give completion i none. A dry run does not call it.
    tn_status (*reward)(tn_instance *self, const tn_rollouts *rollouts, double *rewards);
} tn_reward_table;

typedef struct tn_reward_services {
    uint64_t size;
    // For a reward: a column of a record. It is a string's text, or any other value as JSON. NULL, with no failure, if
    // the column is absent or null.
    const char *(*column)(tn_instance *self, const char *record, const char *name);
    // For a schedule, from pre_processing on: the id of the run's reward number `index`, or NULL past the last.
    const char *(*id)(tn_instance *self, int64_t index);
    // Calls that reward. In a dry run, neighbours get different made-up rewards.
    tn_status (*score)(tn_instance *self, int64_t index, const tn_rollouts *rollouts, double *rewards);
} tn_reward_services;

static inline const tn_reward_services *tn_get_rewards(tn_instance *self) {
    return (const tn_reward_services *)self->host->service(self, "rewards/1");
}

#endif
