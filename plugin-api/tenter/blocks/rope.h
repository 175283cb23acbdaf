// Rotary position embedding, with transformers' ways of scaling it for a longer context.
//
// transformers 4 keeps the settings in rope_theta and rope_scaling, and transformers 5 all in rope_parameters. Either
// is read, and both are written.
#ifndef TENTER_BLOCKS_ROPE_H
#define TENTER_BLOCKS_ROPE_H

#include "../ops.h"

// One of those mappings. A key that it lacks is 0.
typedef struct tn_rope_keys {
    const char *rope_type, *type, *truncate;
    double rope_theta, factor, partial_rotary_factor, attention_factor;
    double low_freq_factor, high_freq_factor, beta_fast, beta_slow, mscale, mscale_all_dim;
    int64_t original_max_position_embeddings;
    tn_list short_factor, long_factor;
} tn_rope_keys;

#define TN_ROPE_TYPES "default|linear|dynamic|llama3|yarn|longrope"
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TN_ROPE_OPTIONS(S, m, types)                                                                                   \
    TN_TEXT(S, m.rope_type, "", types, "how frequencies are scaled for a longer context"),                             \
        TN_TEXT(S, m.type, "", types, "its older name"), TN_NUMBER(S, m.rope_theta, "", 1, INFINITY, "the base"),      \
        TN_NUMBER(S, m.factor, "", 1, INFINITY, "what scaled frequencies are divided by"),                             \
        TN_INTEGER(S, m.original_max_position_embeddings, "", 1, 1e9, "the context before it was made longer"),        \
        TN_NUMBER(S, m.partial_rotary_factor, "", 1e-6, 1, "the share of a head that turns, if the model has one"),    \
        TN_NUMBER(S, m.low_freq_factor, "", 0, INFINITY, "llama3: those with fewer turns in that context are scaled"), \
        TN_NUMBER(S, m.high_freq_factor, "", 0, INFINITY, "llama3: those with more are kept"),                         \
        TN_NUMBER(S, m.beta_slow, "", 0, INFINITY, "yarn: as low_freq_factor; by default 1"),                          \
        TN_NUMBER(S, m.beta_fast, "", 0, INFINITY, "yarn: as high_freq_factor; by default 32"),                        \
        TN_NUMBER(S, m.attention_factor, "", 1e-6, INFINITY,                                                           \
                  "yarn and longrope: on what turns; by default from factor"),                                         \
        TN_NUMBER(S, m.mscale, "", 0, INFINITY, "yarn: with mscale_all_dim, another way to give that"),                \
        TN_NUMBER(S, m.mscale_all_dim, "", 0, INFINITY, "yarn: see mscale"),                                           \
        TN_TEXT(S, m.truncate, "", "true", "yarn: only its default is implemented"),                                   \
        TN_NUMBERS(S, m.short_factor, "", 1e-6, INFINITY, "longrope: a factor for each frequency"),                    \
        TN_NUMBERS(S, m.long_factor, "", 1e-6, INFINITY, "longrope: those for a batch beyond the original context")
// NOLINTEND(bugprone-macro-parentheses)

typedef struct tn_rope {
    const tn_rope_keys *keys;
    int64_t head_size, turning;                // features of a head, and how many of them turn
    int64_t context;                           // max_position_embeddings
    double gain;                               // on those features
    tn_tensor *frequencies, *long_frequencies; // retained; only longrope has the second
} tn_rope;

static inline int tn_rope_is(const tn_rope_keys *keys, const char *type) {
    return keys->rope_type && strcmp(keys->rope_type, type) == 0;
}

// Whether its type goes by original_max_position_embeddings.
static inline int tn_rope_has_original(const tn_rope_keys *keys) {
    return tn_rope_is(keys, "llama3") || tn_rope_is(keys, "yarn") || tn_rope_is(keys, "longrope");
}

// A value that only one of the two gives goes into *kept. False if they give different ones.
static inline int tn_rope_merge(double *kept, double other) {
    if (*kept == 0) *kept = other;
    return other == 0 || other == *kept;
}

static inline int tn_rope_merge_factors(tn_rope_keys *now, const tn_rope_keys *old) {
    if (old->original_max_position_embeddings)
        now->original_max_position_embeddings = old->original_max_position_embeddings;
    if (old->short_factor.count) now->short_factor = old->short_factor;
    if (old->long_factor.count) now->long_factor = old->long_factor;
    return tn_rope_merge(&now->factor, old->factor) && tn_rope_merge(&now->attention_factor, old->attention_factor) &&
           tn_rope_merge(&now->partial_rotary_factor, old->partial_rotary_factor) &&
           tn_rope_merge(&now->low_freq_factor, old->low_freq_factor) &&
           tn_rope_merge(&now->high_freq_factor, old->high_freq_factor) &&
           tn_rope_merge(&now->beta_slow, old->beta_slow) && tn_rope_merge(&now->beta_fast, old->beta_fast) &&
           tn_rope_merge(&now->mscale, old->mscale) && tn_rope_merge(&now->mscale_all_dim, old->mscale_all_dim);
}

// Makes the config's two spellings say the same. `theta` and `old` are transformers 4's, and `now` is transformers 5's.
static inline tn_status tn_rope_reconcile(tn_instance *self, double *theta, double usual_theta, tn_rope_keys *old,
                                          tn_rope_keys *now) {
    const char *old_type = old->rope_type ? old->rope_type : old->type,
               *type = now->rope_type ? now->rope_type : now->type;
    if (!tn_rope_merge(&now->rope_theta, *theta) || !tn_rope_merge(&now->rope_theta, old->rope_theta))
        return self->host->fail(self, TN_BAD_INPUT, "rope_theta and rope_parameters.rope_theta differ; set both");
    if (!tn_rope_merge_factors(now, old))
        return self->host->fail(self, TN_BAD_INPUT,
                                "rope_scaling and rope_parameters have different factors; set both");
    now->rope_type = old_type ? old_type : type ? type : "default";
    now->type = now->truncate = old->truncate = NULL;
    *theta = now->rope_theta = now->rope_theta != 0 ? now->rope_theta : usual_theta;
    if (tn_rope_is(now, "default")) {
        if (now->factor > 1)
            self->host->log(self, TN_WARNING,
                            "rope scaling has a factor but no rope_type, so nothing is scaled, as in transformers");
        return TN_OK;
    }
    const int has_older_name = old->type && !old->rope_type; // a model's own code may know no other
    *old = *now;
    old->rope_theta = 0;
    if (has_older_name) old->type = old->rope_type, old->rope_type = NULL;
    return TN_OK;
}

static inline int64_t tn_rope_original(const tn_rope *rope) {
    return rope->keys->original_max_position_embeddings ? rope->keys->original_max_position_embeddings : rope->context;
}

static inline double tn_rope_factor(const tn_rope *rope) {
    return rope->keys->factor != 0 ? rope->keys->factor : (double)rope->context / (double)tn_rope_original(rope);
}

static inline double tn_rope_gain(const tn_rope *rope) {
    const tn_rope_keys *keys = rope->keys;
    const double growth = log(fmax(tn_rope_factor(rope), 1));
    if (!tn_rope_is(keys, "yarn") && !tn_rope_is(keys, "longrope")) return 1;
    if (keys->attention_factor != 0) return keys->attention_factor;
    if (tn_rope_is(keys, "longrope")) return sqrt(1 + growth / log((double)tn_rope_original(rope)));
    if (keys->mscale == 0 || keys->mscale_all_dim == 0) return 1 + growth / 10;
    return (10 + keys->mscale * growth) / (10 + keys->mscale_all_dim * growth);
}

// The place among the frequencies of one that would turn so many times in the original context.
static inline double tn_rope_place(const tn_rope *rope, double turns) {
    return (double)rope->turning / 2 * log((double)tn_rope_original(rope) / (turns * 2 * M_PI)) /
           log(rope->keys->rope_theta);
}

// The share of frequency i that is left unscaled. Llama 3 and YaRN keep the fast ones and scale the slow ones.
static inline double tn_rope_kept(const tn_rope *rope, int64_t i, double frequency) {
    const tn_rope_keys *keys = rope->keys;
    double kept = !tn_rope_is(keys, "linear");
    if (tn_rope_is(keys, "llama3")) {
        const double turns = (double)tn_rope_original(rope) * frequency / (2 * M_PI);
        kept = (turns - keys->low_freq_factor) / (keys->high_freq_factor - keys->low_freq_factor);
    } else if (tn_rope_is(keys, "yarn")) {
        const double fast = fmax(floor(tn_rope_place(rope, keys->beta_fast != 0 ? keys->beta_fast : 32)), 0);
        const double slow =
            fmin(ceil(tn_rope_place(rope, keys->beta_slow != 0 ? keys->beta_slow : 1)), (double)rope->turning - 1);
        kept = 1 - ((double)i - fast) / (slow != fast ? slow - fast : 0.001);
    }
    return fmin(fmax(kept, 0), 1);
}

// The power is rounded to fp32 as transformers rounds it, since a position multiplies any difference.
static inline float tn_rope_wavelength(const tn_rope *rope, int64_t i) {
    return powf((float)rope->keys->rope_theta, (float)(2 * i) / (float)rope->turning);
}

// `divisors` are longrope's, or NULL.
static inline tn_tensor *tn_rope_frequencies(tn_instance *self, const tn_rope *rope, const double *divisors) {
    const int64_t count = rope->turning / 2;
    tn_tensor *tensor = self->host->new_tensor(self, TN_F32, 1, &count);
    float *frequencies = (float *)self->host->edit(self, tensor, TN_F32);
    for (int64_t i = 0; frequencies && i < count; i++) {
        const float plain = 1 / (tn_rope_wavelength(rope, i) * (divisors ? (float)divisors[i] : 1));
        const double kept = tn_rope_kept(rope, i, plain);
        frequencies[i] = kept == 1 ? plain : (float)(plain * (kept + (1 - kept) / tn_rope_factor(rope)));
    }
    return self->host->retain(self, tensor);
}

// In `create`, with keys that have been reconciled. `destroy` must call tn_rope_free.
static inline tn_status tn_rope_create(tn_instance *self, tn_rope *rope, const tn_rope_keys *keys, int64_t head_size,
                                       int64_t context) {
    const double share = keys->partial_rotary_factor != 0 ? keys->partial_rotary_factor : 1;
    const int is_long = tn_rope_is(keys, "longrope");
    *rope = (tn_rope){keys, head_size, (int64_t)((double)head_size * share), context, 1, NULL, NULL};
    if (!rope->turning || rope->turning % 2 != 0)
        return self->host->fail(self, TN_BAD_INPUT, "a head has %lld features%s, and rotary embedding needs pairs",
                                (long long)rope->turning, share < 1 ? " that turn" : "");
    if ((keys->factor == 0 && !is_long && !tn_rope_is(keys, "default") && !tn_rope_is(keys, "yarn")) ||
        (tn_rope_is(keys, "llama3") && (!keys->original_max_position_embeddings || keys->low_freq_factor <= 0 ||
                                        keys->high_freq_factor <= keys->low_freq_factor)))
        return self->host->fail(self, TN_BAD_INPUT,
                                "rope scaling needs a factor, and llama3's also needs original_max_position_embeddings "
                                "and a high_freq_factor above a low_freq_factor above 0");
    if (is_long && (2 * keys->short_factor.count != rope->turning || 2 * keys->long_factor.count != rope->turning))
        return self->host->fail(self, TN_BAD_INPUT, "longrope needs %lld numbers in short_factor and in long_factor",
                                (long long)rope->turning / 2);
    rope->gain = tn_rope_gain(rope);
    if (is_long) rope->long_frequencies = tn_rope_frequencies(self, rope, keys->long_factor.numbers);
    rope->frequencies = tn_rope_frequencies(self, rope, is_long ? keys->short_factor.numbers : NULL);
    return rope->frequencies ? TN_OK : TN_FAILED;
}

static inline void tn_rope_free(tn_instance *self, tn_rope *rope) {
    self->host->release(self, rope->frequencies);
    self->host->release(self, rope->long_frequencies);
}

// Two types depend on the last position of the whole micro-batch, as in transformers. NULL after a failure.
static inline tn_tensor *tn_rope_frequencies_for(tn_instance *self, const tn_rope *rope, tn_tensor *positions,
                                                 int64_t length) {
    if (!rope->long_frequencies && !tn_rope_is(rope->keys, "dynamic")) return rope->frequencies;
    const int64_t *places = positions ? (const int64_t *)self->host->read(self, positions, TN_I64) : NULL;
    for (int64_t i = 0; places && i < positions->count; i++)
        if (i == 0 || places[i] >= length) length = places[i] + 1;
    if (rope->long_frequencies) return length > tn_rope_original(rope) ? rope->long_frequencies : rope->frequencies;
    if (length <= rope->context) return rope->frequencies;
    self->host->fail(self, TN_BAD_INPUT,
                     "dynamic rope scaling is implemented up to max_position_embeddings (%lld), and a text has %lld "
                     "tokens",
                     (long long)rope->context, (long long)length);
    return NULL;
}

// What attention's scale is to be multiplied by. Where whole heads turn, the gain costs nothing there.
static inline double tn_rope_score_gain(const tn_rope *rope) {
    return rope->turning == rope->head_size ? rope->gain * rope->gain : 1;
}

// Of queries or keys [B,T,heads*head_size]. `positions` may be NULL.
static inline tn_tensor *tn_rope_apply(tn_instance *self, const tn_rope *rope, tn_tensor *x, tn_tensor *positions) {
    const tn_ops *ops = tn_get_ops(self);
    if (!x) return NULL;
    tn_tensor *frequencies = tn_rope_frequencies_for(self, rope, positions, x->shape[1]);
    if (rope->turning == rope->head_size) return ops->rotary(self, x, frequencies, positions);
    const int64_t samples = x->shape[0], length = x->shape[1], heads = x->shape[2] / rope->head_size;
    tn_tensor *by_head = ops->reshape(self, x, 4, (int64_t[]){samples, length, heads, rope->head_size});
    tn_tensor *turned = ops->slice(self, by_head, 3, 0, rope->turning);
    turned = ops->reshape(self, turned, 3, (int64_t[]){samples, length, heads * rope->turning});
    turned = ops->scale(self, ops->rotary(self, turned, frequencies, positions), rope->gain);
    turned = ops->reshape(self, turned, 4, (int64_t[]){samples, length, heads, rope->turning});
    tn_tensor *rest = ops->slice(self, by_head, 3, rope->turning, rope->head_size - rope->turning);
    return ops->reshape(self, ops->concat(self, turned, rest, 3), 3, x->shape);
}

#endif
