// A reward of 1 for a completion in which a regular expression finds a match, and of 0 for any other.
#include <tenter/reward.h>

#include "pattern.h"

typedef struct match {
    const char *pattern;

    pattern compiled;
} match;

static tn_status create(tn_instance *self) {
    match *state = self->state;
    return pattern_compile(self, &state->compiled, "pattern", state->pattern);
}

static void destroy(tn_instance *self) { pattern_free(&((match *)self->state)->compiled); }

static tn_status reward(tn_instance *self, const tn_rollouts *rollouts, double *rewards) {
    const match *state = self->state;
    for (int64_t i = 0; i < rollouts->count; i++)
        rewards[i] = pattern_find(self, &state->compiled, rollouts->completions[i]->text).start != NULL;
    return TN_OK;
}

static const tn_option options[] = {
    TN_TEXT(match, pattern, NULL, NULL, "a regular expression, which may match anywhere unless it has ^ or $"),
};
static const tn_reward_table table = {.table = TN_REWARD_TABLE, .reward = reward};
static const tn_table *const tables[] = {&table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "reward-match",
    .version = "1.0",
    .summary = "rewards a completion that matches a regular expression",
    .state_size = sizeof(match),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = destroy,
};
