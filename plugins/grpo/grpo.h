// What the two halves of grpo share: grpo.c generates and trains, and advantages.c scores.
#ifndef GRPO_H
#define GRPO_H

#include <tenter/reward.h>

typedef struct moments {
    double count, sum, squares;
} moments;

enum { MOST_SHOWN = 16 };

typedef struct grpo {
    int64_t num_generations, num_generations_eval, max_completion_length, mask_truncated_completions;
    int64_t num_completions_to_print, num_iterations, disable_dropout;
    double temperature, beta, epsilon;
    const char *loss_type, *scale_rewards;
    tn_list reward_weights;

    tn_frozen_model *reference; // NULL if beta is 0
    int64_t rewards;            // how many the run has
    int warned_of_no_reward, warned_of_context;

    // Of this data replica's last batch.
    moments *scores;    // one for each reward, and then one for their sum
    double extremes[2]; // the longest completion's length, and the shortest's negated
    char shown[MOST_SHOWN][400];
} grpo;

// Once, when the run's hooks exist.
tn_status grpo_find_rewards(tn_instance *self);
// Each completion's advantage over the others of its `group`, in scratch memory.
double *grpo_advantages(tn_instance *self, const tn_rollouts *rollouts, int64_t group);

// Before a batch is loaded, and after it on all ranks together.
void grpo_clear_figures(grpo *state);
tn_status grpo_log_figures(tn_instance *self);
tn_status grpo_show_completions(tn_instance *self, const tn_figures *line);

#endif
