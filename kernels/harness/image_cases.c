// The cases of the ops that convolutional nets are made of.
#include <stdlib.h>

#include "kernels/harness/cases.h"

// Mostly in the trial's type, since kernels have a way of their own where all operands are fp32.
static tn_matrix draw_matrix(tn_trial *trial, const char *name, int64_t rows, int64_t columns, bool filled) {
    const tn_dtype dtype = tn_trial_between(trial, 0, 3) ? trial->dtype : TN_F32;
    return tn_trial_matrix(trial, name, dtype, rows, columns, filled ? 1 : NAN);
}

// A convolution's windows may lie wholly in the padding, and a pool's may not.
static tn_slide draw_slide(tn_trial *trial, bool pooled) {
    tn_slide slide = {.length = tn_trial_size(trial, 9, 30)};
    slide.size = tn_trial_between(trial, 1, trial->large ? 3 : 7);
    slide.stride = tn_trial_between(trial, 1, 3);
    slide.padding = tn_trial_between(trial, 0, pooled ? slide.size / 2 : slide.size);
    slide.length = tn_max(slide.length, slide.size - 2 * slide.padding);
    slide.count = (slide.length + 2 * slide.padding - slide.size) / slide.stride + 1;
    return slide;
}

static void describe(tn_trial *trial, const tn_image_windows *all) {
    DESCRIBE(trial, "%" PRId64 " x %" PRId64 " x %" PRId64 " x %" PRId64 ", windows of %" PRId64 " x %" PRId64,
             all->samples, all->down.length, all->across.length, all->channels, all->down.size, all->across.size);
}

static tn_image_windows draw_windows(tn_trial *trial, bool pooled) {
    static const tn_image_windows resnet[] = {{2, 64, {112, 3, 2, 1, 56}, {112, 3, 2, 1, 56}},
                                              {2, 3, {224, 7, 2, 3, 112}, {224, 7, 2, 3, 112}},
                                              {8, 256, {14, 3, 1, 1, 14}, {14, 3, 1, 1, 14}}};
    tn_image_windows all = {.samples = tn_trial_between(trial, 1, 3)};
    all.channels = tn_trial_size(trial, 35, 70);
    all.down = draw_slide(trial, pooled);
    all.across = draw_slide(trial, pooled);
    if (trial->real) all = REAL(trial, resnet);
    describe(trial, &all);
    return all;
}

static tn_matrix draw_images(tn_trial *trial, const tn_image_windows *all, bool filled) {
    return draw_matrix(trial, "images", all->samples * all->down.length, all->across.length * all->channels, filled);
}

static tn_unfold_args draw_band(tn_trial *trial, bool filled) {
    tn_unfold_args args = {.windows = draw_windows(trial, false)};
    const tn_image_windows *all = &args.windows;
    args.lines = tn_trial_between(trial, 1, all->samples * all->down.count);
    args.first_line = tn_trial_between(trial, 0, all->samples * all->down.count - args.lines);
    args.band = draw_matrix(trial, "band", args.lines * all->across.count,
                            all->down.size * all->across.size * all->channels, filled);
    args.images = draw_images(trial, all, true);
    return args;
}

tn_status tn_case_unfold(tn_trial *trial) {
    const tn_unfold_args args = draw_band(trial, false);
    return TN_TRIAL_RUN(trial, unfold, &args);
}

tn_status tn_case_fold(tn_trial *trial) {
    const tn_fold_args args = draw_band(trial, true);
    return TN_TRIAL_RUN(trial, fold, &args);
}

static tn_matrix draw_gapless(tn_trial *trial, const char *name, tn_dtype dtype, int64_t rows, int64_t columns,
                              double deviation) {
    return (tn_matrix){tn_trial_matrix(trial, name, dtype, 1, rows * columns, deviation).data, dtype, columns};
}

// One operand is scaled so that the result's size is about 1.
static tn_status convolve(tn_trial *trial, tn_convolution_args args) {
    const tn_image_windows *all = &args.windows;
    const int64_t width = tn_window_elements(all), windows = tn_count_windows(all);
    const int64_t terms = (int64_t[]){width, all->down.size * all->across.size * args.outputs, windows}[args.role];
    const double small = 1 / sqrt((double)terms);
    const bool forward = args.role == TN_CONVOLVE, of_filters = args.role == TN_FILTERS_GRADIENT;
    args.accumulate = args.role == TN_IMAGES_GRADIENT && tn_trial_coin(trial);
    args.out = draw_gapless(trial, "out", trial->dtype, windows, args.outputs, forward ? NAN : 1);
    args.images = draw_gapless(trial, "images", trial->dtype, tn_count_pixels(all), all->channels,
                               of_filters                   ? small
                               : forward || args.accumulate ? 1
                                                            : NAN);
    args.filters = draw_gapless(trial, "filters", of_filters ? TN_F32 : trial->dtype, args.outputs, width,
                                of_filters ? NAN : small);
    if (forward && tn_trial_coin(trial)) args.bias = draw_matrix(trial, "bias", 1, args.outputs, true);
    return TN_TRIAL_RUN(trial, convolution, &args);
}

tn_status tn_case_convolution(tn_trial *trial) {
    // A GPU's large tiles, its split sums, and a first layer.
    static const tn_convolution_args forms[] = {{.windows = {2, 72, {9, 3, 2, 1, 5}, {8, 1, 1, 0, 8}}, 72},
                                                {.windows = {3, 8, {14, 3, 1, 1, 14}, {13, 3, 1, 1, 13}}, 8},
                                                {.windows = {1, 64, {3, 3, 1, 1, 3}, {5, 3, 2, 1, 3}}, 64},
                                                {.windows = {2, 3, {12, 7, 2, 3, 6}, {11, 7, 2, 3, 6}}, 16}};
    tn_convolution_args args = {.windows = draw_windows(trial, false)};
    if (!trial->real) args.windows.channels = tn_trial_size(trial, 17, 9);
    if (trial->real) args.windows.samples /= 2; // which keeps the reference's time down
    args.outputs = trial->real ? 32 : tn_trial_size(trial, 17, 9);
    trial->forms = TN_COUNT(forms);
    if (trial->form) args = FORM(trial, forms);
    describe(trial, &args.windows);
    const int64_t places = args.windows.down.size * args.windows.across.size;
    tn_trial_allow_for_sums(
        trial, tn_max(places * tn_max(args.windows.channels, args.outputs), tn_count_windows(&args.windows)));
    for (args.role = TN_CONVOLVE; args.role <= TN_FILTERS_GRADIENT; args.role++) TN_TRY(convolve(trial, args));
    return TN_OK;
}

// Half of the time the images have been through ReLU, which makes many values equal.
static tn_status pool(tn_trial *trial, tn_max_pool_args *args) {
    *args = (tn_max_pool_args){.windows = draw_windows(trial, true)};
    const tn_image_windows *all = &args->windows;
    const int64_t lines = all->samples * all->down.count, columns = all->across.count * all->channels;
    args->images = draw_images(trial, all, true);
    args->out = draw_matrix(trial, "out", lines, columns, false);
    args->places = tn_trial_array(trial, "places", TN_U8, lines * columns, NULL);
    const tn_map_args relu = {args->images,
                              args->images,
                              .rows = all->samples * all->down.length,
                              .columns = all->across.length * all->channels,
                              .function = TN_MAP_ACTIVATE,
                              .activation = TN_RELU};
    if (tn_trial_coin(trial)) TN_TRY(TN_TRIAL_RUN(trial, map, &relu));
    return TN_TRIAL_RUN(trial, max_pool, args);
}

tn_status tn_case_max_pool(tn_trial *trial) { return pool(trial, &(tn_max_pool_args){0}); }

tn_status tn_case_max_pool_backward(tn_trial *trial) {
    tn_max_pool_backward_args args;
    TN_TRY(pool(trial, &args));
    const tn_image_windows *all = &args.windows;
    args.out =
        draw_matrix(trial, "out_gradient", all->samples * all->down.count, all->across.count * all->channels, true);
    args.images = draw_images(trial, all, false);
    return TN_TRIAL_RUN(trial, max_pool_backward, &args);
}

static void draw_pixels(tn_trial *trial, int64_t *rows, int64_t *columns) {
    static const int64_t resnet[][2] = {{25088, 64}, {1568, 1024}, {392, 2048}};
    const bool tall = tn_trial_coin(trial);
    *rows = tn_trial_size(trial, 150, tall ? 5000 : 300);
    *columns = tn_trial_size(trial, 70, tall ? 20 : 400);
    if (trial->real) *rows = REAL(trial, resnet)[0], *columns = REAL(trial, resnet)[1];
    DESCRIBE(trial, "%" PRId64 " x %" PRId64, *rows, *columns);
}

static const float *draw_between(tn_trial *trial, const char *name, int64_t count, float low, float high) {
    float *values = tn_allocate(trial->device->error, count, sizeof *values);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = low + (high - low) * (float)tn_trial_between(trial, 0, 1000) / 1000;
    const float *array = tn_trial_array(trial, name, TN_F32, count, values);
    free(values);
    return array;
}

// The means are up to 20 deviations, at which a plain sum of squares would be too coarse.
tn_status tn_case_moments(tn_trial *trial) {
    tn_moments_args args;
    draw_pixels(trial, &args.rows, &args.columns);
    args.x = draw_matrix(trial, "x", args.rows, args.columns, true);
    const tn_matrix means = {(float *)draw_between(trial, "means", args.columns, -20, 20), TN_F32, 0};
    TN_TRY(
        TN_TRIAL_RUN(trial, map, (&(tn_map_args){args.x, args.x, means, args.rows, args.columns, TN_MAP_ADD, 0, 0})));
    args.mean = tn_trial_array(trial, "mean", TN_F32, args.columns, NULL);
    args.variance = tn_trial_array(trial, "variance", TN_F32, args.columns, NULL);
    return TN_TRIAL_RUN(trial, moments, &args);
}

static tn_batch_norm_args draw_norm(tn_trial *trial) {
    const int32_t activations[] = {0, 0, TN_RELU, TN_RELU, TN_GELU, TN_GELU_TANH, TN_SILU};
    tn_batch_norm_args args = {.epsilon = 0.01F};
    draw_pixels(trial, &args.rows, &args.columns);
    args.activation = activations[tn_trial_between(trial, 0, TN_COUNT(activations) - 1)];
    args.x = draw_matrix(trial, "x", args.rows, args.columns, true);
    args.mean = draw_between(trial, "mean", args.columns, -1, 1);
    args.variance = draw_between(trial, "variance", args.columns, 0.5F, 2);
    args.weight = draw_between(trial, "weight", args.columns, -1.5F, 1.5F);
    args.bias = draw_between(trial, "bias", args.columns, -1, 1);
    return args;
}

tn_status tn_case_batch_norm(tn_trial *trial) {
    tn_batch_norm_args args = draw_norm(trial);
    if (tn_trial_coin(trial)) args.addend = draw_matrix(trial, "addend", args.rows, args.columns, true);
    args.out = draw_matrix(trial, "out", args.rows, args.columns, false);
    return TN_TRIAL_RUN(trial, batch_norm, &args);
}

static tn_matrix draw_gradient(tn_trial *trial, const char *name, int64_t rows, int64_t columns, bool *accumulate) {
    *accumulate = tn_trial_coin(trial);
    return tn_trial_between(trial, 0, 4) ? draw_matrix(trial, name, rows, columns, *accumulate) : (tn_matrix){0};
}

tn_status tn_case_batch_norm_backward(tn_trial *trial) {
    tn_batch_norm_backward_args args = {.forward = draw_norm(trial)};
    const int64_t rows = args.forward.rows, columns = args.forward.columns;
    args.own_moments = tn_trial_between(trial, 0, 3) > 0;
    args.out_gradient = draw_matrix(trial, "out_gradient", rows, columns, true);
    args.x_gradient = draw_gradient(trial, "x_gradient", rows, columns, &args.accumulate_x);
    args.weight_gradient = draw_gradient(trial, "weight_gradient", 1, columns, &args.accumulate_weight);
    args.bias_gradient = draw_gradient(trial, "bias_gradient", 1, columns, &args.accumulate_bias);
    return TN_TRIAL_RUN(trial, batch_norm_backward, &args);
}
