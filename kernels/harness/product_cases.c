// The cases of the matrix products, and of the 4-bit weights that they take.
#include "kernels/harness/cases.h"
#include "kernels/nf4.h"

// Random codes for `count` elements, which stand for values of about that size.
static tn_matrix draw_codes(tn_trial *trial, int64_t count, int64_t stride, double size, tn_quantization *how) {
    how->shift = tn_trial_coin(trial) ? TN_NF4_SHIFT : (int32_t)tn_trial_between(trial, trial->form ? 5 : 0, 7);
    how->rounding = (tn_dtype)tn_trial_between(trial, TN_F32, TN_F16);
    return tn_trial_codes(trial, count, stride, size, how);
}

tn_status tn_case_dequantize(tn_trial *trial) {
    tn_dequantize_args args = {.first = trial->aligned ? 64 : tn_trial_between(trial, 0, 70)};
    draw_shape(trial, &args.rows, &args.columns);
    const int64_t stride = args.columns + 8 * tn_trial_between(trial, 0, 2);
    args.codes = draw_codes(trial, args.first + (args.rows - 1) * stride + args.columns, stride, 1, &args.quantization);
    args.out = mixed(trial, "out", args.rows, args.columns, false);
    return TN_TRIAL_RUN(trial, dequantize, &args);
}

// Half of the time a weight is frozen, and then of any type.
static tn_dtype draw_weight_type(tn_trial *trial) {
    const tn_dtype types[] = {TN_F32, TN_BF16, TN_F16, TN_4_BIT, TN_4_BIT};
    return tn_trial_coin(trial) ? trial->dtype : types[tn_trial_between(trial, 0, TN_COUNT(types) - 1)];
}

static void draw_right_operand(tn_trial *trial, tn_dtype dtype, tn_matmul_args *args) {
    const int64_t rows = args->transpose_b ? args->n : args->k, columns = args->n + args->k - rows;
    const double size = 1 / sqrt((double)args->k);
    args->b = dtype == TN_4_BIT ? draw_codes(trial, rows * columns, columns, size, &args->quantization)
                                : tn_trial_matrix(trial, "b", dtype, rows, columns, size);
}

// Draws the operands and an epilogue for a product that has its sizes and its layout.
static tn_status run_product(tn_trial *trial, tn_matmul_args args, tn_dtype weight_type) {
    const int64_t m = args.m, n = args.n, k = args.k;
    DESCRIBE(trial, "m %" PRId64 ", n %" PRId64 ", k %" PRId64, m, n, k);
    tn_trial_allow_for_sums(trial, k);
    args.a = args.transpose_a ? input(trial, "a", k, m) : input(trial, "a", m, k);
    draw_right_operand(trial, weight_type, &args);
    const int64_t addend = tn_trial_between(trial, 0, 2);
    args.out = mixed(trial, "out", m, n, addend == 1);
    if (addend) args.addend = addend == 1 ? args.out : mixed(trial, "addend", m, n, true);
    if (tn_trial_coin(trial)) args.bias = mixed(trial, "bias", 1, n, true);
    if (tn_trial_coin(trial)) {
        args.activation = (int32_t)tn_trial_between(trial, TN_GELU, TN_SILU);
        args.activation_gradient = tn_trial_coin(trial);
        args.preactivation = mixed(trial, "preactivation", m, n, args.activation_gradient);
    }
    return TN_TRIAL_RUN(trial, matmul, &args);
}

// A linear layer's three products.
typedef enum product_role { FORWARD, OF_INPUT, OF_WEIGHT } product_role;

typedef struct product_form {
    int64_t m, n, k;
    product_role role;
    tn_dtype weight_type; // or 0 for the trial's
} product_form;

static tn_matmul_args product_like(const product_form *form) {
    return (tn_matmul_args){
        .m = form->m, form->n, form->k, .transpose_a = form->role == OF_WEIGHT, .transpose_b = form->role == FORWARD};
}

static tn_dtype weight_type_of(const tn_trial *trial, const product_form *form) {
    return form->weight_type ? form->weight_type : trial->dtype;
}

tn_status tn_case_matmul(tn_trial *trial) {
    static const product_form forms[] = {// few rows
                                         {1, 37, 1160, FORWARD, 0},
                                         {16, 19, 136, OF_INPUT, 0},
                                         {9, 33, 1088, FORWARD, TN_4_BIT},
                                         {5, 40, 584, FORWARD, TN_F32},
                                         {3, 21, 72, OF_INPUT, TN_F32},
                                         {11, 17, 264, FORWARD, TN_F16},
                                         // an adapter's, of which all but the second are split
                                         {75, 16, 584, FORWARD, 0},
                                         {70, 8, 264, OF_INPUT, 0},
                                         {136, 16, 531, OF_WEIGHT, 0},
                                         {8, 72, 777, OF_WEIGHT, 0},
                                         // 4 bits in small tiles and in large ones
                                         {23, 70, 544, FORWARD, TN_4_BIT},
                                         {20, 96, 136, OF_INPUT, TN_4_BIT},
                                         {131, 139, 96, FORWARD, TN_4_BIT},
                                         {70, 160, 72, OF_INPUT, TN_4_BIT},
                                         {66, 65, 512, FORWARD, TN_4_BIT}};
    trial->forms = TN_COUNT(forms);
    if (trial->form)
        return run_product(trial, product_like(&FORM(trial, forms)), weight_type_of(trial, &FORM(trial, forms)));
    // A large trial is long in m alone, in n and k, or in k alone, which keeps the reference's time down.
    const bool tall = tn_trial_between(trial, 0, 3) == 0;
    tn_matmul_args args = {.m = tn_trial_size(trial, 60, tall ? 3400 : 60)};
    args.n = tn_trial_size(trial, 140, tall ? 70 : 540);
    args.k = tn_trial_size(trial, 80, tall ? 60 : 1600);
    if (trial->large && !tall && tn_trial_between(trial, 0, 3) == 0) args.n = args.n / 4 + 1, args.k *= 2; // deep
    static const int64_t shapes[][3] = {{256, 2304, 768}, {64, 50257, 128}, {768, 256, 4096}};
    if (trial->real) args.m = REAL(trial, shapes)[0], args.n = REAL(trial, shapes)[1], args.k = REAL(trial, shapes)[2];
    // One past a multiple of 8 in rows that are aligned, as a vocabulary is.
    if (trial->large && trial->aligned && !trial->real) args.m++, args.n++, args.k++;
    // A few rows, as in generation, against a weight whose rows may be whole blocks of NF4.
    const bool few = !trial->real && tn_trial_between(trial, 0, 2) == 0;
    if (few) args.m = tn_trial_between(trial, 1, 7);
    if (few && tn_trial_coin(trial)) args.k = tn_round_up(args.k, 64);
    args.transpose_a = !few && tn_trial_coin(trial);
    args.transpose_b = tn_trial_coin(trial);
    return run_product(trial, args, draw_weight_type(trial));
}

// The form is the first expert's product, and each of the others has a half to all of its tokens. They take two weights
// in turn. If the tokens are very few, there are more experts than a warp has lanes.
static tn_status run_experts(tn_trial *trial, const product_form *form) {
    tn_matmul_args products[37], kinds[] = {product_like(form), product_like(form)};
    const bool of_weights = form->role == OF_WEIGHT, adds = tn_trial_coin(trial);
    const int64_t most = of_weights ? form->k : form->m, count = most < 4 ? TN_COUNT(products) : 3;
    DESCRIBE(trial, "%" PRId64 " experts, m %" PRId64 ", n %" PRId64 ", k %" PRId64, count, form->m, form->n, form->k);
    tn_trial_allow_for_sums(trial, form->k);
    for (int64_t i = 0; i < TN_COUNT(kinds); i++) draw_right_operand(trial, weight_type_of(trial, form), &kinds[i]);
    const tn_matrix a = input(trial, "a", count * most, of_weights ? form->m : form->k);
    const tn_matrix out = mixed(trial, "out", count * form->m, form->n, adds);
    for (int64_t i = 0; i < count; i++) {
        tn_matmul_args *it = &products[i];
        *it = kinds[i % TN_COUNT(kinds)];
        if (i > 0) *(of_weights ? &it->k : &it->m) = tn_trial_between(trial, most / 2, most);
        it->a = tn_matrix_at(a, i * most, 0);
        it->out = tn_matrix_at(out, i * form->m, 0);
        if (adds) it->addend = it->out;
    }
    return TN_TRIAL_RUN(trial, grouped_matmul, (&(tn_grouped_matmul_args){products, count}));
}

// As a mixture's experts have them: the groups' sizes differ, in their rows or, for a gradient, in the inner dimension.
tn_status tn_case_grouped_matmul(tn_trial *trial) {
    static const product_form forms[] = {{3, 8, 40, FORWARD, 0},
                                         {16, 35, 96, FORWARD, TN_4_BIT},
                                         {70, 21, 72, FORWARD, 0},
                                         {40, 72, 24, OF_WEIGHT, 0},
                                         {140, 75, 72, FORWARD, 0},
                                         {140, 136, 24, OF_INPUT, 0},
                                         {140, 96, 40, OF_INPUT, TN_4_BIT},
                                         {136, 72, 70, OF_WEIGHT, 0}};
    trial->forms = TN_COUNT(forms);
    if (trial->form) return run_experts(trial, &FORM(trial, forms));
    tn_matmul_args products[TN_TRIAL_OPERANDS / 5];
    const int64_t count = tn_trial_between(trial, 1, TN_COUNT(products));
    const int64_t n = tn_trial_size(trial, 70, 300), width = tn_trial_size(trial, 50, 500);
    const bool of_weights = tn_trial_coin(trial), adds = tn_trial_coin(trial);
    DESCRIBE(trial, "%" PRId64 " groups, n %" PRId64 ", width %" PRId64, count, n, width);
    tn_trial_allow_for_sums(trial, tn_max(width, 40));
    for (tn_matmul_args *it = products; it < products + count; it++) {
        const int64_t rows = tn_trial_between(trial, 1, 40);
        *it = (tn_matmul_args){.m = of_weights ? width : rows, n, of_weights ? rows : width, .transpose_a = of_weights};
        it->transpose_b = tn_trial_coin(trial);
        it->a = input(trial, "a", rows, width);
        draw_right_operand(trial, draw_weight_type(trial), it);
        it->out = mixed(trial, "out", it->m, n, adds);
        if (adds) it->addend = it->out;
    }
    return TN_TRIAL_RUN(trial, grouped_matmul, (&(tn_grouped_matmul_args){products, count}));
}

tn_status tn_case_matmul_with_sums(tn_trial *trial) {
    tn_matmul_args product = {.m = tn_trial_size(trial, 40, 90), .transpose_a = true};
    product.n = tn_trial_size(trial, 40, 90);
    product.k = tn_trial_size(trial, 80, 700);
    static const int64_t shapes[][3] = {{256, 768, 1024}, {768, 64, 2048}, {1001, 128, 512}};
    if (trial->real)
        product.m = REAL(trial, shapes)[0], product.n = REAL(trial, shapes)[1], product.k = REAL(trial, shapes)[2];
    DESCRIBE(trial, "m %" PRId64 ", n %" PRId64 ", k %" PRId64, product.m, product.n, product.k);
    if (trial->device->tensor_cores && trial->dtype != TN_F32) trial->truncations = (double)product.k / 16;
    const bool of_a = tn_trial_coin(trial), adds = tn_trial_coin(trial);
    const double small = 1 / sqrt((double)product.k);
    product.a = tn_trial_matrix(trial, "a", trial->dtype, product.k, product.m, of_a ? small : 1);
    product.b = tn_trial_matrix(trial, "b", trial->dtype, product.k, product.n, of_a ? 1 : small);
    product.out = tn_trial_matrix(trial, "out", TN_F32, product.m, product.n, adds ? 1 : NAN);
    if (adds) product.addend = product.out;
    tn_sum_rows_args sums = {.x = of_a ? product.a : product.b, product.k, of_a ? product.m : product.n};
    sums.accumulate = tn_trial_coin(trial);
    sums.out = tn_trial_matrix(trial, "sums", TN_F32, 1, sums.columns, sums.accumulate ? 1 : NAN);
    return TN_TRIAL_RUN(trial, matmul_with_sums, (&(tn_matmul_with_sums_args){product, sums}));
}
