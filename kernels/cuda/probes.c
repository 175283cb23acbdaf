// The small problems on which fast paths are checked. Each tolerance is the harness's, with room for the plain path's
// own roundings.
#include <inttypes.h>
#include <stdio.h>

#include "kernels/cuda/fast_paths.h"
#include "kernels/harness/trial.h"

// An absent operand has the type 0.
static tn_dtype type_of(tn_matrix matrix) { return matrix.data ? matrix.dtype : 0; }

static tn_matrix draw(tn_trial *trial, const char *name, tn_dtype dtype, int64_t rows, int64_t columns,
                      double deviation) {
    return dtype ? tn_trial_matrix(trial, name, dtype, rows, columns, deviation) : (tn_matrix){0};
}

typedef struct product_form {
    int32_t m, n, k;
    tn_dtype out, preactivation, a, b, bias, addend;
    int32_t activation, activation_gradient, transpose_a, transpose_b, in_place, shift;
    tn_dtype rounding;
} product_form;

static tn_matmul_args draw_product(tn_trial *trial, const product_form *like) {
    const int64_t m = like->m, n = like->n, k = like->k;
    const int64_t a_rows = like->transpose_a ? k : m, b_rows = like->transpose_b ? n : k, b_columns = n + k - b_rows;
    const double size = 1 / sqrt((double)k);
    trial->dtype = like->a, trial->roundings = 3, trial->truncations = (double)k / 8 + sqrt((double)k);
    snprintf(trial->shape, sizeof trial->shape, "m %" PRId64 ", n %" PRId64 ", k %" PRId64, m, n, k);
    tn_matmul_args args = {.m = m,
                           .n = n,
                           .k = k,
                           .activation = like->activation,
                           .transpose_a = like->transpose_a,
                           .transpose_b = like->transpose_b,
                           .activation_gradient = like->activation_gradient,
                           .quantization = {.shift = like->shift, .rounding = like->rounding}};
    args.out = draw(trial, "out", like->out, m, n, like->in_place ? 1 : NAN);
    args.preactivation = draw(trial, "preactivation", like->preactivation, m, n, like->activation_gradient ? 1 : NAN);
    args.a = draw(trial, "a", like->a, a_rows, m + k - a_rows, 1);
    args.b = like->b == TN_4_BIT ? tn_trial_codes(trial, n * k, b_columns, size, &args.quantization)
                                 : draw(trial, "b", like->b, b_rows, b_columns, size);
    args.bias = draw(trial, "bias", like->bias, 1, n, 1);
    args.addend = like->in_place ? args.out : draw(trial, "addend", like->addend, m, n, 1);
    return args;
}

static tn_status probe_product(tn_trial *trial, const void *form) {
    const tn_matmul_args args = draw_product(trial, form);
    TN_TRY(trial->device->error->status);
    return tn_cuda_matmul(trial->device, &args);
}

static tn_status probe_group(tn_trial *trial, const void *form) {
    tn_matmul_args products[2];
    for (int64_t i = 0; i < TN_COUNT(products); i++) products[i] = draw_product(trial, form);
    TN_TRY(trial->device->error->status);
    return tn_cuda_grouped_matmul(trial->device, &(tn_grouped_matmul_args){products, TN_COUNT(products)});
}

static product_form form_of(const tn_matmul_args *args, int64_t m, int64_t n, int64_t k) {
    const bool coded = args->b.dtype == TN_4_BIT;
    return (product_form){(int32_t)m,
                          (int32_t)n,
                          (int32_t)k,
                          args->out.dtype,
                          type_of(args->preactivation),
                          args->a.dtype,
                          args->b.dtype,
                          type_of(args->bias),
                          type_of(args->addend),
                          args->activation,
                          args->activation_gradient,
                          args->transpose_a,
                          args->transpose_b,
                          args->addend.data == args->out.data,
                          coded ? args->quantization.shift : 0,
                          coded ? args->quantization.rounding : 0};
}

tn_status tn_vet_product(tn_device *device, tn_fast_path path, const tn_matmul_args *args, int64_t m, int64_t n,
                         int64_t k, bool *fast) {
    const product_form form = form_of(args, m, n, k);
    return tn_vet(device, path, probe_product, &form, sizeof form, fast);
}

tn_status tn_vet_group(tn_device *device, tn_fast_path path, const tn_matmul_args *args, int64_t m, int64_t n,
                       int64_t k, bool *fast) {
    const product_form form = form_of(args, m, n, k);
    return tn_vet(device, path, probe_group, &form, sizeof form, fast);
}

typedef struct sums_form {
    tn_dtype dtype;
    int32_t of_a, adds;
} sums_form;

static tn_status probe_sums(tn_trial *trial, const void *form) {
    enum { M = 40, N = 72, K = 136 };
    const sums_form *like = form;
    trial->dtype = like->dtype, trial->truncations = K / 8.0 + sqrt(K);
    snprintf(trial->shape, sizeof trial->shape, "m %d, n %d, k %d", M, N, K);
    tn_matmul_args product = {.m = M, .n = N, .k = K, .transpose_a = true};
    product.a = draw(trial, "a", like->dtype, K, M, 1);
    product.b = draw(trial, "b", like->dtype, K, N, 1);
    product.out = draw(trial, "out", TN_F32, M, N, like->adds ? 1 : NAN);
    if (like->adds) product.addend = product.out;
    tn_sum_rows_args sums = {.x = like->of_a ? product.a : product.b, K, like->of_a ? M : N};
    sums.out = draw(trial, "sums", TN_F32, 1, sums.columns, NAN);
    TN_TRY(trial->device->error->status);
    return tn_cuda_matmul_with_sums(trial->device, &(tn_matmul_with_sums_args){product, sums});
}

tn_status tn_vet_sums(tn_device *device, const tn_matmul_with_sums_args *args, bool *fast) {
    const tn_matmul_args *product = &args->product;
    const sums_form form = {product->a.dtype, args->sums.x.data == product->a.data, product->addend.data != NULL};
    return tn_vet(device, TN_FAST_bias_gradient, probe_sums, &form, sizeof form, fast);
}

typedef struct attention_form {
    tn_dtype dtype;
    int32_t head_size, grouped, causal, windowed, dropout, capped, biased, samples, length;
} attention_form;

static tn_status probe_attention(tn_trial *trial, const void *form) {
    enum { MOST_ROWS = 512, WINDOW = 70 };
    const attention_form *like = form;
    const int64_t rows = (int64_t)like->samples * like->length;
    const int64_t heads = like->grouped ? 2 : 1, width = heads * like->head_size;
    trial->dtype = like->dtype, trial->roundings = 6;
    snprintf(trial->shape, sizeof trial->shape, "head size %" PRId32, like->head_size);
    tn_attention_backward_args args = {.forward = {.samples = like->samples,
                                                   .length = like->length,
                                                   .heads = heads,
                                                   .kv_heads = 1,
                                                   .head_size = like->head_size,
                                                   .causal = like->causal,
                                                   .scale = 1 / sqrtf((float)like->head_size),
                                                   .soft_cap = like->capped ? 2 : 0}};
    tn_attention_args *forward = &args.forward;
    int32_t first_keys[MOST_ROWS];
    for (int32_t i = 0; i < rows; i++) first_keys[i] = (int32_t)tn_max(i % like->length - WINDOW, 0);
    if (like->windowed) forward->first_key = tn_trial_array(trial, "first_key", TN_I32, rows, first_keys);
    if (like->dropout)
        forward->dropout =
            (tn_dropout){0.25F, 1, tn_trial_array(trial, "sample_keys", TN_I64, 2, (int64_t[]){2, 3}), 0};
    forward->key_bias = draw(trial, "key_bias", like->biased ? TN_F32 : 0, 1, heads * rows, 1).data;
    forward->q = draw(trial, "q", like->dtype, rows, width, 1);
    forward->k = draw(trial, "k", like->dtype, rows, like->head_size, 1);
    forward->v = draw(trial, "v", like->dtype, rows, like->head_size, 1);
    forward->out = draw(trial, "out", like->dtype, rows, width, NAN);
    forward->log_sum_exp = draw(trial, "log_sum_exp", TN_F32, 1, heads * rows, NAN).data;
    args.out_gradient = draw(trial, "out_gradient", like->dtype, rows, width, 1);
    args.q_gradient = draw(trial, "q_gradient", like->dtype, rows, width, NAN);
    args.k_gradient = draw(trial, "k_gradient", like->dtype, rows, like->head_size, NAN);
    args.v_gradient = draw(trial, "v_gradient", like->dtype, rows, like->head_size, NAN);
    TN_TRY(trial->device->error->status);
    TN_TRY(tn_cuda_attention(trial->device, forward));
    return tn_cuda_attention_backward(trial->device, &args);
}

tn_status tn_vet_attention(tn_device *device, tn_fast_path path, const tn_attention_args *args, bool *fast) {
    // Ours get two whole tiles and a part of one. cuDNN takes only round lengths, and must be told of the samples'
    // stride.
    const bool cudnn = path == TN_FAST_cudnn;
    const attention_form form = {args->q.dtype,       (int32_t)args->head_size, args->heads > args->kv_heads,
                                 args->causal,        args->first_key != NULL,  args->dropout.probability > 0,
                                 args->soft_cap != 0, args->key_bias != NULL,   cudnn ? 2 : 1,
                                 cudnn ? 256 : 136};
    return tn_vet(device, path, probe_attention, &form, sizeof form, fast);
}

// Its keys fill more than one span.
static tn_status probe_cached_attention(tn_trial *trial, const void *form) {
    enum { HEADS = 3, PLACES = 300 };
    const attention_form *like = form;
    trial->dtype = like->dtype, trial->roundings = 2;
    snprintf(trial->shape, sizeof trial->shape, "head size %" PRId32, like->head_size);
    tn_cached_attention_args args = {.samples = 1,
                                     .heads = HEADS,
                                     .kv_heads = 1,
                                     .head_size = like->head_size,
                                     .capacity = PLACES,
                                     .window = PLACES,
                                     .scale = 4 / sqrtf((float)like->head_size), // so that a few keys stand out
                                     .soft_cap = like->capped ? 8 : 0};
    args.runs = tn_trial_array(trial, "runs", TN_I32, 4, &(tn_key_runs){100, 200, 3, 90});
    args.key_bias = draw(trial, "key_bias", like->biased ? TN_F32 : 0, 1, (int64_t)HEADS * PLACES, 1).data;
    args.q = draw(trial, "q", like->dtype, 1, HEADS * args.head_size, 1);
    args.k = draw(trial, "k", like->dtype, PLACES, args.head_size, 1);
    args.v = draw(trial, "v", like->dtype, PLACES, args.head_size, 1);
    args.out = draw(trial, "out", like->dtype, 1, HEADS * args.head_size, NAN);
    TN_TRY(trial->device->error->status);
    return tn_cuda_cached_attention(trial->device, &args);
}

tn_status tn_vet_cached_attention(tn_device *device, const tn_cached_attention_args *args, bool *fast) {
    const attention_form form = {args->q.dtype, (int32_t)args->head_size, .capped = args->soft_cap != 0,
                                 .biased = args->key_bias != NULL};
    return tn_vet(device, TN_FAST_decoding, probe_cached_attention, &form, sizeof form, fast);
}

typedef struct convolution_form {
    tn_dtype out, images, filters;
    int32_t role, thin;
} convolution_form;

static tn_status probe_convolution(tn_trial *trial, const void *form) {
    const convolution_form *like = form;
    const int64_t channels = like->thin ? 64 : 72;
    tn_convolution_args args = {
        .windows = {1, channels, {9, 3, 1, 1, 9}, {17, 3, 2, 1, 9}}, channels, (tn_convolution_role)like->role};
    const int64_t width = tn_window_elements(&args.windows), windows = tn_count_windows(&args.windows);
    trial->dtype = like->role == TN_CONVOLVE ? like->images : like->out;
    trial->roundings = 3, trial->truncations = (double)width / 8 + sqrt((double)width);
    snprintf(trial->shape, sizeof trial->shape, "%" PRId64 " channels", channels);
    args.out = draw(trial, "out", like->out, 1, windows * channels, 1);
    args.images = draw(trial, "images", like->images, 1, tn_count_pixels(&args.windows) * channels, 1);
    args.filters = draw(trial, "filters", like->filters, 1, channels * width, 1 / sqrt((double)width));
    args.out.stride = args.images.stride = channels, args.filters.stride = width;
    TN_TRY(trial->device->error->status);
    return tn_cuda_convolution(trial->device, &args);
}

tn_status tn_vet_convolution(tn_device *device, const tn_convolution_args *args, bool *fast) {
    const convolution_form form = {args->out.dtype, args->images.dtype, args->filters.dtype, args->role,
                                   (args->role == TN_IMAGES_GRADIENT ? args->windows.channels : args->outputs) <=
                                       TN_CUDA_THIN};
    return tn_vet(device, TN_FAST_convolution, probe_convolution, &form, sizeof form, fast);
}
