#include "host/plan/lengths.h"

#include "host/engine/batch.h"
#include "host/engine/values.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_SAMPLES = 2000 };

typedef struct survey {
    int64_t *lengths, count;
    int64_t tokens, targets;
    bool labels_tokens; // rather than whole samples
} survey;

static tn_status measure(tn_engine *engine, const tn_batch *batch, survey *seen) {
    tn_tensor *ids = tn_batch_field(batch, "input_ids"), *labels = tn_batch_field(batch, "labels");
    if (!ids || ids->rank < 2 || ids->rank > 3 || !ids->count) return TN_OK;
    const int64_t *length = tn_batch_lengths(engine, batch);
    if (!length) return tn_failure(engine->error);
    seen->tokens += seen->lengths[seen->count++] = *length;
    if (!(seen->labels_tokens = labels && labels->rank == 2 && ids->rank == 2 && labels->count == ids->count))
        return TN_OK;
    const int64_t *targets = tn_read(engine, labels, TN_I64);
    for (int64_t i = 0; targets && i < *length; i++) seen->targets += targets[i] != TN_IGNORED_LABEL;
    return engine->error->status;
}

static tn_status add_sample(tn_engine *engine, const tn_samples *samples, int64_t index, survey *seen) {
    tn_batch batch = {0};
    const tn_status status = tn_samples_read(samples, engine, &index, 1, &batch) ?: measure(engine, &batch, seen);
    tn_batch_clear(&batch);
    return status;
}

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static int64_t percentile(const survey *seen, int64_t percent) {
    return seen->lengths[tn_divide_up(seen->count * percent, 100) - 1];
}

tn_status tn_print_lengths(tn_engine *engine, const tn_samples *samples) {
    const int64_t all = tn_samples_in_reach(samples), count = tn_min(all, MOST_SAMPLES);
    survey seen = {.lengths = tn_scope_allocate(engine, count, sizeof *seen.lengths)};
    if (!seen.lengths) return TN_FAILED;
    for (int64_t i = 0; i < count && seen.count == i; i++) {
        const int64_t position = i * (all / count) + i * (all % count) / count;
        TN_TRY(TN_SCOPED(engine, add_sample(engine, samples, tn_sample_index(samples, position), &seen)));
    }
    if (!seen.count) return TN_OK;
    qsort(seen.lengths, (size_t)seen.count, sizeof *seen.lengths, ascending);
    printf("Lengths of %s%" PRId64 " training samples: shortest %" PRId64 ", median %" PRId64 ", 90%% up to %" PRId64
           ", 99%% up to %" PRId64 ", longest %" PRId64 "\n",
           seen.count == samples->count ? "all " : "", seen.count, seen.lengths[0], percentile(&seen, 50),
           percentile(&seen, 90), percentile(&seen, 99), percentile(&seen, 100));
    if (seen.labels_tokens)
        printf("%" PRId64 " of their %" PRId64 " tokens are trained on (%.1f%%)\n", seen.targets, seen.tokens,
               100 * (double)seen.targets / (double)seen.tokens);
    return TN_OK;
}
