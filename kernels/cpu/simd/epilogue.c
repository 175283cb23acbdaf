#include "kernels/cpu/simd/epilogue.h"

// The operands from the part's first element on.
typedef struct operands {
    tn_matrix out, preactivation, sums, bias, addend;
    int64_t rows, columns;
} operands;

INLINE void finish_vector(const operands *of, int64_t i, int64_t j, int64_t end, int32_t activation, bool gradient) {
    const tn_matrix preactivation = at(of->preactivation, i, 0);
    vec value = vec_load((float *)of->sums.data + i * of->sums.stride + j);
    if (of->bias.data) value += row_load(of->bias, j, end);
    if (gradient) {
        value *= vec_slope(activation, row_load(preactivation, j, end));
    } else if (activation) {
        row_store(preactivation, j, end, value);
        value = vec_activate(activation, value);
    }
    if (of->addend.data) value += row_load(at(of->addend, i, 0), j, end);
    row_store(at(of->out, i, 0), j, end, value);
}

INLINE void finish_rows(const operands *of, int32_t activation, bool gradient) {
    for (int64_t i = 0; i < of->rows; i++) {
        int64_t j = 0;
        for (; j + LANES <= of->columns; j += LANES) finish_vector(of, i, j, j + LANES, activation, gradient);
        if (j < of->columns) finish_vector(of, i, j, of->columns, activation, gradient);
    }
}

INLINE void finish_as_asked(const operands *of, const tn_matmul_args *args) {
    if (!args->activation)
        finish_rows(of, 0, false);
    else if (args->activation_gradient)
        finish_rows(of, args->activation, true);
    else
        finish_rows(of, args->activation, false);
}

void SIMD(finish)(const tn_matmul_args *args, tn_matrix sums, int64_t row, int64_t rows, int64_t column,
                  int64_t columns) {
    operands of = {at(args->out, row, column),
                   at(args->preactivation, row, column),
                   sums,
                   at(args->bias, 0, column),
                   at(args->addend, row, column),
                   rows,
                   columns};
    if (is_fp32(of.out) && is_fp32(of.preactivation) && is_fp32(of.bias) && is_fp32(of.addend)) {
        // Once the types are constants, the loops have no tests of them.
        of.out.dtype = of.preactivation.dtype = of.bias.dtype = of.addend.dtype = TN_F32;
        finish_as_asked(&of, args);
    } else {
        finish_as_asked(&of, args);
    }
}
