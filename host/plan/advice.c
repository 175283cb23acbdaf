#include "host/plan/advice.h"

#include "host/base/console.h"
#include "host/worker/auto_batch.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_IN_TENSOR_GROUP = 8, // a machine's cards, beyond which its all-reduces would cross the network
    DEEP_PIPELINE = 16        // stages, whose dry runs take long
};

typedef struct search {
    const tn_advisor *advisor;
    int64_t samples; // of a batch
    tn_candidate *fitting;
    int64_t count, too_large;
    tn_candidate smallest; // of those
    bool shortened;        // a deep pipeline fits
    struct {
        tn_candidate first;
        tn_error why;
        int64_t count;
    } refused;
} search;

static double budget_of(const tn_advisor *advisor) { return TN_USABLE_SHARE * (double)advisor->memory_bytes; }

// As few samples as the run allows, unless it says how many.
static int64_t micro_batch_size(const search *it, int64_t replicas) {
    const tn_worker *alone = it->advisor->alone;
    const int64_t own = tn_divide_up(it->samples, replicas);
    if (alone->settings->micro_batch_size) return tn_min(alone->settings->micro_batch_size, own);
    TN_EACH(instance, &alone->instances)
        if (tn_couples_micro_batch(instance)) return own;
    return 1;
}

static tn_status try_one(search *it, tn_candidate candidate) {
    const tn_advisor *advisor = it->advisor;
    tn_error *error = advisor->alone->error, refusal = {0};
    if (advisor->count(advisor->owner, &candidate, &refusal) != TN_OK) {
        if (!it->refused.count++) it->refused.first = candidate, it->refused.why = refusal;
    } else if (candidate.peak_bytes > budget_of(advisor)) {
        if (!it->too_large++ || candidate.peak_bytes < it->smallest.peak_bytes) it->smallest = candidate;
    } else {
        TN_TRY(tn_grow(error, &it->fitting, it->count, sizeof candidate));
        it->fitting[it->count++] = candidate;
    }
    return TN_OK;
}

// Of a deep pipeline, the plainest form that fits is enough. Beyond stage 1, ZeRO would send for each micro-batch.
static tn_status try_grid(search *it, int64_t data, int64_t tensor, int64_t pipeline) {
    static const struct {
        int64_t zero_stage;
        bool recompute;
    } forms[] = {{0, false}, {1, false}, {0, true}, {1, true}, {2, false}, {3, false}, {2, true}, {3, true}};
    const int64_t before = it->count;
    for (int64_t i = 0; i < TN_COUNT(forms) && (pipeline < DEEP_PIPELINE || it->count == before); i++)
        if (data > 1 || !forms[i].zero_stage)
            TN_TRY(try_one(it, (tn_candidate){data, tensor, pipeline, forms[i].zero_stage, micro_batch_size(it, data),
                                              .recompute = forms[i].recompute}));
    it->shortened |= pipeline >= DEEP_PIPELINE && it->count > before;
    return TN_OK;
}

// Every stage gets a layer, and every replica a sample.
static tn_status try_all(search *it) {
    const int64_t ranks = it->advisor->ranks;
    for (int64_t tensor = 1; tensor <= MOST_IN_TENSOR_GROUP; tensor++)
        for (int64_t pipeline = 1; pipeline <= it->advisor->alone->model.layer_count; pipeline++)
            if (ranks % (tensor * pipeline) == 0 && ranks / tensor / pipeline <= it->samples)
                TN_TRY(try_grid(it, ranks / tensor / pipeline, tensor, pipeline));
    return TN_OK;
}

// What a step takes over the least, if transfers took no time and a backward pass twice as long as a forward one. It is
// in steps of 5%, since a smaller difference is not worth more traffic.
static double waste_of(const tn_candidate *candidate) {
    return floor(20 * ((3 + candidate->recompute) / 3.0 * candidate->imbalance / (1 - candidate->idle_share) - 1) +
                 1e-9);
}

static int best_first(const void *a, const void *b) {
    const tn_candidate *x = a, *y = b;
    const double differences[] = {waste_of(x) - waste_of(y), x->sent_bytes - y->sent_bytes,
                                  x->peak_bytes - y->peak_bytes};
    for (int64_t i = 0; i < TN_COUNT(differences); i++)
        if (differences[i] != 0) return differences[i] < 0 ? -1 : 1;
    return 0;
}

typedef struct phrase {
    char text[160];
} phrase;

static phrase describe(const tn_candidate *it) {
    phrase out;
    snprintf(out.text, sizeof out.text,
             "data %" PRId64 " x tensor %" PRId64 " x pipeline %" PRId64 " with ZeRO stage %" PRId64 "%s", it->data,
             it->tensor, it->pipeline, it->zero_stage, it->recompute ? " and recomputation" : "");
    return out;
}

static void print_table(const search *it) {
    const tn_advisor *advisor = it->advisor;
    printf("# Layouts that fit on %" PRId64 " rank%s of %.0f MiB, with %.0f%% kept free\n", advisor->ranks,
           advisor->ranks == 1 ? "" : "s", (double)advisor->memory_bytes / 0x1p20, 100 * (1 - TN_USABLE_SHARE));
    puts("These are counts from dry runs, not timings.\n"
         "  peak       the tensors of the fullest rank, for a batch of the longest sample\n"
         "  sent       the most that a rank sends in a step, if collectives go round rings\n"
         "  idle       the pipeline's bubble, if all stages took equally long\n"
         "  imbalance  the work of the busiest rank, over the mean\n"
         "Rows are in order of the time lost to recomputing, idling and imbalance, in steps of 5%, and then of what\n"
         "they send. On a slow network, a later one that sends less may be faster.\n\n"
         " data  tensor  pipeline  ZeRO  recompute  micro-batch    peak, MiB    sent, MiB     idle  imbalance");
    for (const tn_candidate *row = it->fitting; row < it->fitting + it->count; row++)
        printf("%5" PRId64 " %7" PRId64 " %9" PRId64 " %5" PRId64 " %10s %12" PRId64 " %12.1f %12.1f %7.2f%% %10.2f\n",
               row->data, row->tensor, row->pipeline, row->zero_stage, row->recompute ? "yes" : "no",
               row->micro_batch_size, row->peak_bytes / 0x1p20, row->sent_bytes / 0x1p20, 100 * row->idle_share,
               row->imbalance);
    if (it->shortened) printf("From %d stages on, only the plainest form that fits is listed.\n", DEEP_PIPELINE);
    if (it->too_large) printf("%" PRId64 " more would not fit.\n", it->too_large);
    if (it->refused.count)
        tn_print(stdout, "%" PRId64 " more cannot run, such as %s: %s", it->refused.count,
                 describe(&it->refused.first).text, it->refused.why.message);
}

static void print_settings(const tn_candidate *best) {
    const tn_candidate_settings settings = tn_candidate_settings_of(best);
    puts("\n# The first, for the run file. For another, put in its numbers");
    for (int64_t i = 0; i < TN_CANDIDATE_KEYS; i++) {
        const char *line = settings.lines[i];
        printf("%.*s: %s\n", (int)strcspn(line, "="), line, strchr(line, '=') + 1);
    }
    puts("# micro_batch_size: auto would take as many samples as fit, which is usually faster.");
}

static tn_status refuse(const search *it) {
    tn_error *error = it->advisor->alone->error;
    if (it->too_large && it->advisor->memory_bytes < 1000)
        return tn_refuse(error, "no layout fits in %" PRId64 " bytes; give --memory a unit, as in 80GB",
                         it->advisor->memory_bytes);
    if (it->too_large)
        return tn_refuse(
            error,
            "no layout fits: the smallest, %s, needs %.1f MiB on a rank, and %.1f of the %.1f MiB are safe "
            "to use; add ranks, shorten the samples, or train an adapter",
            describe(&it->smallest).text, it->smallest.peak_bytes / 0x1p20, budget_of(it->advisor) / 0x1p20,
            (double)it->advisor->memory_bytes / 0x1p20);
    if (it->refused.count)
        return tn_refuse(error, "no layout can run, such as %s: %s", describe(&it->refused.first).text,
                         it->refused.why.message);
    return tn_refuse(error,
                     "no layout has work for all %" PRId64 " ranks with a batch of %" PRId64 "; raise batch_size",
                     it->advisor->ranks, it->samples);
}

tn_status tn_print_advice(const tn_advisor *advisor) {
    const tn_run *run = &advisor->alone->run;
    search it = {advisor, .samples = tn_min(run->batch_size, run->train_samples)};
    const tn_status status = try_all(&it) ?: it.count ? TN_OK : refuse(&it);
    if (status == TN_OK && it.fitting) {
        qsort(it.fitting, (size_t)it.count, sizeof *it.fitting, best_first);
        print_table(&it);
        print_settings(it.fitting);
    }
    free(it.fitting);
    return status;
}
