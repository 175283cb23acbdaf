// The frequencies of rotary embedding. transformers 4 keeps their settings in rope_theta and rope_scaling, and
// transformers 5 all in rope_parameters. Either is read, and both are written.
#ifndef LLAMA_ROPE_H
#define LLAMA_ROPE_H

#include <tenter/plugin.h>

typedef struct rope {
    const char *rope_type, *type;
    double rope_theta, factor, low_freq_factor, high_freq_factor, partial_rotary_factor;
    int64_t original_max_position_embeddings;
} rope;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROPE_OPTIONS(S, m)                                                                                   \
    TN_TEXT(S, m.rope_type, "", "default|linear|llama3", "how frequencies are scaled for a longer context"), \
        TN_TEXT(S, m.type, "", "default|linear|llama3", "its older name"),                                   \
        TN_NUMBER(S, m.rope_theta, "", 1, INFINITY, "the base"),                                             \
        TN_NUMBER(S, m.factor, "", 1, INFINITY, "what scaled frequencies are divided by"),                   \
        TN_NUMBER(S, m.low_freq_factor, "", 0, INFINITY,                                                     \
                  "llama3: those with fewer turns in the old context are scaled"),                           \
        TN_NUMBER(S, m.high_freq_factor, "", 0, INFINITY, "llama3: those with more are kept"),               \
        TN_INTEGER(S, m.original_max_position_embeddings, "", 1, 1e9, "llama3: the old context"),            \
        TN_NUMBER(S, m.partial_rotary_factor, "", 1, 1, "only whole heads are implemented")
// NOLINTEND(bugprone-macro-parentheses)

// A member that only one of the two gives goes into *kept. False if they give different values.
static inline int rope_merge(double *kept, double other) {
    if (*kept == 0) *kept = other;
    return other == 0 || other == *kept;
}

static inline tn_status rope_reconcile(tn_instance *self, double *theta, rope *old, rope *now) {
    const char *old_type = old->rope_type ? old->rope_type : old->type,
               *type = now->rope_type ? now->rope_type : now->type;
    if (!rope_merge(&now->rope_theta, *theta) || !rope_merge(&now->rope_theta, old->rope_theta))
        return self->host->fail(self, TN_BAD_INPUT, "rope_theta and rope_parameters.rope_theta differ; set both");
    if (!rope_merge(&now->factor, old->factor) || !rope_merge(&now->low_freq_factor, old->low_freq_factor) ||
        !rope_merge(&now->high_freq_factor, old->high_freq_factor))
        return self->host->fail(self, TN_BAD_INPUT,
                                "rope_scaling and rope_parameters have different factors; set both");
    if (old->original_max_position_embeddings)
        now->original_max_position_embeddings = old->original_max_position_embeddings;
    now->rope_type = old_type ? old_type : type ? type : "default";
    now->type = NULL;
    *theta = now->rope_theta = now->rope_theta != 0 ? now->rope_theta : 10000;
    if (strcmp(now->rope_type, "default") == 0) return TN_OK;
    *old = *now;
    old->rope_theta = 0;
    if (now->factor != 0 && (strcmp(now->rope_type, "llama3") != 0 ||
                             (now->original_max_position_embeddings && now->high_freq_factor > now->low_freq_factor)))
        return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT,
                            "rope scaling needs a factor, and llama3's also needs original_max_position_embeddings and "
                            "a high_freq_factor above low_freq_factor");
}

// The share of a frequency that is left unscaled.
static inline double rope_kept(const rope *settings, double frequency) {
    if (strcmp(settings->rope_type, "llama3") != 0) return strcmp(settings->rope_type, "default") == 0;
    const double turns = (double)settings->original_max_position_embeddings * frequency / (2 * M_PI);
    return fmin(fmax((turns - settings->low_freq_factor) / (settings->high_freq_factor - settings->low_freq_factor), 0),
                1);
}

// The power is rounded to fp32 as transformers rounds it, since a position multiplies any difference.
static inline tn_tensor *rope_frequencies(tn_instance *self, const rope *settings, int64_t head_size) {
    tn_tensor *tensor = self->host->new_tensor(self, TN_F32, 1, (const int64_t[]){head_size / 2});
    float *frequencies = self->host->edit(self, tensor, TN_F32);
    for (int64_t i = 0; frequencies && i < head_size / 2; i++) {
        const float plain = 1 / powf((float)settings->rope_theta, (float)(2 * i) / (float)head_size);
        const double kept = rope_kept(settings, plain);
        frequencies[i] = kept == 1 ? plain : (float)(plain * (kept + (1 - kept) / settings->factor));
    }
    return frequencies ? tensor : NULL;
}

#endif
