// The op interface: every kernel that a back end provides, and its arguments, outputs first.
//
// All pointers are device memory. Each matrix is fp32 or the run's 16-bit type, unless an op says otherwise; arithmetic
// is fp32 or better. Every size is at least 1. A result depends on the arguments alone, not on the number of threads.
#ifndef TN_KERNELS_OPS_H
#define TN_KERNELS_OPS_H

#include <tenter/ops.h>

#include "host/base/scalar.h"
#include "kernels/random.h"

// Rows that start `stride` elements apart; a stride of 0 repeats one row. An optional operand is absent if data is
// NULL.
typedef struct tn_matrix {
    void *data;
    tn_dtype dtype;
    int64_t stride;
} tn_matrix;

// The part of a matrix from the given element on. An absent matrix stays absent.
TN_PORTABLE static inline tn_matrix tn_matrix_at(tn_matrix matrix, int64_t row, int64_t column) {
    if (matrix.data) matrix.data = (char *)matrix.data + (row * matrix.stride + column) * tn_dtype_size(matrix.dtype);
    return matrix;
}

// A matrix of this type has a 4-bit code for each element, the first of a pair in the high half of a byte. Its stride
// counts elements, so a row may start in the middle of a byte or of a block.
enum { TN_4_BIT = 0x104, TN_LEVELS = 16 };

// What such codes stand for: the code's level times its block's scale, rounded to a type.
typedef struct tn_quantization {
    const float *levels; // [TN_LEVELS]
    const float *scales; // one for each block of 1 << shift elements
    int32_t shift;
    tn_dtype rounding;
} tn_quantization;

TN_PORTABLE static inline int tn_code_at(const void *codes, int64_t index) {
    return ((const uint8_t *)codes)[index / 2] >> (index % 2 ? 0 : 4) & 15;
}

// out[i][j] is what the code at first + i * codes.stride + j stands for.
typedef struct tn_dequantize_args {
    tn_matrix out; // [rows,columns]
    tn_matrix codes;
    tn_quantization quantization;
    int64_t first, rows, columns;
} tn_dequantize_args;

// v = a b + bias, and then:
//   with no activation      out = v + addend
//   with one                out = activation(v) + addend, and preactivation = v
//   with its gradient       out = v * activation'(preactivation) + addend
typedef struct tn_matmul_args {
    tn_matrix out;           // [m,n], fp32 or of a's type
    tn_matrix preactivation; // [m,n]
    tn_matrix a;             // [m,k], or [k,m] if transposed
    tn_matrix b;      // [k,n], or [n,k] if transposed. Of any type, TN_4_BIT too, and rounded to a's as it is read
    tn_matrix bias;   // [n], optional
    tn_matrix addend; // [m,n], optional; may be out
    int64_t m, n, k;
    int32_t activation;
    bool transpose_a, transpose_b;
    bool activation_gradient;
    tn_quantization quantization; // of b, if it is TN_4_BIT
} tn_matmul_args;

// Products whose outputs do not overlap, so that they may run at once.
typedef struct tn_grouped_matmul_args {
    const tn_matmul_args *products; // in host memory
    int64_t count;
} tn_grouped_matmul_args;

typedef enum tn_map_function {
    TN_MAP_SCALE,               // factor * a; also copies and casts
    TN_MAP_ADD,                 // a + b
    TN_MAP_MULTIPLY,            // a * b
    TN_MAP_INTERPOLATE,         // a + factor * (b - a)
    TN_MAP_ADD_SCALED,          // a + factor * b
    TN_MAP_POWER,               // a to the power of factor
    TN_MAP_ACTIVATE,            // activation(a)
    TN_MAP_ACTIVATION_GRADIENT, // a * activation'(b)

    // The rest are for plugins' own mathematics, and no kernel is tuned for them.
    TN_MAP_DIVIDE,
    TN_MAP_MAXIMUM,
    TN_MAP_MINIMUM,
    TN_MAP_EXCEEDS,           // 1 if a > b, the factor if they are equal, and otherwise 0
    TN_MAP_SOFT_CAP_GRADIENT, // a * (1 - (b / factor)^2), where b is the capped value
    TN_MAP_SHIFT,             // a + factor. From here on, b is not read
    TN_MAP_SOFT_CAP,          // factor * tanh(a / factor)
    TN_MAP_EXP,
    TN_MAP_LOG,
    TN_MAP_SQRT,
    TN_MAP_ABS,
    TN_MAP_SIGN,
    TN_MAP_ROUND, // to the nearest whole number, and a half to the even one
    TN_MAP_TANH,
    TN_MAP_SIGMOID,
    TN_MAP_SOFTPLUS,
    TN_MAP_SIN,
    TN_MAP_COS
} tn_map_function;

typedef struct tn_map_args {
    tn_matrix out, a, b; // [rows,columns]; out may be a or b
    int64_t rows, columns;
    tn_map_function function;
    float factor;
    int32_t activation;
} tn_map_args;

// Values of a random stream, from its position `first` on. With no deviation, each is the mean.
typedef struct tn_fill_args {
    float *out; // [count]
    int64_t count;
    uint64_t key, first;
    float mean, deviation; // of a normal distribution; or of a uniform one, its start and its length
    bool uniform;
} tn_fill_args;

// Each row's k largest, from the largest down, and of equals the first.
typedef struct tn_top_k_args {
    float *values;    // [rows,k]
    int32_t *columns; // [rows,k]
    const float *x;   // [rows,width]
    int64_t rows, width, k;
} tn_top_k_args;

// Adds each value's gradient to the element that it was taken from.
typedef struct tn_top_k_backward_args {
    tn_matrix x_gradient;      // [rows,width]
    tn_matrix value_gradients; // [rows,k]
    const int32_t *columns;    // [rows,k], no two of a row the same
    int64_t rows, k;
} tn_top_k_backward_args;

// Values in 8 bits: each is the level of its code, times the scale of its block.
// encode_blocks: a block's scale is its largest magnitude, and each value gets the code of the nearest level.
// decode_blocks: the reverse.
enum { TN_BYTE_LEVELS = 256 };
typedef struct tn_encode_blocks_args {
    float *values;       // [count]
    uint8_t *codes;      // [count]
    float *scales;       // [count / block, rounded up]
    const float *levels; // [TN_BYTE_LEVELS], ascending
    int64_t count, block;
} tn_encode_blocks_args, tn_decode_blocks_args;

// activation(gate) * value
typedef struct tn_gate_args {
    tn_matrix out, gate, value; // [rows,columns]
    int64_t rows, columns;
    int32_t activation;
} tn_gate_args;

typedef struct tn_gate_backward_args {
    tn_matrix gate_gradient, value_gradient;
    tn_matrix out_gradient;
    tn_gate_args forward; // out is not read
} tn_gate_backward_args;

// Turns each head's features i and i + head_size / 2 by the row's angle i. Its inverse is its backward pass.
typedef struct tn_rotary_args {
    tn_matrix out, x;         // [rows,heads*head_size]; out may be x
    const float *turns;       // [any,head_size]: for each position, the angles' cosines and then their sines
    const int32_t *positions; // [rows], optional: without it, row i is at position i % length
    int64_t rows, length, heads, head_size;
    bool inverse;
} tn_rotary_args;

typedef struct tn_dropout_args {
    tn_matrix out, x; // [rows,columns]: those from first_row on, of samples with `positions` rows each
    int64_t rows, positions, columns;
    tn_dropout dropout;
    int64_t first_row;
} tn_dropout_args;

// Adds the rows to one another, which gives a sum for each column.
typedef struct tn_sum_rows_args {
    tn_matrix out; // [columns]
    tn_matrix x;   // [rows,columns]
    int64_t rows, columns;
    bool accumulate;
} tn_sum_rows_args;

// A linear layer's weight and bias gradients, which read the output's gradient once. `product` is the weight's: a is
// transposed and b is not, both have one type, and of the epilogue it has at most the addend. sums.x is its a or its b.
typedef struct tn_matmul_with_sums_args {
    tn_matmul_args product;
    tn_sum_rows_args sums;
} tn_matmul_with_sums_args;

// row_sum: sums[i] is the sum of row i of x.
// row_sum_backward: each element of row i of x becomes sums[i].
typedef struct tn_row_sum_args {
    tn_matrix sums; // [rows,1], fp32
    tn_matrix x;    // [rows,columns]
    int64_t rows, columns;
} tn_row_sum_args, tn_row_sum_backward_args;

// Of each row. An element of minus infinity gets exactly 0.
typedef struct tn_softmax_args {
    tn_matrix out; // [rows,columns], fp32
    tn_matrix x;   // [rows,columns]
    int64_t rows, columns;
} tn_softmax_args;

// out * (out_gradient - the row's sum of out * out_gradient)
typedef struct tn_softmax_backward_args {
    tn_matrix x_gradient; // fp32, and none of the other matrices
    tn_matrix out_gradient;
    tn_softmax_args forward; // x is not read
} tn_softmax_backward_args;

// The sum of all elements.
typedef struct tn_reduce_args {
    float *out;  // [1]
    tn_matrix x; // [count]
    int64_t count;
} tn_reduce_args;

typedef struct tn_floats {
    const float *values; // [count]
    int64_t count;
} tn_floats;

// Over all elements of many tensors, as for the gradients' norm.
typedef struct tn_sum_squares_args {
    float *out;               // [1]
    const tn_floats *tensors; // in host memory
    int64_t count;
} tn_sum_squares_args;

// gather: x[i] = table[ids[i]] for each row, or zero if the id is negative.
// scatter: table[ids[i]] += x[i] for each of the `rows` rows in `order`.
typedef struct tn_gather_args {
    tn_matrix x;        // [rows,columns]
    tn_matrix table;    // [any,columns]
    const int32_t *ids; // [rows]
    int64_t rows, columns;
    const int32_t *order; // [rows], for scatter: sorted by id, and in their own order within one id
} tn_gather_args, tn_scatter_args;

// Writes `out` in order. A step along its axis i is one of strides[i] elements in x.
typedef struct tn_permute_args {
    tn_matrix out, x; // [count]
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK];
    int64_t rank, count;
} tn_permute_args;

TN_PORTABLE static inline int64_t tn_permuted_from(const tn_permute_args *args, int64_t index) {
    int64_t from = 0;
    for (int64_t axis = args->rank - 1; axis >= 0; index /= args->shape[axis--])
        from += index % args->shape[axis] * args->strides[axis];
    return from;
}

typedef struct tn_patches_args {
    tn_matrix out;    // [samples*(height/patch)*(width/patch),channels*patch*patch]
    tn_matrix images; // [samples*channels*height,width]
    int64_t samples, channels, height, width, patch;
} tn_patches_args;

// How `count` windows of `size` pixels slide along one axis of an image, which is padded at both ends.
typedef struct tn_slide {
    int64_t length, size, stride, padding, count;
} tn_slide;

TN_PORTABLE static inline int64_t tn_window_start(tn_slide slide, int64_t window) {
    return window * slide.stride - slide.padding;
}

// Windows [first, end) are those that cover a pixel. There may be none.
TN_PORTABLE static inline int64_t tn_first_window_over(tn_slide slide, int64_t pixel) {
    return tn_divide_up(tn_max(pixel + slide.padding - slide.size + 1, 0), slide.stride);
}
TN_PORTABLE static inline int64_t tn_end_window_over(tn_slide slide, int64_t pixel) {
    return tn_min((pixel + slide.padding) / slide.stride + 1, slide.count);
}

// Images are a matrix with a row for each line of pixels: [samples*down.length,across.length*channels]. Their windows
// lie in lines too, of which there are samples*down.count.
typedef struct tn_image_windows {
    int64_t samples, channels;
    tn_slide down, across;
} tn_image_windows;

static inline int64_t tn_count_pixels(const tn_image_windows *all) {
    return all->samples * all->down.length * all->across.length;
}
static inline int64_t tn_count_windows(const tn_image_windows *all) {
    return all->samples * all->down.count * all->across.count;
}
static inline int64_t tn_window_elements(const tn_image_windows *all) {
    return all->down.size * all->across.size * all->channels;
}

// Which of a convolution's three matrices is written. For a gradient, `out` is the output's gradient.
typedef enum tn_convolution_role { TN_CONVOLVE, TN_IMAGES_GRADIENT, TN_FILTERS_GRADIENT } tn_convolution_role;

// out = windows filters' + bias. No matrix has gaps between its rows, and the two that are read are of one type.
typedef struct tn_convolution_args {
    tn_matrix out;     // [windows,outputs]
    tn_matrix images;  // [pixels,channels]
    tn_matrix filters; // [outputs,down.size*across.size*channels]; fp32 as a gradient
    tn_matrix bias;    // [outputs], optional, for TN_CONVOLVE
    tn_image_windows windows;
    int64_t outputs;
    tn_convolution_role role;
    bool accumulate; // for TN_IMAGES_GRADIENT
} tn_convolution_args;

// The role's product, if the first `rows` windows were the rows of a matrix. The images' gradient is that matrix's.
static inline tn_matmul_args tn_unfolded_product(const tn_convolution_args *args, tn_matrix unfolded, int64_t rows) {
    const int64_t width = tn_window_elements(&args->windows), outputs = args->outputs;
    tn_matmul_args it;
    memset(&it, 0, sizeof it);
    if (args->role == TN_CONVOLVE) {
        it.out = args->out, it.a = unfolded, it.b = args->filters, it.bias = args->bias;
        it.m = rows, it.n = outputs, it.k = width, it.transpose_b = true;
    } else if (args->role == TN_IMAGES_GRADIENT) {
        it.out = unfolded, it.a = args->out, it.b = args->filters;
        it.m = rows, it.n = width, it.k = outputs;
    } else {
        it.out = args->filters, it.a = args->out, it.b = unfolded;
        it.m = outputs, it.n = width, it.k = rows, it.transpose_a = true;
    }
    return it;
}

// A band of lines of windows, with a row for each window, for a back end that convolves by products with such bands.
// unfold: copies the windows' pixels there, and zeros for the padding.
// fold: adds each element to the pixel that it stands for.
typedef struct tn_unfold_args {
    tn_matrix band; // [lines*across.count,down.size*across.size*channels]
    tn_matrix images;
    tn_image_windows windows;
    int64_t first_line, lines;
} tn_unfold_args, tn_fold_args;

// The lines of pixels from the first to the last that a band covers.
static inline void tn_lines_under(const tn_fold_args *args, int64_t *first, int64_t *end) {
    const tn_slide down = args->windows.down;
    const int64_t last = args->first_line + args->lines - 1;
    const int64_t top = tn_window_start(down, args->first_line % down.count),
                  bottom = tn_window_start(down, last % down.count) + down.size;
    *first = args->first_line / down.count * down.length + tn_min(tn_max(top, 0), down.length);
    *end = last / down.count * down.length + tn_min(tn_max(bottom, 0), down.length);
}

// max_pool: each channel's largest in each window; of equals the first, and of NaNs the last.
// max_pool_backward: each element of `images` becomes the sum of those of `out` that were taken from its place.
enum { TN_MOST_POOLED = 256 }; // pixels of a window, of which one at least is no padding
typedef struct tn_max_pool_args {
    tn_matrix out;   // [samples*down.count,across.count*channels]
    uint8_t *places; // likewise, with no gaps: which of its window's pixels each is, counted line by line
    tn_matrix images;
    tn_image_windows windows;
} tn_max_pool_args, tn_max_pool_backward_args;

// Of each column. The variance is the biased one.
typedef struct tn_moments_args {
    float *mean, *variance; // [columns]
    tn_matrix x;            // [rows,columns]
    int64_t rows, columns;
} tn_moments_args;

// activation((x - mean) / sqrt(variance + epsilon) * weight + bias + addend)
typedef struct tn_batch_norm_args {
    tn_matrix out, x, addend;                     // [rows,columns]; the addend is optional
    const float *mean, *variance, *weight, *bias; // [columns]
    int64_t rows, columns;
    float epsilon;
    int32_t activation; // or 0
} tn_batch_norm_args;

typedef struct tn_batch_norm_backward_args {
    tn_matrix x_gradient, weight_gradient, bias_gradient; // each optional
    bool accumulate_x, accumulate_weight, accumulate_bias;
    bool own_moments; // the mean and variance are those of x, and not constants
    tn_matrix out_gradient;
    tn_batch_norm_args forward; // with no addend; out is not read
} tn_batch_norm_backward_args;

typedef struct tn_layer_norm_args {
    tn_matrix out;          // [rows,columns]
    float *statistics;      // [rows,2]: the mean, and one over the deviation
    tn_matrix x;            // [rows,columns]
    tn_matrix weight, bias; // [columns]; bias is optional
    int64_t rows, columns;
    float epsilon;
    bool uncentred; // RMS norm: the mean is taken to be 0
} tn_layer_norm_args;

typedef struct tn_layer_norm_backward_args {
    tn_matrix x_gradient, weight_gradient, bias_gradient; // each optional
    bool accumulate_x, accumulate_weight, accumulate_bias;
    tn_matrix out_gradient;
    tn_layer_norm_args forward; // out and bias are not read
} tn_layer_norm_backward_args;

// All matrices, gradients too, are of one type.
typedef struct tn_attention_args {
    tn_matrix out;            // [samples*length,heads*head_size]
    float *log_sum_exp;       // [samples,heads,length]
    tn_matrix q;              // [samples*length,heads*head_size]
    tn_matrix k, v;           // [samples*length,kv_heads*head_size]
    const int32_t *first_key; // [samples,length], optional, causal only: where each query's view starts; never falls
    int64_t samples, length, heads, kv_heads, head_size;
    bool causal;
    float scale;
    tn_dropout dropout;
    float soft_cap;        // unless it is 0, each scaled score s becomes soft_cap * tanh(s / soft_cap)
    const float *key_bias; // [samples,heads,length], optional: is then added to every query's score for that key
} tn_attention_args;

typedef struct tn_attention_backward_args {
    tn_matrix q_gradient, k_gradient, v_gradient;
    tn_matrix out_gradient;
    tn_attention_args forward;
} tn_attention_backward_args;

// Puts each row of x at its place in a KV cache, where a head's places lie together. A negative place skips the row.
typedef struct tn_cache_store_args {
    tn_matrix cache;       // [heads*capacity,head_size]
    tn_matrix x;           // [rows,heads*head_size]
    const int32_t *places; // [rows], no two the same
    int64_t rows, heads, head_size, capacity;
} tn_cache_store_args;

// The places of a sample's keys, in their order: a run for its prompt, which samples may share, and one for the rest.
typedef struct tn_key_runs {
    int32_t prompt, prompt_keys, own, own_keys;
} tn_key_runs;

TN_PORTABLE static inline int64_t tn_key_count(tn_key_runs runs) { return (int64_t)runs.prompt_keys + runs.own_keys; }
TN_PORTABLE static inline int64_t tn_key_place(tn_key_runs runs, int64_t key) {
    return key < runs.prompt_keys ? runs.prompt + key : runs.own + key - runs.prompt_keys;
}

// Attention for each sample's newest token, whose own key is in the cache already. All matrices are of one type.
typedef struct tn_cached_attention_args {
    tn_matrix out, q;        // [samples,heads*head_size]
    tn_matrix k, v;          // [kv_heads*capacity,head_size]
    const float *key_bias;   // [heads,capacity], optional
    const tn_key_runs *runs; // [samples]
    int64_t samples, heads, kv_heads, head_size, capacity;
    int64_t window; // a sample sees only so many of its last keys. The work is sized by it, so it should be tight
    float scale, soft_cap;
} tn_cached_attention_args;

// Each row has `per_row` weighted labels. An ignored one is label 0 with weight 0.
typedef struct tn_targets {
    const int32_t *labels; // [rows,per_row]
    const float *weights;  // [rows,per_row]
    int64_t per_row;       // may be 0
} tn_targets;

// What one rank's classes say of a row.
typedef struct tn_row_summary {
    float loss, log_sum_exp, top;
    float weight; // that the targets put on them
    int32_t argmax;
} tn_row_summary;

// The logits may be some of the classes only. A label outside them still counts in its row's weight, and the results
// are theirs alone until merge_losses has replaced them.
typedef struct tn_cross_entropy_args {
    float *losses, *log_sum_exp; // [rows]; a row with no weight has loss 0 whatever its logits
    int32_t *argmax;             // [rows]
    tn_matrix logits;            // [rows,classes]
    tn_targets targets;
    int64_t rows, classes;
    float smoothing;
    int64_t first_class, other_classes;
    tn_row_summary *summaries; // [rows], optional
} tn_cross_entropy_args;

// The column of label i, or -1 if it has none.
TN_PORTABLE static inline int64_t tn_label_column(const tn_cross_entropy_args *args, int64_t i) {
    const int64_t column = args->targets.labels[i] - args->first_class;
    return column >= 0 && column < args->classes ? column : -1;
}

TN_PORTABLE static inline void tn_store_row(const tn_cross_entropy_args *args, int64_t row, tn_row_summary found) {
    found.argmax += (int32_t)args->first_class;
    args->losses[row] = found.loss;
    args->log_sum_exp[row] = found.log_sum_exp;
    args->argmax[row] = found.argmax;
    if (args->summaries) args->summaries[row] = found;
}

typedef struct tn_merge_losses_args {
    float *losses, *log_sum_exp;     // [rows]
    int32_t *argmax;                 // [rows]
    const tn_row_summary *summaries; // [parts,rows], in the order of their classes
    int64_t rows, parts;
} tn_merge_losses_args;

TN_PORTABLE static inline void tn_merge_row(const tn_merge_losses_args *args, int64_t row) {
    const tn_row_summary *first = args->summaries + row, *end = first + args->parts * args->rows, *best = first, *part;
    float sum = 0, loss = 0;
    for (part = first; part < end; part += args->rows) best = part->top > best->top ? part : best;
    for (part = first; part < end; part += args->rows) sum += expf(part->log_sum_exp - best->log_sum_exp);
    for (part = first; part < end; part += args->rows)
        if (part->weight != 0) loss += part->loss + part->weight * (best->log_sum_exp - part->log_sum_exp + logf(sum));
    args->losses[row] = loss;
    args->log_sum_exp[row] = best->log_sum_exp + logf(sum);
    args->argmax[row] = best->argmax;
}

typedef struct tn_cross_entropy_backward_args {
    tn_matrix logits_gradient;     // may be the logits
    const float *sum_gradient;     // [1], of the sum of the losses
    tn_cross_entropy_args forward; // losses and argmax are not read
    bool runs_forward;             // first, on each row while that is at hand. There must be no other classes
} tn_cross_entropy_backward_args;

typedef struct tn_count_matches_args {
    float *out;                 // [1]
    const int32_t *predictions; // [rows]
    tn_targets targets;
    int64_t rows;
} tn_count_matches_args;

// One weight's part in an optimizer's kernel. The gradient is multiplied by gradient_scale first.
typedef struct tn_update_target {
    float *master;         // [count]
    tn_matrix copy;        // [count], optional: gets the new values too
    const float *gradient; // [count]
    int64_t count;
    float gradient_scale, learning_rate, weight_decay;
    // Adam's.
    bool decoupled_decay;
    float *mean, *square; // [count]
    double beta1, beta2, epsilon;
    int64_t step; // from 1
    // SGD's.
    float *velocity; // [count], optional
    float momentum;
    bool nesterov;
} tn_update_target;

// Updates many weights, which share no memory.
typedef struct tn_adam_args {
    const tn_update_target *weights; // in host memory
    int64_t count;
} tn_adam_args, tn_sgd_args;

// What is the same for every element of an Adam update, worked out in double precision.
typedef struct tn_adam_factors {
    float beta1, mean_share, beta2, square_share, epsilon;
    float rate, root_unbias; // with the corrections for the first steps' bias
    float shrink, penalty;   // weight decay: on the weight, or in the gradient
} tn_adam_factors;

static inline tn_adam_factors tn_adam_factors_of(const tn_update_target *args) {
    const double rate = args->learning_rate, decay = args->weight_decay, step = (double)args->step;
    const tn_adam_factors factors = {(float)args->beta1,
                                     (float)(1 - args->beta1),
                                     (float)args->beta2,
                                     (float)(1 - args->beta2),
                                     (float)args->epsilon,
                                     (float)(rate / (1 - pow(args->beta1, step))),
                                     (float)(1 / sqrt(1 - pow(args->beta2, step))),
                                     (float)(args->decoupled_decay ? 1 - rate * decay : 1),
                                     (float)(args->decoupled_decay ? 0 : decay)};
    return factors;
}

// Back ends and the harness are built from this list, so a kernel or a test that is missing does not link.
#define TN_OPS(X)             \
    X(matmul)                 \
    X(grouped_matmul)         \
    X(matmul_with_sums)       \
    X(dequantize)             \
    X(map)                    \
    X(fill)                   \
    X(top_k)                  \
    X(top_k_backward)         \
    X(encode_blocks)          \
    X(decode_blocks)          \
    X(gate)                   \
    X(gate_backward)          \
    X(rotary)                 \
    X(dropout)                \
    X(sum_rows)               \
    X(row_sum)                \
    X(row_sum_backward)       \
    X(softmax)                \
    X(softmax_backward)       \
    X(reduce)                 \
    X(sum_squares)            \
    X(gather)                 \
    X(scatter)                \
    X(permute)                \
    X(patches)                \
    X(convolution)            \
    X(unfold)                 \
    X(fold)                   \
    X(max_pool)               \
    X(max_pool_backward)      \
    X(moments)                \
    X(batch_norm)             \
    X(batch_norm_backward)    \
    X(layer_norm)             \
    X(layer_norm_backward)    \
    X(attention)              \
    X(attention_backward)     \
    X(cache_store)            \
    X(cached_attention)       \
    X(cross_entropy)          \
    X(cross_entropy_backward) \
    X(merge_losses)           \
    X(count_matches)          \
    X(adam)                   \
    X(sgd)

#endif
