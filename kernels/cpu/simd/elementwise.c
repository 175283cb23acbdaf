#include "kernels/cpu/simd/simd.h"
#include "kernels/scalar_ops.h"

enum { SPAN = 4096 }; // long rows are cut to this, so that threads can share them

static vec raise_lanes(vec x, float exponent) {
    if (exponent == 2) return x * x;
    for (int i = 0; i < LANES; i++) x[i] = powf(x[i], exponent);
    return x;
}

static vec map_lanes(tn_map_function function, vec a, vec b, float factor) {
    for (int i = 0; i < LANES; i++) a[i] = tn_map_element(function, a[i], b[i], factor);
    return a;
}

INLINE void map_span(const tn_map_args *args, int64_t row, int64_t column, tn_map_function function) {
    const tn_matrix out = at(args->out, row, 0), a = at(args->a, row, 0), b = at(args->b, row, 0);
    const int64_t end = tn_min(column + SPAN, args->columns);
    const float factor = args->factor;
    const int32_t activation = args->activation;
    for (int64_t j = column; j < end; j += LANES) {
        vec x = row_load(a, j, end);
        switch (function) {
        case TN_MAP_SCALE: x *= factor; break;
        case TN_MAP_ADD: x += row_load(b, j, end); break;
        case TN_MAP_MULTIPLY: x *= row_load(b, j, end); break;
        case TN_MAP_INTERPOLATE: x += factor * (row_load(b, j, end) - x); break;
        case TN_MAP_ADD_SCALED: x += factor * row_load(b, j, end); break;
        case TN_MAP_POWER: x = raise_lanes(x, factor); break;
        case TN_MAP_ACTIVATE: x = vec_activate(activation, x); break;
        case TN_MAP_ACTIVATION_GRADIENT: x *= vec_slope(activation, row_load(b, j, end)); break;
        case TN_MAP_DIVIDE: x /= row_load(b, j, end); break;
        case TN_MAP_SOFT_CAP_GRADIENT: x *= 1 - raise_lanes(row_load(b, j, end) / factor, 2); break;
        case TN_MAP_SHIFT: x += factor; break;
        case TN_MAP_SOFT_CAP: x = factor * vec_tanh(x / factor); break;
        case TN_MAP_SQRT: x = vec_sqrt(x); break;
        default: x = map_lanes(function, x, function < TN_MAP_SHIFT ? row_load(b, j, end) : x, factor); break;
        }
        row_store(out, j, end, x);
    }
}

tn_status SIMD(map)(tn_device *device, const tn_map_args *args) {
#pragma omp parallel for collapse(2) num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t row = 0; row < args->rows; row++)
        for (int64_t column = 0; column < args->columns; column += SPAN) {
            // The two common functions get loops of their own.
            if (args->function == TN_MAP_SCALE)
                map_span(args, row, column, TN_MAP_SCALE);
            else if (args->function == TN_MAP_ADD)
                map_span(args, row, column, TN_MAP_ADD);
            else
                map_span(args, row, column, args->function);
        }
    return TN_OK;
}

tn_status SIMD(gate)(tn_device *device, const tn_gate_args *args) {
    const int64_t columns = args->columns;
    const int32_t activation = args->activation;
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->columns)) schedule(static)
    for (int64_t i = 0; i < args->rows; i++) {
        const tn_matrix out = at(args->out, i, 0), gate = at(args->gate, i, 0), value = at(args->value, i, 0);
        for (int64_t j = 0; j < columns; j += LANES)
            row_store(out, j, columns,
                      vec_activate(activation, row_load(gate, j, columns)) * row_load(value, j, columns));
    }
    return TN_OK;
}

tn_status SIMD(gate_backward)(tn_device *device, const tn_gate_backward_args *args) {
    const int64_t columns = args->forward.columns;
    const int32_t activation = args->forward.activation;
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->forward.rows * args->forward.columns)) \
    schedule(static)
    for (int64_t i = 0; i < args->forward.rows; i++) {
        const tn_matrix gates = at(args->forward.gate, i, 0), values = at(args->forward.value, i, 0);
        const tn_matrix of_gate = at(args->gate_gradient, i, 0), of_value = at(args->value_gradient, i, 0);
        const tn_matrix of_out = at(args->out_gradient, i, 0);
        for (int64_t j = 0; j < columns; j += LANES) {
            const vec gate = row_load(gates, j, columns), gradient = row_load(of_out, j, columns);
            const vec activated = vec_activate(activation, gate), slope = vec_slope(activation, gate);
            row_store(of_gate, j, columns, gradient * row_load(values, j, columns) * slope);
            row_store(of_value, j, columns, gradient * activated);
        }
    }
    return TN_OK;
}

tn_status SIMD(rotary)(tn_device *device, const tn_rotary_args *args) {
    const int64_t size = args->head_size, half = size / 2;
    const float sign = args->inverse ? -1 : 1;
#pragma omp parallel for num_threads(tn_cpu_threads(device, args->rows * args->heads * args->head_size)) \
    schedule(static)
    for (int64_t i = 0; i < args->rows; i++) {
        const tn_matrix turn =
            at(floats(args->turns, size), args->positions ? args->positions[i] : i % args->length, 0);
        for (int64_t j = 0; j < half; j += LANES) {
            const vec cosine = row_load(turn, j, half), sine = row_load(turn, half + j, size) * sign;
            for (int64_t head = 0; head < args->heads; head++) {
                const tn_matrix x = at(args->x, i, head * size), out = at(args->out, i, head * size);
                const vec first = row_load(x, j, half), second = row_load(x, half + j, size);
                row_store(out, j, half, first * cosine - second * sine);
                row_store(out, half + j, size, second * cosine + first * sine);
            }
        }
    }
    return TN_OK;
}

tn_status SIMD(dropout)(tn_device *device, const tn_dropout_args *args) {
    const int64_t rows = args->rows, columns = args->columns;
#pragma omp parallel for num_threads(tn_cpu_threads(device, columns *rows)) schedule(static)
    for (int64_t i = 0; i < rows; i++) {
        const int64_t token = args->first_row + i;
        const mask_row mask = mask_row_at(&args->dropout, token / args->positions, 0, token % args->positions);
        const tn_matrix out = at(args->out, i, 0), x = at(args->x, i, 0);
        for (int64_t j = 0; j < columns; j += LANES)
            row_store(out, j, columns, row_load(x, j, columns) * mask_factors(mask, j));
    }
    return TN_OK;
}
