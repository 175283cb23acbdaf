#include "host/generation/sampling.h"

#include <stdlib.h>

#include "kernels/random.h"

static void forbid(float *logits, int64_t count, int64_t id) {
    if (id >= 0 && id < count) logits[id] = -INFINITY;
}

static void forbid_all(float *logits, int64_t count, const tn_list *ids) {
    for (int64_t i = 0; i < ids->count; i++) forbid(logits, count, (int64_t)ids->numbers[i]);
}

// A token is penalized once, however often it has come.
static void penalize(const tn_sequence *text, float penalty, float *logits, float *before, int64_t count) {
    memcpy(before, logits, (size_t)count * sizeof *logits);
    for (const int32_t *id = text->ids; id < text->ids + text->length; id++)
        if (*id < count) logits[*id] = before[*id] < 0 ? before[*id] * penalty : before[*id] / penalty;
}

static void forbid_repeats(const tn_sequence *text, int64_t size, float *logits, int64_t count) {
    for (int64_t start = 0; start + size <= text->length; start++)
        if (memcmp(text->ids + start, text->ids + text->length - size + 1, (size_t)(size - 1) * sizeof(int32_t)) == 0)
            forbid(logits, count, text->ids[start + size - 1]);
}

// The first of equals, or -1 if there is a NaN.
static int32_t likeliest(const float *logits, int64_t count) {
    float top = -INFINITY;
    int unordered = 0;
#pragma omp simd reduction(max : top) reduction(| : unordered)
    for (int64_t i = 0; i < count; i++) {
        top = logits[i] > top ? logits[i] : top;
        unordered |= isnan(logits[i]);
    }
    if (unordered) return -1;
    int32_t id = 0;
    while (logits[id] != top) id++;
    return id;
}

static int larger_first(const void *a, const void *b) {
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

// Whenever twice k candidates have gathered, the smaller half goes, and from then on few logits are large enough.
static float kth_largest(const float *logits, int64_t count, int64_t k, float *candidates) {
    float least = -INFINITY;
    for (int64_t i = 0, found = 0; i < count; i++) {
        if (logits[i] > least) candidates[found++] = logits[i];
        if (found < (i + 1 < count ? 2 * k : k)) continue;
        qsort(candidates, (size_t)found, sizeof *candidates, larger_first);
        least = candidates[(found = k) - 1];
    }
    return least;
}

// The smallest logit of the fewest that have top_p of the probability, among those from `least` up. The top one is 0.
static float nucleus_edge(const float *logits, int64_t count, float least, double top_p, float *candidates) {
    double total = 0, kept = 0;
    for (int64_t i = 0; i < count; i++) total += logits[i] >= least ? expf(logits[i]) : 0;
    // Those below this could not make up the rest even all together, so they need no sorting.
    least = fmaxf(least, fminf((float)log((1 - top_p) * total / (double)count), 0));
    int64_t found = 0, last = 0;
    for (int64_t i = 0; i < count; i++)
        if (logits[i] >= least) candidates[found++] = logits[i];
    qsort(candidates, (size_t)found, sizeof *candidates, larger_first);
    while (last + 1 < found && (kept += expf(candidates[last])) < top_p * total) last++;
    return candidates[last];
}

// The Gumbel-max trick: each token gets noise of its own, and the largest sum wins. Unlike a walk along the cumulative
// probabilities, this hardly ever depends on the logits' last bits, which may change with the batch.
static int32_t draw(const float *logits, int64_t count, float least, uint64_t key, int32_t top) {
    double best = -INFINITY;
    int32_t chosen = top;
    for (int32_t id = 0; id < count; id++) {
        if (logits[id] < least) continue;
        const uint64_t bits = tn_key(key, (uint64_t)id) >> 12 << 12 | 1 << 11;
        // The noise is below -log(bits / 2^64), which spares nearly all tokens the logarithms.
        if (logits[id] + (__builtin_clzll(bits) + 1) * M_LN2 <= best) continue;
        const double sum = logits[id] - log(-log1p((double)bits * -0x1p-64));
        if (sum > best) best = sum, chosen = id;
    }
    return chosen;
}

int32_t tn_choose_token(const tn_generation_config *how, tn_sequence *sequence, float *logits, float *scratch,
                        int64_t count) {
    if (how->repetition_penalty != 1) penalize(sequence, (float)how->repetition_penalty, logits, scratch, count);
    if (how->no_repeat_ngram_size) forbid_repeats(sequence, how->no_repeat_ngram_size, logits, count);
    forbid_all(logits, count, &how->suppress_tokens);
    if (sequence->length == sequence->prompt_length) forbid_all(logits, count, &how->begin_suppress_tokens);
    const int32_t top = likeliest(logits, count);
    if (top < 0 || !how->do_sample || how->temperature == 0 || isinf(logits[top])) return top;

    const float largest = logits[top], temperature = fmaxf((float)how->temperature, 1e-30F);
#pragma omp simd
    for (int64_t i = 0; i < count; i++) logits[i] = (logits[i] - largest) / temperature;
    float least = how->top_k && how->top_k < count ? kth_largest(logits, count, how->top_k, scratch) : -INFINITY;
    if (how->top_p < 1) least = nucleus_edge(logits, count, least, how->top_p, scratch);
    if (how->min_p > 0) least = fmaxf(least, (float)log(how->min_p));
    return draw(logits, count, least, tn_random_bits(&sequence->random), top);
}
