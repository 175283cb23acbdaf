// From completions to their rewards and advantages, and what is logged of those.
#include <stdio.h>

#include "grpo.h"

// NaN is no value.
static void add(moments *it, double value) {
    if (!isnan(value)) *it = (moments){it->count + 1, it->sum + value, it->squares + value * value};
}

// With n - 1, as in PyTorch.
static double deviation(moments it) {
    return it.count > 1 ? sqrt(fmax(it.squares - it.sum * it.sum / it.count, 0) / (it.count - 1)) : 0;
}

tn_status grpo_find_rewards(tn_instance *self) {
    grpo *state = self->state;
    while (tn_get_rewards(self)->id(self, state->rewards)) state->rewards++;
    if (!state->rewards)
        return self->host->fail(self, TN_BAD_INPUT,
                                "it needs a reward among the hooks, such as reward-match or reward-answer");
    if (state->reward_weights.count && state->reward_weights.count != state->rewards)
        return self->host->fail(self, TN_BAD_INPUT, "reward_weights has %lld weights, for %lld rewards",
                                (long long)state->reward_weights.count, (long long)state->rewards);
    state->scores = self->host->allocate(self, state->rewards + 1, sizeof *state->scores);
    return TN_OK;
}

// NaN for a completion to which every reward gave none.
static double *sum_rewards(tn_instance *self, const tn_rollouts *rollouts) {
    grpo *state = self->state;
    double *sums = self->host->scratch(self, 2 * rollouts->count, sizeof *sums);
    if (!sums) return NULL;
    double *own = sums + rollouts->count;
    for (int64_t i = 0; i < rollouts->count; i++) sums[i] = NAN;
    for (int64_t reward = 0; reward < state->rewards; reward++) {
        const double weight = state->reward_weights.count ? state->reward_weights.numbers[reward] : 1;
        if (tn_get_rewards(self)->score(self, reward, rollouts, own) != TN_OK) return NULL;
        for (int64_t i = 0; i < rollouts->count; i++) {
            add(&state->scores[reward], own[i]);
            if (!isnan(own[i])) sums[i] = (isnan(sums[i]) ? 0 : sums[i]) + weight * own[i];
        }
    }
    return sums;
}

// A prompt's end says most about it.
static void keep_to_show(char *line, size_t room, const char *prompt, const char *completion, double reward) {
    const char *end = prompt + (strlen(prompt) > room / 4 ? strlen(prompt) - room / 4 : 0);
    while ((*end & 0xc0) == 0x80) end++;
    snprintf(line, room, "reward %g: %s%s -> %s", reward, end > prompt ? "..." : "", end, completion);
    for (; (line = strchr(line, '\n')); line++) *line = ' ';
}

static void note(tn_instance *self, const tn_rollouts *rollouts, int64_t i, double reward) {
    grpo *state = self->state;
    const tn_completion *completion = rollouts->completions[i];
    add(&state->scores[state->rewards], reward);
    state->extremes[0] = fmax(state->extremes[0], (double)completion->count);
    state->extremes[1] = fmax(state->extremes[1], (double)-completion->count);
    self->host->add_metric(self, "completions/mean_length", TN_MEAN, (double)completion->count, 1);
    self->host->add_metric(self, "completions/clipped_ratio", TN_MEAN, !completion->stopped, 1);
    if (i < state->num_completions_to_print)
        keep_to_show(state->shown[i], sizeof *state->shown, rollouts->prompts[i], completion->text, reward);
    if (!isnan(reward) || state->warned_of_no_reward) return;
    state->warned_of_no_reward = 1;
    self->host->log(self, TN_WARNING,
                    "some completions get no reward at all, and teach nothing; the first is for %.200s",
                    rollouts->records[i]);
}

// Measured from one of the rewards, equal ones are exactly 0, whatever their sum would round to.
static void compare(tn_instance *self, double *rewards, int64_t count) {
    moments group = {0};
    double first = NAN;
    for (int64_t i = 0; i < count; i++) {
        if (isnan(first)) first = rewards[i];
        add(&group, rewards[i] -= first);
    }
    const double unit = strcmp(((grpo *)self->state)->scale_rewards, "group") == 0 ? deviation(group) + 1e-4 : 1;
    for (int64_t i = 0; i < count; i++)
        rewards[i] = isnan(rewards[i]) ? 0 : (rewards[i] - group.sum / group.count) / unit;
    self->host->add_metric(self, "frac_reward_zero_std", TN_MEAN, group.squares == 0, 1);
}

double *grpo_advantages(tn_instance *self, const tn_rollouts *rollouts, int64_t group) {
    double *values = sum_rewards(self, rollouts);
    for (int64_t i = 0; values && i < rollouts->count; i++) note(self, rollouts, i, values[i]);
    for (int64_t i = 0; values && i < rollouts->count; i += group) compare(self, values + i, group);
    return values;
}

void grpo_clear_figures(grpo *state) {
    memset(state->scores, 0, (size_t)(state->rewards + 1) * sizeof *state->scores);
    memset(state->shown, 0, sizeof state->shown);
    state->extremes[0] = state->extremes[1] = -INFINITY;
}

tn_status grpo_log_figures(tn_instance *self) {
    grpo *state = self->state;
    const tn_host *host = self->host;
    host->reduce(self, TN_DATA_GROUP, TN_SUM, &state->scores->count, 3 * (state->rewards + 1));
    host->reduce(self, TN_DATA_GROUP, TN_MAX, state->extremes, 2);
    if (self->run->training && self->run->step == 1 && state->scores[state->rewards].count == 0)
        host->log(self, TN_WARNING,
                  "no reward applies to any record of the first batch; check the columns that they read");
    for (int64_t reward = state->rewards; reward >= 0; reward--) {
        const char *id = tn_get_rewards(self)->id(self, reward);
        const moments it = state->scores[reward];
        char mean[200] = "reward", spread[200] = "reward_std";
        if (id)
            snprintf(mean, sizeof mean, "rewards/%s/mean", id), snprintf(spread, sizeof spread, "rewards/%s/std", id);
        host->add_metric(self, mean, TN_MEAN, it.sum, it.count);
        host->add_metric(self, spread, TN_MEAN, deviation(it), it.count > 1);
    }
    host->add_metric(self, "completions/min_length", TN_MEAN, -state->extremes[1], 1);
    return host->add_metric(self, "completions/max_length", TN_MEAN, state->extremes[0], 1);
}

tn_status grpo_show_completions(tn_instance *self, const tn_figures *line) {
    const grpo *state = self->state;
    for (int i = 0; i < MOST_SHOWN && *state->shown[i]; i++)
        self->host->log(self, TN_INFO, "%s step %g, %s", line->split, tn_figure(line, "step"), state->shown[i]);
    return TN_OK;
}
