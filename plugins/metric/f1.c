#include "f1.h"

#include <inttypes.h>
#include <stdio.h>
#include <tenter/model_config.h>

typedef struct tally {
    double hits, total; // twice the true positives; the predictions plus the truths
} tally;

static tn_status log_tallies(tn_instance *self, const char *average, const tally *tallies, int64_t classes) {
    const int macro = strcmp(average, "macro") == 0, binary = strcmp(average, "binary") == 0;
    if (binary && classes != 2)
        return self->host->fail(self, TN_BAD_INPUT, "f1: binary needs two labels, and there are %" PRId64, classes);
    for (int64_t class = binary; class < classes && strcmp(average, "none") != 0; class ++) {
        char name[32] = "f1";
        if (macro) snprintf(name, sizeof name, "f1/%" PRId64, class);
        if (tallies[class].total > 0)
            self->host->add_metric(self, name, macro ? TN_MACRO_MEAN : TN_MEAN, tallies[class].hits,
                                   tallies[class].total);
    }
    return TN_OK;
}

// A tag is "O", or one of "B-", "I-", "E-" and "S-" and a type. NULL unless all of the model's labels are.
static const char **read_tags(tn_instance *self, int64_t classes) {
    const char **tags = self->host->scratch(self, classes, sizeof *tags);
    for (int64_t class = 0; tags && class < classes; class ++) {
        char key[48];
        snprintf(key, sizeof key, "id2label.%" PRId64, class);
        const char *tag = tags[class] = tn_get_model_config(self)->text(self, key);
        if (!tag || !(strcmp(tag, "O") == 0 || (*tag && strchr("BIES", *tag) && tag[1] == '-'))) return NULL;
    }
    return tags;
}

static int continues(const char *last, const char *tag) {
    return (*last == 'B' || *last == 'I') && (*tag == 'I' || *tag == 'E') && strcmp(last + 2, tag + 2) == 0;
}

// As seqeval and conlleval count: an entity is a hit if its type and both of its ends are right.
static void count_entities(const char *const *tags, const int64_t *predicted, const int64_t *truths, int64_t length,
                           tally *entities) {
    const char *last_guess = "O", *last_truth = "O";
    int agreeing = 0; // the two have an entity open that started alike
    for (int64_t at = 0; at <= length; at++) {
        if (at < length && truths[at] == TN_IGNORED_LABEL) continue;
        const char *guess = at < length ? tags[predicted[at]] : "O", *truth = at < length ? tags[truths[at]] : "O";
        const int guess_goes_on = continues(last_guess, guess), truth_goes_on = continues(last_truth, truth);
        const int guess_starts = !guess_goes_on && *guess != 'O', truth_starts = !truth_goes_on && *truth != 'O';
        entities->hits += 2 * (agreeing && !guess_goes_on && !truth_goes_on);
        entities->total += guess_starts + truth_starts;
        agreeing = (agreeing && guess_goes_on && truth_goes_on) ||
                   (guess_starts && truth_starts && strcmp(guess + 2, truth + 2) == 0);
        last_guess = guess;
        last_truth = truth;
    }
}

tn_status f1_of_classes(tn_instance *self, const char *average, tn_tensor *predictions, tn_tensor *labels,
                        int64_t classes) {
    const int64_t *predicted = self->host->read(self, predictions, TN_I64),
                  *truths = self->host->read(self, labels, TN_I64);
    tally *tallies = self->host->scratch(self, classes, sizeof *tallies), entities = {0};
    if (!predicted || !truths || !tallies) return TN_FAILED;
    if (labels->count != predictions->count) return TN_OK; // soft targets have no one true class
    for (int64_t i = 0; i < labels->count; i++) {
        if (truths[i] == TN_IGNORED_LABEL) continue;
        if (truths[i] >= classes || predicted[i] < 0 || predicted[i] >= classes) return TN_OK; // the loss tells of that
        tallies[truths[i]].hits += 2 * (predicted[i] == truths[i]);
        tallies[truths[i]].total++;
        tallies[predicted[i]].total++;
    }
    const char **tags = tn_has_task(self, TN_TOKEN_CLASSIFICATION) ? read_tags(self, classes) : NULL;
    for (int64_t at = 0, length = labels->count / labels->shape[0]; tags && at < labels->count; at += length)
        count_entities(tags, predicted + at, truths + at, length, &entities);
    if (tags) self->host->add_metric(self, "entity_f1", TN_MEAN, entities.hits, entities.total);
    return log_tallies(self, average, tallies, classes);
}

tn_status f1_of_label_sets(tn_instance *self, const char *average, tn_tensor *logits, tn_tensor *labels) {
    const int64_t samples = labels->shape[0], classes = labels->count / samples;
    const tn_ops *ops = tn_get_ops(self);
    // Reading the logits themselves would have to be declared, and would cost a language model its fused head.
    tn_tensor *whole = ops->reshape(self, ops->sign(self, logits), 2, (int64_t[]){samples, classes});
    const float *signs = self->host->read(self, whole, TN_F32), *truths = self->host->read(self, labels, TN_F32);
    tally *tallies = self->host->scratch(self, classes, sizeof *tallies);
    if (!signs || !truths || !tallies) return TN_FAILED;
    double right = 0;
    for (int64_t sample = 0; sample < samples; sample++) {
        int all_right = 1;
        for (int64_t class = 0; class < classes; class ++) {
            const int guess = *signs++ > 0, truth = *truths++ > 0.5;
            tallies[class].hits += 2 * (guess && truth);
            tallies[class].total += guess + truth;
            all_right &= guess == truth;
        }
        right += all_right;
    }
    self->host->add_metric(self, "accuracy", TN_MEAN, right, (double)samples);
    return log_tallies(self, average, tallies, classes);
}
