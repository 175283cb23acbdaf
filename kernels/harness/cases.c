// The cases of the ops that work on elements and rows, and of the losses and the optimizers.
#include "kernels/harness/cases.h"

static const int32_t *draw_ids(tn_trial *trial, const char *name, int64_t count, int64_t limit) {
    int32_t ids[MOST_ROWS * MOST_LABELS];
    for (int64_t i = 0; i < count; i++) ids[i] = (int32_t)tn_trial_between(trial, 0, limit - 1);
    return tn_trial_array(trial, name, TN_I32, count, ids);
}

static tn_targets draw_targets(tn_trial *trial, int64_t rows, int64_t classes) {
    tn_targets targets = {.per_row = tn_trial_between(trial, 0, MOST_LABELS)};
    if (!targets.per_row) return targets;
    float weights[MOST_ROWS * MOST_LABELS];
    for (int64_t i = 0; i < rows * targets.per_row; i++) weights[i] = (float)tn_trial_between(trial, 0, 3) / 3;
    targets.labels = draw_ids(trial, "labels", rows * targets.per_row, classes);
    targets.weights = tn_trial_array(trial, "weights", TN_F32, rows * targets.per_row, weights);
    return targets;
}

// Roots and logarithms get positive values, and the others some that are equal.
static tn_status map_elements(tn_trial *trial) {
    tn_map_args args = {.rows = tn_trial_size(trial, 20, 6), .factor = 0.5F};
    args.columns = tn_trial_size(trial, 40, 700);
    const tn_matrix a = mixed(trial, "a", args.rows, args.columns, true),
                    b = mixed(trial, "b", args.rows, args.columns, true);
    DESCRIBE(trial, "%" PRId64 " x %" PRId64 ", the untuned functions", args.rows, args.columns);
    const tn_matrix positive = tn_trial_matrix(trial, "absolute", TN_F32, args.rows, args.columns, NAN);
    TN_TRY(TN_TRIAL_RUN(trial, map, (&(tn_map_args){positive, a, .rows = args.rows, args.columns, TN_MAP_ABS, 0, 0})));
    for (args.function = TN_MAP_DIVIDE; args.function <= TN_MAP_COS; args.function++) {
        args.a = args.function == TN_MAP_LOG || args.function == TN_MAP_SQRT ? positive : a;
        args.b = args.function == TN_MAP_EXCEEDS ? positive : b;
        args.out = tn_trial_matrix(trial, "out", TN_F32, args.rows, args.columns, NAN);
        TN_TRY(TN_TRIAL_RUN(trial, map, &args));
    }
    return TN_OK;
}

tn_status tn_case_fill(tn_trial *trial) {
    tn_fill_args args = {.count = tn_trial_size(trial, 100, 9000), .mean = 0.25F};
    args.key = tn_random_bits(&trial->random);
    args.first = (uint64_t)tn_trial_between(trial, 0, 99);
    args.deviation = (float)tn_trial_between(trial, 0, 2);
    args.uniform = tn_trial_coin(trial);
    args.out = floats(trial, "out", args.count, NAN);
    return TN_TRIAL_RUN(trial, fill, &args);
}

static tn_top_k_args draw_top_k(tn_trial *trial) {
    tn_top_k_args args = {.rows = tn_trial_size(trial, 9, 40)};
    float x[MOST_ROWS];
    args.width = tn_trial_size(trial, 20, MOST_ROWS / 40);
    args.k = tn_trial_between(trial, 1, args.width);
    for (int64_t i = 0; i < args.rows * args.width; i++) {
        const int64_t drawn = tn_trial_between(trial, -9, 9);
        x[i] = drawn == 9 ? NAN : drawn == -9 ? -0.0F : drawn == -8 ? -INFINITY : (float)drawn;
    }
    args.x = tn_trial_array(trial, "x", TN_F32, args.rows * args.width, x);
    args.values = floats(trial, "values", args.rows * args.k, NAN);
    args.columns = tn_trial_array(trial, "columns", TN_I32, args.rows * args.k, NULL);
    return args;
}

tn_status tn_case_top_k(tn_trial *trial) {
    const tn_top_k_args args = draw_top_k(trial);
    return TN_TRIAL_RUN(trial, top_k, &args);
}

tn_status tn_case_top_k_backward(tn_trial *trial) {
    const tn_top_k_args forward = draw_top_k(trial);
    tn_top_k_backward_args args = {.columns = forward.columns, forward.rows, forward.k};
    args.x_gradient = mixed(trial, "x_gradient", args.rows, forward.width, true);
    args.value_gradients = mixed(trial, "value_gradients", args.rows, args.k, true);
    TN_TRY(TN_TRIAL_RUN(trial, top_k, &forward));
    return TN_TRIAL_RUN(trial, top_k_backward, &args);
}

static tn_status code_blocks(tn_trial *trial, bool decoding) {
    tn_encode_blocks_args args = {.count = tn_trial_size(trial, 100, 3000)};
    float levels[TN_BYTE_LEVELS];
    for (int i = 0; i < TN_BYTE_LEVELS; i++) levels[i] = powf((float)(i - 127) / 128, 3);
    args.block = tn_trial_size(trial, 30, 256);
    args.levels = tn_trial_array(trial, "levels", TN_F32, TN_BYTE_LEVELS, levels);
    args.values = floats(trial, "values", args.count, tn_trial_between(trial, 0, 5) > 0);
    args.codes = tn_trial_array(trial, "codes", TN_U8, args.count, NULL);
    args.scales = floats(trial, "scales", tn_divide_up(args.count, args.block), NAN);
    TN_TRY(TN_TRIAL_RUN(trial, encode_blocks, &args));
    return decoding ? TN_TRIAL_RUN(trial, decode_blocks, &args) : TN_OK;
}

tn_status tn_case_encode_blocks(tn_trial *trial) { return code_blocks(trial, false); }
tn_status tn_case_decode_blocks(tn_trial *trial) { return code_blocks(trial, true); }

tn_status tn_case_map(tn_trial *trial) {
    if (tn_trial_between(trial, 0, 7) == 0) return map_elements(trial);
    tn_map_args args = {.rows = tn_trial_size(trial, 20, 6), .factor = -0.3F};
    args.columns = tn_trial_size(trial, 150, 10000);
    args.function = (tn_map_function)tn_trial_between(trial, TN_MAP_SCALE, TN_MAP_ACTIVATION_GRADIENT);
    args.activation = (int32_t)tn_trial_between(trial, TN_GELU, TN_SILU);
    DESCRIBE(trial, "%" PRId64 " x %" PRId64 ", function %d", args.rows, args.columns, (int)args.function);
    if (args.function == TN_MAP_POWER) args.factor = (float)tn_trial_between(trial, 1, 2);
    const double deviation = tn_trial_coin(trial) ? 2 : 40; // the larger reaches where exp saturates
    args.a = tn_trial_matrix(trial, "a", either_type(trial), args.rows, args.columns, deviation);
    args.b = tn_trial_matrix(trial, "b", either_type(trial), args.rows, args.columns, deviation);
    if (tn_trial_coin(trial)) args.b.stride = 0;
    args.out = tn_trial_coin(trial) ? args.a : mixed(trial, "out", args.rows, args.columns, false);
    return TN_TRIAL_RUN(trial, map, &args);
}

static tn_gate_args draw_gate(tn_trial *trial) {
    tn_gate_args args = {.activation = (int32_t)tn_trial_between(trial, TN_GELU, TN_SILU)};
    draw_shape(trial, &args.rows, &args.columns);
    args.gate = input(trial, "gate", args.rows, args.columns);
    args.value = input(trial, "value", args.rows, args.columns);
    return args;
}

tn_status tn_case_gate(tn_trial *trial) {
    tn_gate_args args = draw_gate(trial);
    args.out = output(trial, "out", args.rows, args.columns);
    return TN_TRIAL_RUN(trial, gate, &args);
}

tn_status tn_case_gate_backward(tn_trial *trial) {
    tn_gate_backward_args args = {.forward = draw_gate(trial)};
    args.out_gradient = input(trial, "out_gradient", args.forward.rows, args.forward.columns);
    args.gate_gradient = output(trial, "gate_gradient", args.forward.rows, args.forward.columns);
    args.value_gradient = output(trial, "value_gradient", args.forward.rows, args.forward.columns);
    return TN_TRIAL_RUN(trial, gate_backward, &args);
}

tn_status tn_case_rotary(tn_trial *trial) {
    tn_rotary_args args = {.length = tn_trial_size(trial, 9, 200)};
    args.rows = args.length * tn_trial_between(trial, 1, 3);
    args.heads = trial->real ? 32 : tn_trial_between(trial, 1, 3);
    args.head_size = trial->real ? 128 : 2 * tn_trial_size(trial, 40, 64);
    args.inverse = tn_trial_coin(trial);
    DESCRIBE(trial, "%" PRId64 " rows, head size %" PRId64, args.rows, args.head_size);
    args.turns = floats(trial, "turns", args.length * args.head_size, 1);
    if (tn_trial_coin(trial)) args.positions = draw_ids(trial, "positions", args.rows, args.length);
    args.x = input(trial, "x", args.rows, args.heads * args.head_size);
    args.out = tn_trial_coin(trial) ? args.x : output(trial, "out", args.rows, args.heads * args.head_size);
    return TN_TRIAL_RUN(trial, rotary, &args);
}

tn_status tn_case_dropout(tn_trial *trial) {
    const int64_t samples = tn_trial_between(trial, 1, 3);
    tn_dropout_args args = {0};
    draw_shape(trial, &args.positions, &args.columns);
    args.dropout = draw_dropout(trial, samples);
    args.first_row = tn_trial_between(trial, 0, args.positions - 1);
    args.rows = samples * args.positions - args.first_row;
    args.x = input(trial, "x", args.rows, args.columns);
    args.out = output(trial, "out", args.rows, args.columns);
    return TN_TRIAL_RUN(trial, dropout, &args);
}

tn_status tn_case_sum_rows(tn_trial *trial) {
    tn_sum_rows_args args = {.accumulate = tn_trial_coin(trial)};
    draw_shape(trial, &args.rows, &args.columns);
    if (trial->large && !trial->real && tn_trial_coin(trial)) args.rows *= 5, args.columns /= 2; // several chunks
    DESCRIBE(trial, "%" PRId64 " x %" PRId64, args.rows, args.columns);
    args.x = input(trial, "x", args.rows, args.columns);
    args.out = mixed(trial, "out", 1, args.columns, args.accumulate);
    return TN_TRIAL_RUN(trial, sum_rows, &args);
}

// Some rows are as long as a small vocabulary, which a GPU shares among several warps.
static void draw_long_rows(tn_trial *trial, int64_t *rows, int64_t *columns) {
    draw_shape(trial, rows, columns);
    if (trial->large && !trial->real && tn_trial_coin(trial)) *rows = *rows / 32 + 1, *columns *= 15;
    DESCRIBE(trial, "%" PRId64 " x %" PRId64, *rows, *columns);
}

tn_status tn_case_row_sum(tn_trial *trial) {
    tn_row_sum_args args = {0};
    draw_long_rows(trial, &args.rows, &args.columns);
    args.x = tn_trial_matrix(trial, "x", trial->dtype, args.rows, args.columns, 1 / sqrt((double)args.columns));
    args.sums = tn_trial_matrix(trial, "sums", TN_F32, args.rows, 1, NAN);
    return TN_TRIAL_RUN(trial, row_sum, &args);
}

tn_status tn_case_row_sum_backward(tn_trial *trial) {
    tn_row_sum_backward_args args = {0};
    draw_shape(trial, &args.rows, &args.columns);
    args.sums = tn_trial_matrix(trial, "sums", TN_F32, args.rows, 1, 1);
    args.x = output(trial, "x", args.rows, args.columns);
    return TN_TRIAL_RUN(trial, row_sum_backward, &args);
}

// As a mask leaves them: all but the last of each row's scores may be minus infinity, and the rest are far from 0.
static tn_matrix masked_scores(tn_trial *trial, int64_t rows, int64_t columns) {
    float scores[MOST_ROWS];
    for (int64_t i = 0; i < rows * columns; i++) {
        const bool masked = (i + 1) % columns && tn_trial_between(trial, 0, 7);
        scores[i] = masked ? -INFINITY : (float)(tn_random_normal(&trial->random) - 1e6);
    }
    return (tn_matrix){tn_trial_array(trial, "x", TN_F32, rows * columns, scores), TN_F32, columns};
}

static tn_softmax_args draw_softmax(tn_trial *trial) {
    tn_softmax_args args = {0};
    draw_long_rows(trial, &args.rows, &args.columns);
    const double deviation = tn_trial_between(trial, 0, 3) ? 3 : 100; // the larger would overflow a plain exp
    const bool masked = args.rows * args.columns <= MOST_ROWS && tn_trial_between(trial, 0, 3) == 0;
    args.x = masked ? masked_scores(trial, args.rows, args.columns)
                    : tn_trial_matrix(trial, "x", trial->dtype, args.rows, args.columns, deviation);
    args.out = tn_trial_matrix(trial, "out", TN_F32, args.rows, args.columns, NAN);
    return args;
}

tn_status tn_case_softmax(tn_trial *trial) {
    const tn_softmax_args args = draw_softmax(trial);
    return TN_TRIAL_RUN(trial, softmax, &args);
}

tn_status tn_case_softmax_backward(tn_trial *trial) {
    tn_softmax_backward_args args = {.forward = draw_softmax(trial)};
    args.out_gradient = mixed(trial, "out_gradient", args.forward.rows, args.forward.columns, true);
    args.x_gradient = tn_trial_matrix(trial, "x_gradient", TN_F32, args.forward.rows, args.forward.columns, NAN);
    TN_TRY(TN_TRIAL_RUN(trial, softmax, &args.forward));
    return TN_TRIAL_RUN(trial, softmax_backward, &args);
}

tn_status tn_case_reduce(tn_trial *trial) {
    tn_reduce_args args = {.count = tn_trial_size(trial, 300, trial->real ? 10000000 : 200000)};
    DESCRIBE(trial, "%" PRId64, args.count);
    args.x = tn_trial_matrix(trial, "x", trial->dtype, 1, args.count, 1 / sqrt((double)args.count));
    args.out = floats(trial, "out", 1, NAN);
    return TN_TRIAL_RUN(trial, reduce, &args);
}

// As in a model, some tensors of a list are far smaller than the others.
static int64_t draw_count_in_list(tn_trial *trial, int64_t real) {
    const bool small = tn_trial_coin(trial);
    return tn_trial_size(trial, 100, small ? 300 : trial->real ? real : 30000);
}

tn_status tn_case_sum_squares(tn_trial *trial) {
    tn_floats tensors[7];
    tn_sum_squares_args args = {floats(trial, "out", 1, NAN), tensors, tn_trial_between(trial, 1, TN_COUNT(tensors))};
    DESCRIBE(trial, "%" PRId64 " tensors", args.count);
    for (tn_floats *it = tensors; it < tensors + args.count; it++) {
        it->count = draw_count_in_list(trial, 6000000);
        it->values = floats(trial, "values", it->count, 1 / sqrt((double)it->count));
    }
    return TN_TRIAL_RUN(trial, sum_squares, &args);
}

static tn_gather_args draw_gather(tn_trial *trial, bool scatter) {
    tn_gather_args args = {0};
    draw_shape(trial, &args.rows, &args.columns);
    const int64_t table_rows = tn_trial_size(trial, 10, 100);
    int32_t ids[MOST_ROWS], order[MOST_ROWS] = {0}, sorted = 0;
    for (int64_t i = 0; i < args.rows; i++) ids[i] = (int32_t)tn_trial_between(trial, scatter ? 0 : -1, table_rows - 1);
    for (int32_t id = 0; id < table_rows; id++)
        for (int32_t i = 0; i < args.rows; i++)
            if (ids[i] == id) order[sorted++] = i;
    args.ids = tn_trial_array(trial, "ids", TN_I32, args.rows, ids);
    args.order = tn_trial_array(trial, "order", TN_I32, args.rows, order);
    args.table = tn_trial_matrix(trial, "table", scatter ? TN_F32 : either_type(trial), table_rows, args.columns, 1);
    args.x = mixed(trial, "x", args.rows, args.columns, scatter);
    return args;
}

tn_status tn_case_gather(tn_trial *trial) {
    const tn_gather_args args = draw_gather(trial, false);
    return TN_TRIAL_RUN(trial, gather, &args);
}

tn_status tn_case_scatter(tn_trial *trial) {
    tn_scatter_args args = draw_gather(trial, true);
    args.rows -= args.rows > 1 && tn_trial_coin(trial); // so that one is left out
    return TN_TRIAL_RUN(trial, scatter, &args);
}

tn_status tn_case_permute(tn_trial *trial) {
    tn_permute_args args = {.rank = tn_trial_between(trial, 1, 3), .count = 1};
    const int64_t innermost = tn_trial_between(trial, 0, args.rank - 1);
    const int64_t direction = tn_trial_coin(trial) ? 1 : args.rank - 1; // the second leaves neighbours in order
    for (int64_t i = 0; i < args.rank; i++) {
        const int64_t axis = (innermost + i * direction) % args.rank;
        args.strides[axis] = args.count;
        args.count *= args.shape[axis] = tn_trial_size(trial, 20, 40);
    }
    DESCRIBE(trial, "%" PRId64 " elements on %" PRId64 " axes", args.count, args.rank);
    args.x = mixed(trial, "x", 1, args.count, true);
    args.out = mixed(trial, "out", 1, args.count, false);
    return TN_TRIAL_RUN(trial, permute, &args);
}

tn_status tn_case_patches(tn_trial *trial) {
    tn_patches_args args = {.samples = tn_trial_size(trial, 3, 8)};
    args.channels = tn_trial_between(trial, 1, 3);
    const int64_t p = args.patch = tn_trial_size(trial, 7, 20);
    args.height = tn_trial_between(trial, p, 4 * p);
    args.width = tn_trial_between(trial, p, 4 * p);
    DESCRIBE(trial, "%" PRId64 " x %" PRId64 ", patch %" PRId64, args.height, args.width, p);
    args.images = mixed(trial, "images", args.samples * args.channels * args.height, args.width, true);
    args.out = output(trial, "out", args.samples * (args.height / p) * (args.width / p), args.channels * p * p);
    return TN_TRIAL_RUN(trial, patches, &args);
}

static tn_layer_norm_args draw_layer_norm(tn_trial *trial) {
    tn_layer_norm_args args = {.epsilon = 0.1F}; // large enough to matter
    draw_long_rows(trial, &args.rows, &args.columns);
    args.uncentred = tn_trial_coin(trial);
    args.x = input(trial, "x", args.rows, args.columns);
    args.weight = mixed(trial, "weight", 1, args.columns, true);
    if (tn_trial_coin(trial)) args.bias = mixed(trial, "bias", 1, args.columns, true);
    args.out = output(trial, "out", args.rows, args.columns);
    args.statistics = floats(trial, "statistics", 2 * args.rows, NAN);
    return args;
}

tn_status tn_case_layer_norm(tn_trial *trial) {
    const tn_layer_norm_args args = draw_layer_norm(trial);
    return TN_TRIAL_RUN(trial, layer_norm, &args);
}

tn_status tn_case_layer_norm_backward(tn_trial *trial) {
    tn_layer_norm_backward_args args = {.forward = draw_layer_norm(trial)};
    const int64_t rows = args.forward.rows, columns = args.forward.columns, absent = tn_trial_between(trial, 0, 5);
    args.accumulate_x = tn_trial_coin(trial);
    args.accumulate_weight = tn_trial_coin(trial);
    args.accumulate_bias = tn_trial_coin(trial);
    args.out_gradient = input(trial, "out_gradient", rows, columns);
    if (absent != 0) args.x_gradient = mixed(trial, "x_gradient", rows, columns, args.accumulate_x);
    if (absent != 1) args.weight_gradient = mixed(trial, "weight_gradient", 1, columns, args.accumulate_weight);
    if (absent != 2) args.bias_gradient = mixed(trial, "bias_gradient", 1, columns, args.accumulate_bias);
    TN_TRY(TN_TRIAL_RUN(trial, layer_norm, &args.forward));
    return TN_TRIAL_RUN(trial, layer_norm_backward, &args);
}

static tn_cross_entropy_args draw_cross_entropy(tn_trial *trial) {
    tn_cross_entropy_args args = {.smoothing = tn_trial_coin(trial) ? 0.1F : 0};
    draw_long_rows(trial, &args.rows, &args.classes);
    if (trial->aligned && !trial->real && args.classes > 4000) // more than a GPU keeps in shared memory
        args.rows = 2, args.classes += 47001;
    DESCRIBE(trial, "%" PRId64 " x %" PRId64, args.rows, args.classes);
    args.logits = tn_trial_matrix(trial, "logits", trial->dtype, args.rows, args.classes, 3);
    if (tn_trial_coin(trial)) args.other_classes = tn_trial_between(trial, 1, args.classes);
    args.first_class = tn_trial_between(trial, 0, args.other_classes);
    args.targets = draw_targets(trial, args.rows, args.classes + args.other_classes);
    args.losses = floats(trial, "losses", args.rows, NAN);
    args.log_sum_exp = floats(trial, "log_sum_exp", args.rows, NAN);
    args.argmax = tn_trial_array(trial, "argmax", TN_I32, args.rows, NULL);
    return args;
}

tn_status tn_case_cross_entropy(tn_trial *trial) {
    const tn_cross_entropy_args args = draw_cross_entropy(trial);
    return TN_TRIAL_RUN(trial, cross_entropy, &args);
}

tn_status tn_case_cross_entropy_backward(tn_trial *trial) {
    tn_cross_entropy_backward_args args = {.forward = draw_cross_entropy(trial)};
    args.sum_gradient = floats(trial, "sum_gradient", 1, 1);
    args.logits_gradient = tn_trial_coin(trial)
                               ? args.forward.logits
                               : output(trial, "logits_gradient", args.forward.rows, args.forward.classes);
    args.runs_forward = !args.forward.other_classes && tn_trial_between(trial, 0, 3);
    if (!args.runs_forward) TN_TRY(TN_TRIAL_RUN(trial, cross_entropy, &args.forward));
    return TN_TRIAL_RUN(trial, cross_entropy_backward, &args);
}

// Each part has the same logits or new ones, so that there are ties between parts.
tn_status tn_case_merge_losses(tn_trial *trial) {
    tn_cross_entropy_args part = draw_cross_entropy(trial);
    tn_merge_losses_args args = {part.losses, part.log_sum_exp, part.argmax,
                                 NULL,        part.rows,        tn_trial_between(trial, 1, 3)};
    tn_device *device = trial->device;
    tn_block *memory =
        tn_pool_take(&device->pool, args.parts * args.rows * (int64_t)sizeof *args.summaries, device->error);
    if (!memory) return TN_FAILED;
    args.summaries = part.summaries = memory->data;
    part.other_classes = (args.parts - 1) * part.classes;
    part.targets = draw_targets(trial, part.rows, args.parts * part.classes);
    for (int64_t i = 0; i < args.parts; i++, part.summaries += part.rows) {
        if (tn_trial_coin(trial))
            part.logits = tn_trial_matrix(trial, "logits", trial->dtype, part.rows, part.classes, 3);
        part.first_class = i * part.classes;
        (void)TN_TRIAL_RUN(trial, cross_entropy, &part); // the next run gives its failure
    }
    const tn_status status = TN_TRIAL_RUN(trial, merge_losses, &args);
    tn_pool_give(&device->pool, memory);
    return status;
}

tn_status tn_case_count_matches(tn_trial *trial) {
    tn_count_matches_args args = {.rows = tn_trial_size(trial, 50, 1024)};
    DESCRIBE(trial, "%" PRId64, args.rows);
    args.predictions = draw_ids(trial, "predictions", args.rows, 3);
    args.targets = draw_targets(trial, args.rows, 3);
    args.out = floats(trial, "out", 1, NAN);
    return TN_TRIAL_RUN(trial, count_matches, &args);
}

enum { MOST_UPDATED = TN_TRIAL_OPERANDS / 5 };

// Each weight of a list has settings of its own.
static tn_adam_args draw_weights(tn_trial *trial, tn_update_target *weights) {
    const int64_t count = tn_trial_between(trial, 1, MOST_UPDATED);
    DESCRIBE(trial, "%" PRId64 " weights", count);
    for (int64_t i = 0; i < count; i++) {
        tn_update_target *it = &weights[i];
        *it = (tn_update_target){.count = draw_count_in_list(trial, 1500000),
                                 .gradient_scale = 0.7F,
                                 .learning_rate = 0.3F / (float)(i + 1),
                                 .weight_decay = i % 2 ? 0 : 0.2F};
        it->master = floats(trial, "master", it->count, 1);
        it->gradient = floats(trial, "gradient", it->count, 1);
        if (trial->dtype != TN_F32 && i != 1) it->copy = output(trial, "copy", 1, it->count);
    }
    return (tn_adam_args){weights, count};
}

tn_status tn_case_adam(tn_trial *trial) {
    tn_update_target weights[MOST_UPDATED];
    const tn_adam_args args = draw_weights(trial, weights);
    for (tn_update_target *it = weights; it < weights + args.count; it++) {
        it->beta1 = 0.8, it->beta2 = 0.95, it->epsilon = 0.1;
        it->step = it - weights;
        it->decoupled_decay = tn_trial_coin(trial);
        it->mean = floats(trial, "mean", it->count, 1);
        it->square = floats(trial, "square", it->count, 0);
    }
    for (int round = 0; round < 3; round++) {
        for (int64_t i = 0; i < args.count; i++) weights[i].step++;
        TN_TRY(TN_TRIAL_RUN(trial, adam, &args));
    }
    return TN_OK;
}

tn_status tn_case_sgd(tn_trial *trial) {
    tn_update_target weights[MOST_UPDATED];
    const tn_sgd_args args = draw_weights(trial, weights);
    for (tn_update_target *it = weights; it < weights + args.count; it++) {
        it->momentum = 0.9F;
        it->nesterov = tn_trial_coin(trial);
        if (tn_trial_coin(trial)) it->velocity = floats(trial, "velocity", it->count, 1);
    }
    return TN_TRIAL_RUN(trial, sgd, &args);
}
