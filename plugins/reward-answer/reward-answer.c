// A reward of 1 for a completion that gives its record's answer, and of 0 for any other. A record without an answer
// gets no reward.
#include <tenter/reward.h>

#include "../reward-match/pattern.h"

typedef struct answer {
    const char *column, *pattern, *column_pattern;

    pattern in_completion, in_column;
} answer;

static tn_status create(tn_instance *self) {
    answer *state = self->state;
    pattern_compile(self, &state->in_completion, "pattern", state->pattern);
    return pattern_compile(self, &state->in_column, "column_pattern", state->column_pattern);
}

static void destroy(tn_instance *self) {
    answer *state = self->state;
    pattern_free(&state->in_completion);
    pattern_free(&state->in_column);
}

// Without the white space around it and, if it is a number with a decimal point, the zeros that end it.
static span plain(span text) {
    while (text.start < text.end && strchr(" \t\r\n", *text.start)) text.start++;
    while (text.start < text.end && strchr(" \t\r\n", text.end[-1])) text.end--;
    if (text.start == text.end) return text;
    const char *point = text.start + strspn(text.start, "-0123456789");
    if (point == text.start || point + 1 >= text.end || *point != '.' ||
        point + 1 + strspn(point + 1, "0123456789") < text.end)
        return text;
    while (text.end[-1] == '0') text.end--;
    text.end -= text.end[-1] == '.';
    return text;
}

static tn_status reward(tn_instance *self, const tn_rollouts *rollouts, double *rewards) {
    const answer *state = self->state;
    for (int64_t i = 0; i < rollouts->count; i++) {
        const char *column = tn_get_rewards(self)->column(self, rollouts->records[i], state->column);
        const span wanted = plain(column ? pattern_find(self, &state->in_column, column) : (span){0});
        if (wanted.start == wanted.end) continue;
        const span given = plain(pattern_find(self, &state->in_completion, rollouts->completions[i]->text));
        rewards[i] = given.start && given.end - given.start == wanted.end - wanted.start &&
                     memcmp(given.start, wanted.start, (size_t)(wanted.end - wanted.start)) == 0;
    }
    return TN_OK;
}

static const tn_option options[] = {
    TN_TEXT(answer, column, "answer", NULL, "the record's column that has the answer"),
    TN_TEXT(answer, pattern, "", NULL,
            "its last match, or that one's first group, is a completion's answer; by default all is"),
    TN_TEXT(answer, column_pattern, "", NULL, "likewise for the column"),
};
static const tn_reward_table table = {.table = TN_REWARD_TABLE, .reward = reward};
static const tn_table *const tables[] = {&table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "reward-answer",
    .version = "1.0",
    .summary = "rewards a completion that gives its record's answer",
    .state_size = sizeof(answer),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = destroy,
};
