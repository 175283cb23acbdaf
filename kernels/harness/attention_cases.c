// The cases of attention and of the KV cache.
#include "kernels/harness/cases.h"

// Documents of random lengths, seen through a sliding window.
static const int32_t *draw_first_keys(tn_trial *trial, int64_t samples, int64_t length) {
    int32_t first[MOST_ROWS];
    const int64_t window = tn_trial_between(trial, 1, 2 * length);
    for (int64_t i = 0, document = 0; i < samples * length; i++) {
        if (i % length == 0 || tn_trial_between(trial, 0, length) == 0) document = i % length;
        first[i] = (int32_t)tn_max(document, i % length - window + 1);
    }
    return tn_trial_array(trial, "first_key", TN_I32, samples * length, first);
}

// ALiBi's slopes. Where every query sees all keys, so that some are left, the first half are also masked, as padding
// is.
static const float *draw_padded_biases(tn_trial *trial, const tn_attention_args *args) {
    float biases[MOST_ROWS];
    const int64_t length = args->length, count = args->samples * args->heads * length;
    for (int64_t i = 0; i < count; i++)
        biases[i] =
            !args->causal && i % length < length / 2 ? -1e30F : (float)(i % length) / (float)(32 + i - i % length);
    return tn_trial_array(trial, "key_bias", TN_F32, count, biases);
}

static tn_attention_args draw_attention(tn_trial *trial) {
    // As Gemma, Gemma 2, BERT and BLOOM have it.
    static const struct attention_form {
        int64_t length, head_size;
        bool causal, capped, biased;
    } forms[] = {{67, 256, true, false, false},
                 {35, 136, true, true, true},
                 {133, 16, false, false, true},
                 {70, 72, true, false, true},
                 {40, 64, true, true, false}};
    const struct attention_form *form = trial->form ? &FORM(trial, forms) : NULL;
    trial->forms = TN_COUNT(forms);
    tn_attention_args args = {.samples = tn_trial_size(trial, 2, 1)};
    args.length = tn_trial_size(trial, 70, 520);
    args.kv_heads = tn_trial_size(trial, 2, 1);
    args.heads = args.kv_heads * tn_trial_between(trial, 1, 2);
    args.head_size = tn_trial_size(trial, args.length < 30 ? 130 : 36, 10);
    static const int64_t head_sizes[] = {32, 64, 64, 80, 128}, shapes[][2] = {{1024, 64}, {512, 128}, {197, 256}};
    if (trial->aligned) {
        args.length = tn_trial_between(trial, trial->large ? 130 : 1, trial->large ? 280 : 70);
        args.head_size = head_sizes[tn_trial_between(trial, 0, TN_COUNT(head_sizes) - 1)];
    }
    if (trial->real) args.length = REAL(trial, shapes)[0], args.head_size = REAL(trial, shapes)[1];
    args.causal = tn_trial_between(trial, 0, 2) > 0;
    if (form) args.length = form->length, args.head_size = form->head_size, args.causal = form->causal;
    if (form && form->head_size == 256) args.samples = args.kv_heads = 1, args.heads = 2;
    args.scale = 1 / sqrtf((float)args.head_size);
    DESCRIBE(trial, "length %" PRId64 ", head size %" PRId64, args.length, args.head_size);
    if (args.causal && tn_trial_coin(trial)) args.first_key = draw_first_keys(trial, args.samples, args.length);
    if (tn_trial_coin(trial)) args.dropout = draw_dropout(trial, args.samples);
    const int64_t rows = args.samples * args.length;
    args.q = input(trial, "q", rows, args.heads * args.head_size);
    args.k = input(trial, "k", rows, args.kv_heads * args.head_size);
    args.v = input(trial, "v", rows, args.kv_heads * args.head_size);
    args.out = output(trial, "out", rows, args.heads * args.head_size);
    args.log_sum_exp = floats(trial, "log_sum_exp", rows * args.heads, NAN);
    if (form) {
        args.soft_cap = form->capped ? 1.5F : 0;
        if (form->biased) args.key_bias = draw_padded_biases(trial, &args);
    } else if (!trial->large && tn_trial_between(trial, 0, 3) == 0) {
        args.soft_cap = (float)tn_trial_between(trial, 0, 2);
        if (tn_trial_between(trial, 0, 2)) args.key_bias = floats(trial, "key_bias", rows * args.heads, 1);
    }
    trial->roundings = 1; // of the probabilities
    return args;
}

tn_status tn_case_attention(tn_trial *trial) {
    const tn_attention_args args = draw_attention(trial);
    return TN_TRIAL_RUN(trial, attention, &args);
}

tn_status tn_case_attention_backward(tn_trial *trial) {
    tn_attention_backward_args args = {.forward = draw_attention(trial)};
    const tn_attention_args *forward = &args.forward;
    const int64_t rows = forward->samples * forward->length;
    args.out_gradient = input(trial, "out_gradient", rows, forward->heads * forward->head_size);
    args.q_gradient = output(trial, "q_gradient", rows, forward->heads * forward->head_size);
    args.k_gradient = output(trial, "k_gradient", rows, forward->kv_heads * forward->head_size);
    args.v_gradient = output(trial, "v_gradient", rows, forward->kv_heads * forward->head_size);
    trial->roundings = 4; // the probabilities in each direction, the output, and the scores' gradients
    TN_TRY(TN_TRIAL_RUN(trial, attention, forward));
    return TN_TRIAL_RUN(trial, attention_backward, &args);
}

tn_status tn_case_cache_store(tn_trial *trial) {
    tn_cache_store_args args = {.rows = tn_trial_size(trial, 20, 300)};
    args.heads = tn_trial_size(trial, 3, 4);
    args.head_size = tn_trial_size(trial, 70, 128);
    args.capacity = args.rows + tn_trial_between(trial, 0, 9);
    DESCRIBE(trial, "%" PRId64 " rows, head size %" PRId64, args.rows, args.head_size);
    int32_t places[MOST_ROWS];
    const int64_t shift = tn_trial_between(trial, 0, args.capacity);
    for (int64_t i = 0; i < args.rows; i++)
        places[i] = tn_trial_between(trial, 0, 4) ? (int32_t)((shift + args.rows - i) % args.capacity) : -1;
    args.places = tn_trial_array(trial, "places", TN_I32, args.rows, places);
    args.x = input(trial, "x", args.rows, args.heads * args.head_size);
    args.cache = input(trial, "cache", args.heads * args.capacity, args.head_size);
    return TN_TRIAL_RUN(trial, cache_store, &args);
}

tn_status tn_case_cached_attention(tn_trial *trial) {
    tn_cached_attention_args args = {.samples = tn_trial_size(trial, 3, 2)};
    args.capacity = tn_trial_size(trial, 90, 700);
    args.kv_heads = tn_trial_size(trial, 2, 2);
    args.heads = args.kv_heads * tn_trial_between(trial, 1, trial->large ? 3 : 6);
    args.head_size = tn_trial_size(trial, 130, 80);
    static const int64_t shapes[][2] = {{1024, 64}, {4096, 128}, {600, 256}};
    if (trial->real) args.capacity = REAL(trial, shapes)[0], args.head_size = REAL(trial, shapes)[1];
    // Places, the head's size, and the queries that share a head of the cache.
    static const int64_t forms[][3] = {{290, 256, 2}, {300, 24, 19}, {500, 128, 1}};
    trial->forms = TN_COUNT(forms);
    if (trial->form) {
        args.capacity = FORM(trial, forms)[0], args.head_size = FORM(trial, forms)[1];
        args.heads = args.kv_heads * FORM(trial, forms)[2];
    }
    if (trial->device->tensor_cores) trial->roundings = 1; // of the probabilities
    DESCRIBE(trial, "%" PRId64 " places, head size %" PRId64, args.capacity, args.head_size);
    tn_key_runs runs[3];
    for (tn_key_runs *it = runs; it < runs + args.samples; it++) {
        it->prompt_keys = (int32_t)tn_trial_between(trial, 0, args.capacity - 1);
        it->own_keys = (int32_t)tn_trial_between(trial, 1, args.capacity);
        it->prompt = (int32_t)tn_trial_between(trial, 0, args.capacity - it->prompt_keys);
        it->own = (int32_t)tn_trial_between(trial, 0, args.capacity - it->own_keys);
        args.window = tn_max(args.window, tn_key_count(*it));
    }
    if (tn_trial_coin(trial)) args.window = tn_trial_between(trial, 1, args.window);
    args.runs = tn_trial_array(trial, "runs", TN_I32, 4 * args.samples, runs);
    args.scale = 1 / sqrtf((float)args.head_size);
    args.soft_cap = (float)tn_trial_between(trial, 0, 2);
    if (tn_trial_coin(trial)) args.key_bias = floats(trial, "key_bias", args.heads * args.capacity, 1);
    args.q = input(trial, "q", args.samples, args.heads * args.head_size);
    args.k = input(trial, "k", args.kv_heads * args.capacity, args.head_size);
    args.v = input(trial, "v", args.kv_heads * args.capacity, args.head_size);
    args.out = output(trial, "out", args.samples, args.heads * args.head_size);
    return TN_TRIAL_RUN(trial, cached_attention, &args);
}
