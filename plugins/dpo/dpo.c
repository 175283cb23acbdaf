// Direct preference optimization (Rafailov et al., 2023), as in TRL. Let c and r be how much the log-probabilities of a
// pair's chosen and rejected completions have risen over the reference model's. The loss wants c - r to be large.
#include <tenter/model.h>

typedef struct dpo {
    double beta;
    const char *loss_type, *ref_model;

    tn_frozen_model *reference;
} dpo;

enum { CHOSEN, REJECTED };

static tn_status create(tn_instance *self) {
    dpo *state = self->state;
    const tn_model_services *models = tn_get_models(self);
    if (!self->run->training && !state->ref_model)
        self->host->log(self, TN_WARNING,
                        "the model is its own reference, so every reward is 0; give ref_model the "
                        "model that it was trained from");
    state->reference = state->ref_model ? models->open(self, state->ref_model) : models->reference(self);
    return TN_OK;
}

// From a value for each label to their sums for each side of each pair, [B,2].
static tn_tensor *by_side(tn_instance *self, const tn_batch *batch, tn_tensor *values) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *owners = self->host->field(self, batch, "label_sequences");
    const tn_tensor *counts = self->host->field(self, batch, "label_counts");
    values = ops->reshape(self, values, 2, (int64_t[]){owners->count, 1});
    return ops->reshape(self, ops->scatter_add(self, values, owners, counts->count), 2, counts->shape + 1);
}

static tn_tensor *side(tn_instance *self, tn_tensor *pairs, int which) {
    return tn_get_ops(self)->slice(self, pairs, 1, which, 1);
}

static tn_tensor *margin(tn_instance *self, tn_tensor *pairs) {
    return tn_get_ops(self)->subtract(self, side(self, pairs, CHOSEN), side(self, pairs, REJECTED));
}

// `rewards` are beta c and beta r, and `lengths` the completions'.
static tn_tensor *pair_losses(tn_instance *self, tn_tensor *rewards, tn_tensor *lengths) {
    const dpo *state = self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (strcmp(state->loss_type, "ipo") == 0) {
        tn_tensor *gap = margin(self, ops->divide(self, rewards, ops->clamp(self, lengths, 1, INFINITY)));
        gap = ops->scale(self, ops->add_number(self, gap, -0.5), 1 / state->beta);
        return ops->multiply(self, gap, gap);
    }
    tn_tensor *shortfall = ops->scale(self, margin(self, rewards), -1);
    return strcmp(state->loss_type, "hinge") == 0 ? ops->activation(self, ops->add_number(self, shortfall, 1), TN_RELU)
                                                  : ops->softplus(self, shortfall);
}

static void log_mean(tn_instance *self, const char *name, tn_tensor *values, double count) {
    tn_get_ops(self)->add_metric(self, name, TN_MEAN, tn_get_ops(self)->sum(self, values), count);
}

// Of the chosen completions' tokens, which are those of every other sequence.
static tn_status log_accuracy(tn_instance *self, const tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *labels = self->host->field(self, loss->labels, "labels");
    tn_tensor *weights = self->host->new_tensor(self, TN_F32, labels->rank, labels->shape);
    const int64_t *owners = self->host->read(self, self->host->field(self, loss->labels, "label_sequences"), TN_I64);
    float *chosen = self->host->edit(self, weights, TN_F32);
    for (int64_t i = 0; owners && chosen && i < labels->count; i++) chosen[i] = owners[i] % 2 == CHOSEN ? 1 : 0;
    double count = 0;
    tn_tensor *right = ops->count_matches(self, ops->argmax(self, loss->outputs), labels, weights, &count);
    return ops->add_metric(self, "mean_token_accuracy", TN_MEAN, right, count);
}

static tn_status compute(tn_instance *self, tn_loss *loss) {
    const dpo *state = self->state;
    const tn_host *host = self->host;
    const tn_ops *ops = tn_get_ops(self);
    const tn_batch *batch = loss->labels;
    tn_tensor *labels = host->field(self, batch, "labels"), *counts = host->field(self, batch, "label_counts");
    if (counts->rank != 3 || counts->shape[2] != 2)
        return host->fail(self, TN_BAD_INPUT, "it needs preference pairs: records with \"chosen\" and \"rejected\"");

    // A pair whose prompt fills seq_len has nothing to compare, and does not count.
    tn_tensor *lengths = ops->reshape(self, counts, 2, counts->shape + 1);
    tn_tensor *counted = ops->sign(self, ops->sum_along(self, lengths, 1));
    const double *length = host->read(self, counts, TN_F64);
    double tokens[2] = {0};
    for (int64_t i = 0; length && i < counts->count; i += 2) {
        tokens[CHOSEN] += length[i], tokens[REJECTED] += length[i + 1];
        loss->weight += length[i] + length[i + 1] > 0;
    }

    tn_tensor *entropy = NULL, *logits = tn_get_models(self)->predict(self, state->reference, batch);
    if (logits && logits->count != loss->outputs->count)
        return host->fail(self, TN_BAD_INPUT, "ref_model has %lld tokens, and the model has %lld",
                          (long long)(logits->count / labels->count),
                          (long long)(loss->outputs->count / labels->count));
    tn_tensor *reference = ops->log_probabilities(self, logits, labels, NULL);
    tn_tensor *policy =
        ops->log_probabilities(self, loss->outputs, labels, &(tn_softmax){sizeof(tn_softmax), 1, &entropy, &logits});
    tn_tensor *rewards = ops->scale(self, by_side(self, batch, ops->subtract(self, policy, reference)), state->beta);
    loss->sum = ops->sum(self, ops->multiply(self, pair_losses(self, rewards, lengths), counted));

    policy = by_side(self, batch, policy);
    logits = ops->multiply(self, by_side(self, batch, logits), counted);
    tn_tensor *margins = margin(self, rewards);
    log_mean(self, "rewards/chosen", side(self, rewards, CHOSEN), loss->weight);
    log_mean(self, "rewards/rejected", side(self, rewards, REJECTED), loss->weight);
    log_mean(self, "rewards/accuracies", ops->clamp(self, ops->sign(self, margins), 0, 1), loss->weight);
    log_mean(self, "rewards/margins", margins, loss->weight);
    log_mean(self, "logps/chosen", side(self, policy, CHOSEN), loss->weight);
    log_mean(self, "logps/rejected", side(self, policy, REJECTED), loss->weight);
    log_mean(self, "logits/chosen", side(self, logits, CHOSEN), tokens[CHOSEN]);
    log_mean(self, "logits/rejected", side(self, logits, REJECTED), tokens[REJECTED]);
    if (loss->weight > 0) log_mean(self, "entropy", entropy, tokens[CHOSEN] + tokens[REJECTED]);
    return log_accuracy(self, loss);
}

static const tn_option options[] = {
    TN_NUMBER(dpo, beta, "0.1", 1e-9, INFINITY, "the larger, the closer the model stays to the reference"),
    TN_TEXT(dpo, loss_type, "sigmoid", "sigmoid|ipo|hinge", "the loss of a pair"),
    TN_PATH(dpo, ref_model, "", "the reference's folder; by default it is the model that the run starts from"),
};
static const tn_criterion_table criterion = {.table = TN_CRITERION_TABLE, .loss = compute};
static const tn_table *const tables[] = {&criterion.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "dpo",
    .version = "1.0",
    .summary = "direct preference optimization, on pairs of a chosen and a rejected completion",
    .flags = TN_SCORES_SEQUENCES,
    .state_size = sizeof(dpo),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
