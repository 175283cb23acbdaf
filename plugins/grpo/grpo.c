// Group relative policy optimization (Shao et al., 2024), as in TRL. The model completes each prompt several times, and
// learns toward the completions that are rewarded above their group's mean.
//
// `process` replaces a batch's prompts by those completions. From there on it is an ordinary step, with this loss.
#include <stdlib.h>
#include <tenter/model_config.h>
#include <tenter/schedule.h>

#include "grpo.h"

static tn_status create(tn_instance *self) {
    grpo *state = self->state;
    if (!state->disable_dropout)
        return self->host->fail(self, TN_BAD_INPUT, "disable_dropout: false is not implemented");
    if (state->beta > 0) state->reference = tn_get_models(self)->reference(self);
    return TN_OK;
}

// Generating nothing is enough to learn whether this run can.
static tn_status pre_processing(tn_instance *self) {
    const tn_model_services *models = tn_get_models(self);
    return models->generate(self, models->trained(self), NULL, 0, NULL) ? grpo_find_rewards(self) : TN_BAD_INPUT;
}

// Each prompt `group` times in a row, with random numbers that depend on its sample alone.
static tn_prompt *repeat_prompts(tn_instance *self, const tn_batch *batch, int64_t group, tn_rollouts *rollouts) {
    const tn_host *host = self->host;
    tn_tensor *tokens = host->require(self, batch, "input_ids"), *json = host->require(self, batch, "record");
    const int32_t *ids = host->read(self, tokens, TN_I32),
                  *chats = host->read(self, host->require(self, batch, "is_chat"), TN_I32);
    const int64_t *lengths = host->lengths(self, batch);
    const char *bytes = host->read(self, json, TN_U8);
    const char **records = host->scratch(self, rollouts->count, sizeof *records),
               **texts = host->scratch(self, rollouts->count, sizeof *texts);
    tn_prompt *prompts = host->scratch(self, rollouts->count, sizeof *prompts);
    if (!ids || !chats || !lengths || !bytes || !records || !texts || !prompts) return NULL;
    for (int64_t i = 0; i < rollouts->count; i++) {
        const int64_t row = i / group;
        prompts[i] = (tn_prompt){sizeof *prompts, ids + row * tokens->shape[1], lengths[row], .chat = chats[row],
                                 .random = {host->random(self, batch, row).key, (uint64_t)(i % group) << 32}};
        records[i] = bytes + row * json->shape[1];
        texts[i] = i % group ? texts[i - 1] : tn_get_data(self)->decode(self, prompts[i].ids, lengths[row], 0, NULL);
    }
    rollouts->records = records;
    rollouts->prompts = texts;
    return prompts;
}

static void *add_field(tn_instance *self, tn_batch *batch, const char *name, tn_dtype dtype, int32_t rank,
                       const int64_t *shape) {
    tn_tensor *field = self->host->new_tensor(self, dtype, rank, shape);
    return self->host->set_field(self, batch, name, field) == TN_OK ? self->host->edit(self, field, dtype) : NULL;
}

static int64_t trained_tokens(const grpo *state, const tn_completion *completion) {
    return state->mask_truncated_completions && !completion->stopped ? 0 : completion->count;
}

// A completion's part of what the batch's loss is divided by.
static double weight_of(const grpo *state, const tn_completion *completion) {
    if (strcmp(state->loss_type, "grpo") == 0) return 1;
    return (double)(strcmp(state->loss_type, "dapo") == 0 ? trained_tokens(state, completion)
                                                          : state->max_completion_length);
}

// Generation goes on beyond the model's context by forgetting the start, which the passes here do not do.
static void check_context(tn_instance *self, int64_t length) {
    grpo *state = self->state;
    const char *place, *config = tn_get_model_config(self)->read(self, "config.json", &place);
    const char *most = tn_get_rewards(self)->column(self, config, "n_positions");
    if (!most) most = tn_get_rewards(self)->column(self, config, "max_position_embeddings");
    if (!most || length <= strtoll(most, NULL, 10) || state->warned_of_context) return;
    state->warned_of_context = 1;
    self->host->log(self, TN_WARNING,
                    "a prompt and its completion outgrow the model's context of %s tokens; lower max_completion_length",
                    most);
}

// A completion with no advantage adds only its weight to the loss, so the first row takes that over, and it is left
// out. If all are, there is one row without labels.
static tn_status fill_batch(tn_instance *self, tn_batch *batch, const tn_prompt *prompts, const tn_rollouts *rollouts,
                            const double *advantages) {
    const grpo *state = self->state;
    const int keeps_all = state->reference || !self->run->training;
    int64_t shape[] = {0, 1};
    for (int64_t i = 0; i < rollouts->count; i++) {
        const int64_t length = prompts[i].count + rollouts->completions[i]->count - 1;
        if (keeps_all || advantages[i] != 0) shape[0]++, shape[1] = length > shape[1] ? length : shape[1];
    }
    shape[0] += !shape[0];
    check_context(self, shape[1]);
    for (const char *name; (name = self->host->field_name(self, batch, 0));)
        if (self->host->set_field(self, batch, name, NULL) != TN_OK) return TN_FAILED;
    int32_t *ids = add_field(self, batch, "input_ids", TN_I32, 2, shape),
            *labels = add_field(self, batch, "labels", TN_I32, 2, shape);
    float *kept = add_field(self, batch, "advantages", TN_F32, 1, shape);
    double *weights = add_field(self, batch, "loss_weights", TN_F64, 1, shape);
    if (!ids || !labels || !kept || !weights) return TN_FAILED;
    for (int64_t i = 0; i < shape[0] * shape[1]; i++) labels[i] = TN_IGNORED_LABEL;
    for (int64_t i = 0, row = 0; i < rollouts->count; i++) {
        const tn_completion *completion = rollouts->completions[i];
        const int keep = keeps_all || advantages[i] != 0;
        weights[keep ? row : 0] += weight_of(state, completion);
        if (!keep) continue;
        const int64_t start = row * shape[1], end = start + prompts[i].count;
        memcpy(ids + start, prompts[i].ids, (size_t)prompts[i].count * sizeof *ids);
        memcpy(ids + end, completion->ids, (size_t)(completion->count - 1) * sizeof *ids);
        memcpy(labels + end - 1, completion->ids, (size_t)trained_tokens(state, completion) * sizeof *ids);
        kept[row++] = (float)advantages[i];
    }
    return TN_OK;
}

static tn_status process(tn_instance *self, tn_batch *batch) {
    const grpo *state = self->state;
    const tn_model_services *models = tn_get_models(self);
    const int64_t group =
        !self->run->training && state->num_generations_eval ? state->num_generations_eval : state->num_generations;
    const tn_sampling sampling = {sizeof sampling,          state->max_completion_length,
                                  .min_new_tokens = TN_OFF, .temperature = state->temperature,
                                  .top_k = TN_OFF,          .top_p = TN_OFF,
                                  .min_p = TN_OFF,          .repetition_penalty = TN_OFF};
    tn_rollouts rollouts = {sizeof rollouts, .count = self->host->samples(self, batch) * group};
    const tn_prompt *prompts = repeat_prompts(self, batch, group, &rollouts);
    if (prompts)
        rollouts.completions = models->generate(self, models->trained(self), prompts, rollouts.count, &sampling);
    const double *advantages = rollouts.completions ? grpo_advantages(self, &rollouts, group) : NULL;
    return advantages ? fill_batch(self, batch, prompts, &rollouts, advantages) : TN_FAILED;
}

static tn_status forward_backward_step(tn_instance *self, const tn_step_parts *parts, int32_t forward_only,
                                       int32_t return_loss, int32_t return_output_label) {
    grpo_clear_figures(self->state);
    if (parts->load_batch(self) != TN_OK || grpo_log_figures(self) != TN_OK) return TN_FAILED;
    return parts->run_plan(self, forward_only, return_loss, return_output_label);
}

// A token's loss is ratio * (beta * kl - advantage). The ratio is of its probability now to that when it was drawn.
// With one update for each batch that is 1, which no epsilon would clip, and only its gradient matters.
static tn_status compute(tn_instance *self, tn_loss *loss) {
    const grpo *state = self->state;
    const tn_host *host = self->host;
    const tn_ops *ops = tn_get_ops(self);
    const tn_batch *batch = loss->labels;
    tn_tensor *labels = host->field(self, batch, "labels"), *owners = host->field(self, batch, "label_sequences");
    tn_tensor *counts = host->field(self, batch, "label_counts"), *entropy = NULL;
    const double *count = host->read(self, counts, TN_F64),
                 *weights = host->read(self, host->require(self, batch, "loss_weights"), TN_F64);
    double tokens = 0;
    for (int64_t i = 0; count && weights && i < counts->count; i++) tokens += count[i], loss->weight += weights[i];

    tn_softmax how = {sizeof how, state->temperature, .entropy = &entropy};
    tn_tensor *policy = ops->log_probabilities(self, loss->outputs, labels, &how);
    tn_tensor *losses =
        ops->scale(self, ops->take(self, host->require(self, batch, "advantages"), owners), tokens ? -1 : 0);
    if (tokens) ops->add_metric(self, "entropy", TN_MEAN, ops->sum(self, entropy), tokens);
    if (state->reference) {
        how.entropy = NULL;
        tn_tensor *logits = tn_get_models(self)->predict(self, state->reference, batch);
        tn_tensor *gap = ops->subtract(self, ops->log_probabilities(self, logits, labels, &how), policy);
        tn_tensor *kl = ops->add_number(self, ops->subtract(self, ops->exp(self, gap), gap), -1);
        ops->add_metric(self, "kl", TN_MEAN, ops->sum(self, kl), tokens);
        losses = ops->add(self, losses, ops->scale(self, kl, state->beta));
    }
    losses = ops->multiply(self, losses, ops->exp(self, ops->subtract(self, policy, ops->detach(self, policy))));
    if (tokens && strcmp(state->loss_type, "grpo") == 0)
        losses = ops->divide(self, losses, ops->take(self, counts, owners));
    loss->sum = ops->sum(self, losses);
    return TN_OK;
}

static const tn_option options[] = {
    TN_INTEGER(grpo, num_generations, "8", 2, 1e4, "completions of each prompt"),
    TN_INTEGER(grpo, num_generations_eval, "", 1, 1e4, "the same in evaluation; by default num_generations"),
    TN_INTEGER(grpo, max_completion_length, "512", 1, 1e6, "in tokens"),
    TN_NUMBER(grpo, temperature, "1", 1e-3, 100, "divides the logits, in generation and in the loss"),
    TN_TEXT(grpo, loss_type, "dapo", "dapo|grpo|dr_grpo",
            "divide by all tokens, each completion's, or the most possible"),
    TN_NUMBER(grpo, beta, "0", 0, INFINITY, "the weight of the divergence from the model that the run starts from"),
    TN_NUMBERS(grpo, reward_weights, "", -INFINITY, INFINITY, "one for each reward, in the hooks' order; by default 1"),
    TN_TEXT(grpo, scale_rewards, "group", "group|none", "whether advantages are divided by their group's deviation"),
    TN_FLAG(grpo, mask_truncated_completions, "false", "do not train on a completion that did not end"),
    TN_INTEGER(grpo, num_completions_to_print, "2", 0, MOST_SHOWN, "with each logged line"),
    TN_INTEGER(grpo, num_iterations, "1", 1, 1, "updates for each batch; only 1 is implemented"),
    TN_NUMBER(grpo, epsilon, "0.2", 0, INFINITY, "the clipping range, which one update for each batch never reaches"),
    TN_FLAG(grpo, disable_dropout, "true", "only true is implemented"),
};
static const tn_schedule_table schedule = {.table = TN_SCHEDULE_TABLE,
                                           .plan = tn_plan_in_turn,
                                           .pre_processing = pre_processing,
                                           .forward_backward_step = forward_backward_step};
static const tn_process_table processor = {.table = TN_PROCESS_TABLE, .in_evaluation = 1, .process = process};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_log = grpo_show_completions};
static const tn_table *const tables[] = {&schedule.table, &processor.table, &criterion.table, &callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "grpo",
    .version = "1.0",
    .summary = "group relative policy optimization: learns from rewards for its own completions",
    .flags = TN_TRAINS_ON_PROMPTS | TN_SCORES_SEQUENCES,
    .state_size = sizeof(grpo),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
