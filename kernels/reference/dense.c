// Products, element-wise functions and sums.
#include <stdlib.h>

#include "kernels/reference/reference.h"

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double gelu_tanh_inner(double x) { return sqrt(2 / M_PI) * (x + 0.044715 * x * x * x); }

double tn_reference_activate(int32_t activation, double x) {
    switch (activation) {
    case TN_GELU: return x * (1 + erf(x / M_SQRT2)) / 2;
    case TN_GELU_TANH: return x * (1 + tanh(gelu_tanh_inner(x))) / 2;
    case TN_RELU: return x < 0 ? 0 : x;
    default: return x * sigmoid(x);
    }
}

double tn_reference_slope(int32_t activation, double x) {
    switch (activation) {
    case TN_GELU: return (1 + erf(x / M_SQRT2)) / 2 + x * exp(-x * x / 2) / sqrt(2 * M_PI);
    case TN_GELU_TANH: {
        const double t = tanh(gelu_tanh_inner(x));
        return (1 + t) / 2 + x * (1 - t * t) / 2 * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x);
    }
    case TN_RELU: return x > 0;
    default: return sigmoid(x) * (1 + x * (1 - sigmoid(x)));
    }
}

// A malloc'ed [rows,k] of one of a product's operands, or of its transpose.
static double *widen(tn_error *error, const tn_matmul_args *args, tn_matrix matrix, int64_t rows, bool transpose) {
    double *values = tn_allocate(error, rows * args->k, sizeof *values);
    for (int64_t i = 0; values && i < rows; i++)
        for (int64_t j = 0; j < args->k; j++) {
            const int64_t index = transpose ? j * matrix.stride + i : i * matrix.stride + j;
            const double value =
                matrix.dtype == TN_4_BIT ? dequantized(matrix.data, &args->quantization, index) : get(matrix, 0, index);
            values[i * args->k + j] = matrix.dtype == args->a.dtype ? value : rounded(args->a.dtype, value);
        }
    return values;
}

// Of a [m,k] and b [n,k].
static void multiply(const tn_matmul_args *args, const double *a, const double *b) {
#pragma omp parallel for collapse(2) if (args->m * args->n * args->k > 1 << 20)
    for (int64_t i = 0; i < args->m; i++)
        for (int64_t j = 0; j < args->n; j++) {
            double value = get(args->bias, 0, j);
            for (int64_t k = 0; k < args->k; k++) value += a[i * args->k + k] * b[j * args->k + k];
            if (args->activation_gradient) {
                value *= tn_reference_slope(args->activation, get(args->preactivation, i, j));
            } else if (args->activation) {
                set(args->preactivation, i, j, value);
                value = tn_reference_activate(args->activation, value);
            }
            set(args->out, i, j, value + get(args->addend, i, j));
        }
}

tn_status tn_reference_matmul(tn_device *device, const tn_matmul_args *args) {
    double *a = widen(device->error, args, args->a, args->m, args->transpose_a);
    double *b = widen(device->error, args, args->b, args->n, !args->transpose_b);
    const tn_status status = a && b ? TN_OK : TN_FAILED;
    if (status == TN_OK) multiply(args, a, b);
    free(a);
    free(b);
    return status;
}

static double map_one(const tn_map_args *args, double a, double b) {
    switch (args->function) {
    case TN_MAP_SCALE: return args->factor * a;
    case TN_MAP_ADD: return a + b;
    case TN_MAP_MULTIPLY: return a * b;
    case TN_MAP_INTERPOLATE: return a + args->factor * (b - a);
    case TN_MAP_ADD_SCALED: return a + args->factor * b;
    case TN_MAP_POWER: return pow(a, args->factor);
    case TN_MAP_ACTIVATE: return tn_reference_activate(args->activation, a);
    case TN_MAP_ACTIVATION_GRADIENT: return a * tn_reference_slope(args->activation, b);
    case TN_MAP_DIVIDE: return a / b;
    case TN_MAP_MAXIMUM: return isnan(a + b) || a < b ? (isnan(a) ? a : b) : a;
    case TN_MAP_MINIMUM: return isnan(a + b) || a > b ? (isnan(a) ? a : b) : a;
    case TN_MAP_EXCEEDS: return a == b ? args->factor : (float)(a > b);
    case TN_MAP_SOFT_CAP_GRADIENT: return a * (1 - pow(b / args->factor, 2));
    case TN_MAP_SHIFT: return a + args->factor;
    case TN_MAP_SOFT_CAP: return args->factor * tanh(a / args->factor);
    case TN_MAP_EXP: return exp(a);
    case TN_MAP_LOG: return log(a);
    case TN_MAP_SQRT: return sqrt(a);
    case TN_MAP_ABS: return fabs(a);
    case TN_MAP_SIGN: return a == 0 || isnan(a) ? a : copysign(1, a);
    case TN_MAP_ROUND: return nearbyint(a);
    case TN_MAP_TANH: return tanh(a);
    case TN_MAP_SIGMOID: return sigmoid(a);
    case TN_MAP_SOFTPLUS: return a > 40 ? a : log1p(exp(a));
    case TN_MAP_SIN: return sin(a);
    default: return cos(a);
    }
}

tn_status tn_reference_map(tn_device *device, const tn_map_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->columns; j++)
            set(args->out, i, j, map_one(args, get(args->a, i, j), get(args->b, i, j)));
    return TN_OK;
}

tn_status tn_reference_gate(tn_device *device, const tn_gate_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->columns; j++)
            set(args->out, i, j,
                tn_reference_activate(args->activation, get(args->gate, i, j)) * get(args->value, i, j));
    return TN_OK;
}

tn_status tn_reference_gate_backward(tn_device *device, const tn_gate_backward_args *args) {
    (void)device;
    const tn_gate_args *forward = &args->forward;
    for (int64_t i = 0; i < forward->rows; i++)
        for (int64_t j = 0; j < forward->columns; j++) {
            const double gate = get(forward->gate, i, j), gradient = get(args->out_gradient, i, j);
            set(args->gate_gradient, i, j,
                gradient * get(forward->value, i, j) * tn_reference_slope(forward->activation, gate));
            set(args->value_gradient, i, j, gradient * tn_reference_activate(forward->activation, gate));
        }
    return TN_OK;
}

tn_status tn_reference_rotary(tn_device *device, const tn_rotary_args *args) {
    (void)device;
    const int64_t half = args->head_size / 2;
    for (int64_t i = 0; i < args->rows; i++) {
        const float *turn = args->turns + (args->positions ? args->positions[i] : i % args->length) * args->head_size;
        for (int64_t pair = 0; pair < args->heads * half; pair++) {
            const int64_t j = pair / half * args->head_size + pair % half;
            const double cosine = turn[pair % half], sine = (args->inverse ? -1.0 : 1.0) * turn[half + pair % half];
            const double first = get(args->x, i, j), second = get(args->x, i, j + half);
            set(args->out, i, j, first * cosine - second * sine);
            set(args->out, i, j + half, second * cosine + first * sine);
        }
    }
    return TN_OK;
}

tn_status tn_reference_dropout(tn_device *device, const tn_dropout_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++) {
        const int64_t token = args->first_row + i;
        const uint32_t row = tn_dropout_row(&args->dropout, token / args->positions, 0, token % args->positions);
        for (int64_t j = 0; j < args->columns; j++)
            set(args->out, i, j, get(args->x, i, j) * tn_dropout_factor(&args->dropout, row, j));
    }
    return TN_OK;
}

tn_status tn_reference_sum_rows(tn_device *device, const tn_sum_rows_args *args) {
    (void)device;
    for (int64_t j = 0; j < args->columns; j++) {
        double sum = 0;
        for (int64_t i = 0; i < args->rows; i++) sum += get(args->x, i, j);
        set_or_add(args->out, 0, j, sum, args->accumulate);
    }
    return TN_OK;
}

tn_status tn_reference_row_sum(tn_device *device, const tn_row_sum_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++) {
        double sum = 0;
        for (int64_t j = 0; j < args->columns; j++) sum += get(args->x, i, j);
        set(args->sums, i, 0, sum);
    }
    return TN_OK;
}

tn_status tn_reference_row_sum_backward(tn_device *device, const tn_row_sum_backward_args *args) {
    (void)device;
    for (int64_t i = 0; i < args->rows; i++)
        for (int64_t j = 0; j < args->columns; j++) set(args->x, i, j, get(args->sums, i, 0));
    return TN_OK;
}

tn_status tn_reference_reduce(tn_device *device, const tn_reduce_args *args) {
    (void)device;
    double sum = 0;
    for (int64_t i = 0; i < args->count; i++) sum += get(args->x, 0, i);
    *args->out = (float)sum;
    return TN_OK;
}

tn_status tn_reference_sum_squares(tn_device *device, const tn_sum_squares_args *args) {
    (void)device;
    double sum = 0;
    for (const tn_floats *it = args->tensors; it < args->tensors + args->count; it++)
        for (int64_t i = 0; i < it->count; i++) sum += (double)it->values[i] * it->values[i];
    *args->out = (float)sum;
    return TN_OK;
}

tn_status tn_reference_matmul_with_sums(tn_device *device, const tn_matmul_with_sums_args *args) {
    TN_TRY(tn_reference_sum_rows(device, &args->sums));
    return tn_reference_matmul(device, &args->product);
}

tn_status tn_reference_grouped_matmul(tn_device *device, const tn_grouped_matmul_args *args) {
    for (int64_t i = 0; i < args->count; i++) TN_TRY(tn_reference_matmul(device, &args->products[i]));
    return TN_OK;
}
