// Each differentiable op of the reference as a function from one flat fp64 array to another, whose backward pass is
// held against central differences.
#include <inttypes.h>

#include "kernels/harness/harness.h"

enum { SIZE = 256, ROWS = 6, COLUMNS = 5, BLOCK = ROWS * COLUMNS };

typedef struct function_call {
    tn_device *device;
    int32_t variant;
    double x[SIZE], y[SIZE];                   // forward
    double y_gradient[SIZE], x_gradient[SIZE]; // backward; x_gradient starts as zero
} function_call;

static tn_matrix doubles(double *data, int64_t stride) { return (tn_matrix){data, TN_F64, stride}; }

static const uint64_t sample_keys[] = {11, 22};
static const tn_dropout some_dropout = {0.3F, 7, sample_keys, 0};

// activation(a b + bias), with b square. Its backward pass uses both transposes and the gradient epilogue.
static tn_status linear(function_call *call) {
    double preactivation[BLOCK], of_product[BLOCK], identity[COLUMNS * COLUMNS] = {0};
    for (int64_t i = 0; i < COLUMNS; i++) identity[i * COLUMNS + i] = 1;
    const tn_matrix a = doubles(call->x, COLUMNS), b = doubles(call->x + BLOCK, COLUMNS);
    const tn_matrix before = doubles(preactivation, COLUMNS), gradient = doubles(of_product, COLUMNS);
    const tn_matmul_args products[] = {{doubles(call->y, COLUMNS), before, a, b, doubles(call->x + 2L * BLOCK, 0),
                                        .m = ROWS, .n = COLUMNS, .k = COLUMNS, .activation = TN_GELU},
                                       {gradient, before, doubles(call->y_gradient, COLUMNS),
                                        doubles(identity, COLUMNS), .m = ROWS, .n = COLUMNS, .k = COLUMNS,
                                        .activation = TN_GELU, .activation_gradient = true},
                                       {doubles(call->x_gradient, COLUMNS), .a = gradient, .b = b, .m = ROWS,
                                        .n = COLUMNS, .k = COLUMNS, .transpose_b = true},
                                       {doubles(call->x_gradient + BLOCK, COLUMNS), .a = a, .b = gradient, .m = COLUMNS,
                                        .n = COLUMNS, .k = ROWS, .transpose_a = true}};
    for (int64_t i = 0; i < TN_COUNT(products); i++) TN_TRY(TN_LAUNCH(call->device, matmul, &products[i]));
    const tn_sum_rows_args bias = {doubles(call->x_gradient + 2L * BLOCK, 0), gradient, ROWS, COLUMNS, false};
    return TN_LAUNCH(call->device, sum_rows, &bias);
}

static tn_status activation(function_call *call) {
    const tn_matrix x = doubles(call->x, 0);
    tn_map_args args = {doubles(call->y, 0), x, x, 1, SIZE, TN_MAP_ACTIVATE, 0, call->variant};
    TN_TRY(TN_LAUNCH(call->device, map, &args));
    args.function = TN_MAP_ACTIVATION_GRADIENT;
    args.out = doubles(call->x_gradient, 0);
    args.a = doubles(call->y_gradient, 0);
    return TN_LAUNCH(call->device, map, &args);
}

static tn_status gate(function_call *call) {
    const tn_gate_backward_args args = {doubles(call->x_gradient, COLUMNS),
                                        doubles(call->x_gradient + BLOCK, COLUMNS),
                                        doubles(call->y_gradient, COLUMNS),
                                        {doubles(call->y, COLUMNS), doubles(call->x, COLUMNS),
                                         doubles(call->x + BLOCK, COLUMNS), ROWS, COLUMNS, TN_SILU}};
    TN_TRY(TN_LAUNCH(call->device, gate, &args.forward));
    return TN_LAUNCH(call->device, gate_backward, &args);
}

static tn_status rotary(function_call *call) {
    static const float turns[] = {1, 1, 0, 0, 0.6F, -0.28F, 0.8F, 0.96F};
    tn_rotary_args args = {doubles(call->y, 8), doubles(call->x, 8), turns, NULL, ROWS, 2, 2, 4, false};
    TN_TRY(TN_LAUNCH(call->device, rotary, &args));
    args.out.data = call->x_gradient;
    args.x.data = call->y_gradient;
    args.inverse = true;
    return TN_LAUNCH(call->device, rotary, &args);
}

static tn_status dropout(function_call *call) {
    tn_dropout_args args = {
        doubles(call->y, COLUMNS), doubles(call->x, COLUMNS), 2L * ROWS, ROWS, COLUMNS, some_dropout, 0};
    TN_TRY(TN_LAUNCH(call->device, dropout, &args));
    args.out.data = call->x_gradient;
    args.x.data = call->y_gradient;
    return TN_LAUNCH(call->device, dropout, &args);
}

static tn_status row_sum(function_call *call) {
    tn_row_sum_args args = {doubles(call->y, 1), doubles(call->x, COLUMNS), ROWS, COLUMNS};
    TN_TRY(TN_LAUNCH(call->device, row_sum, &args));
    args.sums.data = call->y_gradient;
    args.x.data = call->x_gradient;
    return TN_LAUNCH(call->device, row_sum_backward, &args);
}

// Two images of 5 x 4 x 2, with windows that overlap and reach into the padding.
static const tn_image_windows some_windows = {2, 2, {5, 3, 2, 1, 3}, {4, 2, 1, 0, 3}};

static tn_status unfold(function_call *call) {
    tn_unfold_args args = {doubles(call->y, 12), doubles(call->x, 8), some_windows, 1, 4};
    TN_TRY(TN_LAUNCH(call->device, unfold, &args));
    args.band.data = call->y_gradient;
    args.images.data = call->x_gradient;
    return TN_LAUNCH(call->device, fold, &args);
}

// Of three filters, which follow the images' 80 elements.
static tn_status convolution(function_call *call) {
    tn_convolution_args args = {doubles(call->y, 3), doubles(call->x, 2), doubles(call->x + 80, 12),
                                .windows = some_windows, 3};
    TN_TRY(TN_LAUNCH(call->device, convolution, &args));
    args.out.data = call->y_gradient;
    tn_convolution_args of_images = args, of_filters = args;
    of_images.role = TN_IMAGES_GRADIENT, of_images.images.data = call->x_gradient;
    of_filters.role = TN_FILTERS_GRADIENT, of_filters.filters.data = call->x_gradient + 80;
    TN_TRY(TN_LAUNCH(call->device, convolution, &of_images));
    return TN_LAUNCH(call->device, convolution, &of_filters);
}

static tn_status max_pool(function_call *call) {
    uint8_t places[SIZE];
    double apart[SIZE]; // so that no step changes which is largest
    for (int64_t i = 0; i < SIZE; i++) apart[i] = call->x[i] + (double)(i * 37 % 83 * 16);
    tn_max_pool_args args = {doubles(call->y, 6), places, doubles(apart, 8), some_windows};
    TN_TRY(TN_LAUNCH(call->device, max_pool, &args));
    args.out.data = call->y_gradient;
    args.images.data = call->x_gradient;
    return TN_LAUNCH(call->device, max_pool_backward, &args);
}

// In variant 0 the moments are constants.
static tn_status batch_norm(function_call *call) {
    float mean[COLUMNS], variance[COLUMNS], weight[COLUMNS], bias[COLUMNS];
    for (int64_t j = 0; j < COLUMNS; j++) {
        weight[j] = (float)call->x[BLOCK + j], bias[j] = (float)call->x[2L * BLOCK + j];
        mean[j] = 0.5F, variance[j] = 2;
    }
    const tn_matrix x = doubles(call->x, COLUMNS);
    const tn_batch_norm_backward_args args = {
        doubles(call->x_gradient, COLUMNS),
        doubles(call->x_gradient + BLOCK, 0),
        doubles(call->x_gradient + 2L * BLOCK, 0),
        .own_moments = call->variant,
        doubles(call->y_gradient, COLUMNS),
        {doubles(call->y, COLUMNS), x, .mean = mean, variance, weight, bias, ROWS, COLUMNS, 0.1F, TN_SILU}};
    if (call->variant) TN_TRY(TN_LAUNCH(call->device, moments, &(tn_moments_args){mean, variance, x, ROWS, COLUMNS}));
    TN_TRY(TN_LAUNCH(call->device, batch_norm, &args.forward));
    return TN_LAUNCH(call->device, batch_norm_backward, &args);
}

static tn_status softmax(function_call *call) {
    const tn_softmax_backward_args args = {doubles(call->x_gradient, COLUMNS),
                                           doubles(call->y_gradient, COLUMNS),
                                           {doubles(call->y, COLUMNS), doubles(call->x, COLUMNS), ROWS, COLUMNS}};
    TN_TRY(TN_LAUNCH(call->device, softmax, &args.forward));
    return TN_LAUNCH(call->device, softmax_backward, &args);
}

static tn_status embedding(function_call *call) {
    static const int32_t ids[ROWS] = {3, 0, 3, 5, 3, 1}, order[ROWS] = {1, 5, 0, 2, 4, 3};
    tn_gather_args args = {doubles(call->y, COLUMNS), doubles(call->x, COLUMNS), ids, ROWS, COLUMNS, order};
    TN_TRY(TN_LAUNCH(call->device, gather, &args));
    args.x.data = call->y_gradient;
    args.table.data = call->x_gradient;
    return TN_LAUNCH(call->device, scatter, &args);
}

static tn_status layer_norm(function_call *call) {
    float statistics[2 * ROWS];
    const tn_layer_norm_backward_args args = {
        doubles(call->x_gradient, COLUMNS), doubles(call->x_gradient + BLOCK, 0),
        doubles(call->x_gradient + BLOCK + COLUMNS, 0), .out_gradient = doubles(call->y_gradient, COLUMNS),
        .forward = {doubles(call->y, COLUMNS), statistics, doubles(call->x, COLUMNS), doubles(call->x + BLOCK, 0),
                    doubles(call->x + BLOCK + COLUMNS, 0), ROWS, COLUMNS, 0.01F, call->variant}};
    TN_TRY(TN_LAUNCH(call->device, layer_norm, &args.forward));
    return TN_LAUNCH(call->device, layer_norm_backward, &args);
}

// Two heads that share keys and values. The variant adds the causal mask, documents and dropout.
static tn_status attention(function_call *call) {
    enum { HEAD = 3, KEYS = 2 * HEAD, VALUES = 3 * HEAD, WIDTH = 4 * HEAD };
    static const int32_t first_keys[2 * ROWS] = {0, 0, 0, 3, 3, 3, 0, 0, 0, 1, 2, 3};
    static const float key_bias[2 * 2 * ROWS] = {0.5F, -1, 0, 2, 0, 0.3F, 1};
    float log_sum_exp[2 * 2 * ROWS];
    tn_attention_backward_args args = {doubles(call->x_gradient, WIDTH), doubles(call->x_gradient + KEYS, WIDTH),
                                       doubles(call->x_gradient + VALUES, WIDTH), doubles(call->y_gradient, KEYS),
                                       .forward = {doubles(call->y, KEYS), log_sum_exp, doubles(call->x, WIDTH),
                                                   doubles(call->x + KEYS, WIDTH), doubles(call->x + VALUES, WIDTH),
                                                   .samples = 2, .length = ROWS, .heads = 2, .kv_heads = 1,
                                                   .head_size = HEAD, .scale = 0.6F}};
    if (call->variant) {
        args.forward.causal = true;
        args.forward.first_key = first_keys;
        args.forward.dropout = some_dropout;
        args.forward.soft_cap = 0.7F;
        args.forward.key_bias = key_bias;
    }
    TN_TRY(TN_LAUNCH(call->device, attention, &args.forward));
    return TN_LAUNCH(call->device, attention_backward, &args);
}

static tn_status cross_entropy(function_call *call) {
    static const int32_t labels[2 * ROWS] = {0, 1, 2, 2, 4, 0, 0, 0, 3, 1, 1, 4};
    static const float weights[2 * ROWS] = {0.3F, 0.7F, 0.5F, 0.5F, 1, 0, 0, 0, 0.1F, 0.2F, 0, 1};
    float losses[ROWS], log_sum_exp[ROWS];
    int32_t argmax[ROWS];
    const float seed = (float)call->y_gradient[0];
    const tn_cross_entropy_backward_args args = {doubles(call->x_gradient, COLUMNS),
                                                 &seed,
                                                 {losses,
                                                  log_sum_exp,
                                                  argmax,
                                                  doubles(call->x, COLUMNS),
                                                  {labels, weights, 2},
                                                  ROWS,
                                                  COLUMNS,
                                                  .smoothing = 0.1F},
                                                 false};
    TN_TRY(TN_LAUNCH(call->device, cross_entropy, &args.forward));
    for (int64_t i = 0; i < ROWS; i++) call->y[0] += losses[i];
    return TN_LAUNCH(call->device, cross_entropy_backward, &args);
}

static const struct {
    const char *name;
    tn_status (*run)(function_call *call);
    int32_t variant;
} functions[] = {
    {"linear", linear, 0},
    {"gelu", activation, TN_GELU},
    {"gelu_tanh", activation, TN_GELU_TANH},
    {"relu", activation, TN_RELU},
    {"silu", activation, TN_SILU},
    {"gate", gate, 0},
    {"rotary", rotary, 0},
    {"dropout", dropout, 0},
    {"row_sum", row_sum, 0},
    {"unfold", unfold, 0},
    {"convolution", convolution, 0},
    {"max_pool", max_pool, 0},
    {"batch_norm", batch_norm, 1},
    {"batch_norm_in_evaluation", batch_norm, 0},
    {"softmax", softmax, 0},
    {"embedding", embedding, 0},
    {"layer_norm", layer_norm, 0},
    {"rms_norm", layer_norm, 1},
    {"attention", attention, 0},
    {"masked_attention", attention, 1},
    {"cross_entropy", cross_entropy, 0},
};

const char *tn_harness_gradient_name(int64_t gradient) {
    return gradient < TN_COUNT(functions) ? functions[gradient].name : NULL;
}

tn_status tn_harness_check_gradient(tn_device *reference, int64_t gradient) {
    // Cross-entropy's losses are fp32, which rules out a smaller step.
    const double step = 0x1p-9, tolerance = 2e-4;
    function_call start = {.device = reference, .variant = functions[gradient].variant};
    tn_random random = {tn_key_text(0, functions[gradient].name), 0};
    for (int64_t i = 0; i < SIZE; i++) {
        start.x[i] = tn_random_normal(&random);
        start.x[i] += copysign(2 * step, start.x[i]); // clear of ReLU's corner
        start.y_gradient[i] = tn_random_normal(&random);
    }
    function_call exact = start;
    TN_TRY(functions[gradient].run(&exact));
    for (int64_t i = 0; i < SIZE; i++) {
        function_call above = start, below = start;
        above.x[i] += step;
        below.x[i] -= step;
        TN_TRY(functions[gradient].run(&above));
        TN_TRY(functions[gradient].run(&below));
        double slope = 0;
        for (int64_t j = 0; j < SIZE; j++) slope += (above.y[j] - below.y[j]) * start.y_gradient[j] / (2 * step);
        if (!(fabs(slope - exact.x_gradient[i]) <= tolerance * (1 + fabs(slope))))
            return tn_fail(reference->error, "input %" PRId64 " has gradient %.9g, but finite differences give %.9g", i,
                           exact.x_gradient[i], slope);
    }
    return TN_OK;
}
