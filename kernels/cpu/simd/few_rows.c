#include "kernels/cpu/simd/few_rows.h"

#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/lookahead.h"
#include "kernels/nf4.h"

// A tile of sums is ROWS x WIDTH vectors, in registers.
enum { ROWS = REGISTERS == 32 ? 4 : 3, WIDTH = 4 };
// A kind of right operand, beside the types: words of two bf16 values, with the left operand likewise.
enum { PAIRS = 0x200 };

typedef vec tile[ROWS][WIDTH];

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

// Calls `function` with the number of rows, up to ROWS, as a constant last argument.
#define WITH_ROWS(rows, function, ...)                     \
    ((rows) == 1                ? function(__VA_ARGS__, 1) \
     : (rows) == 2              ? function(__VA_ARGS__, 2) \
     : (rows) == 3 || ROWS == 3 ? function(__VA_ARGS__, 3) \
                                : function(__VA_ARGS__, ROWS))

INLINE int64_t bytes_of(int64_t count, tn_dtype kind) {
    return kind == TN_4_BIT ? count / 2 : count * (kind == TN_BF16 || kind == TN_F16 ? 2 : 4);
}

// `count` is LANES, but for the end of a row.
INLINE vec load(const char *row, int64_t column, int64_t count, tn_dtype kind) {
    return row_load((tn_matrix){(char *)row + bytes_of(column, kind), kind == PAIRS ? TN_F32 : kind, 0}, 0, count);
}

// ---- b [columns,depth]: each sum is a dot product, along a row of each operand ----

// b is read in WIDTH parts at once, since a core draws more from memory in several long streams than in one. This is a
// row of each part, and the memory further on in each, which is fetched a step at a time.
typedef struct strip {
    const char *rows[WIDTH];
    const float *scales[WIDTH]; // of 4-bit rows
    const char *ahead;          // in the first part
    int64_t step;
    int64_t part, part_bytes; // a part's rows, and their size
} strip;

INLINE void fetch_ahead(strip *s) {
    UNROLLED(j, WIDTH) __builtin_prefetch(s->ahead + j * s->part_bytes, 0, 2);
    s->ahead += s->step;
}

INLINE void add_products(tile sums, tn_matrix a, const vec right[WIDTH], int64_t k, int64_t count, tn_dtype kind,
                         int rows) {
    UNROLLED(i, rows) {
        const vec left = load((char *)a.data + 4 * i * a.stride, k, count, TN_F32);
        UNROLLED(j, WIDTH)
            sums[i][j] = kind == PAIRS ? vec_dot_pairs(sums[i][j], left, right[j]) : sums[i][j] + left * right[j];
    }
}

INLINE void add_floats(tile sums, tn_matrix a, strip *s, int64_t k, int64_t count, tn_dtype kind, int rows) {
    vec right[WIDTH];
    UNROLLED(j, WIDTH) right[j] = load(s->rows[j], k, count, kind);
    fetch_ahead(s);
    add_products(sums, a, right, k, count, kind, rows);
}

// A block of 4-bit codes is eight words. It is quickest to take one code from each word in turn, so the left operand's
// blocks are put in that order too.
static void reorder_block(float *block) {
    float values[TN_NF4_BLOCK];
    UNROLLED(i, 8)
        UNROLLED(word, 8) values[8 * i + word] = block[8 * word + (i ^ 1)];
    memcpy(block, values, sizeof values);
}

// Within a block a code has one of 16 values, so those are worked out first.
INLINE void add_block(tile sums, tn_matrix a, strip *s, const tn_matmul_args *args, int64_t k, int rows) {
    const tn_quantization *how = &args->quantization;
    float values[WIDTH][TN_LEVELS];
    UNROLLED(j, WIDTH)
        UNROLLED(part, TN_LEVELS / LANES) {
            const vec scaled = vec_load(how->levels + part * LANES) * s->scales[j][k >> TN_NF4_SHIFT];
            vec_store(values[j] + part * LANES, vec_rounded(args->a.dtype, vec_rounded(how->rounding, scaled)));
        }
    fetch_ahead(s);
    UNROLLED(part, TN_NF4_BLOCK / LANES) {
        const vec_bits shifts = (vec_bits)(vec_lanes() + (int32_t)part * LANES) / 8 * 4;
        vec right[WIDTH];
        UNROLLED(j, WIDTH)
            right[j] = vec_look_up(values[j], (vec_int)(vec_load_eight(s->rows[j] + k / 2, part) >> shifts));
        add_products(sums, a, right, k + part * LANES, LANES, TN_F32, rows);
    }
}

// Adding the two halves of an interleaving halves the lanes that each operand has.
INLINE vec fold(vec a, vec b) {
    return __builtin_shufflevector(a, b, ZIP_LOW) + __builtin_shufflevector(a, b, ZIP_HIGH);
}

INLINE void store_totals(float *out, int64_t gap, const vec sums[WIDTH]) {
    const vec mixed = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]));
    typedef float four __attribute__((vector_size(4 * WIDTH)));
    four parts[LANES / WIDTH];
    memcpy(parts, &mixed, sizeof mixed);
    for (int count = LANES / WIDTH / 2; count > 0; count /= 2)
        UNROLLED(i, count) parts[i] += parts[i + count];
    UNROLLED(j, WIDTH) out[j * gap] = parts[0][j];
}

INLINE void dot_tile(tn_matrix out, tn_matrix a, strip *s, const tn_matmul_args *args, int64_t depth, tn_dtype kind,
                     int rows) {
    tile sums;
    UNROLLED(i, rows)
        UNROLLED(j, WIDTH) sums[i][j] = vec_all(0);
    int64_t k = 0;
    for (; kind == TN_4_BIT && k < depth; k += TN_NF4_BLOCK) add_block(sums, a, s, args, k, rows);
    for (; kind != TN_4_BIT && k + LANES <= depth; k += LANES) add_floats(sums, a, s, k, LANES, kind, rows);
    if (kind != TN_4_BIT && k < depth) add_floats(sums, a, s, k, depth - k, kind, rows);
    UNROLLED(i, rows) store_totals((float *)out.data + i * out.stride, s->part, sums[i]);
}

// For rows [first, first + columns) of b. `args` is needed only if that has 4 bits. A tile's rows of a stay in L1 for a
// band of strips, and meanwhile the next band comes into L2.
INLINE void dot_products(tn_matrix out, tn_matrix a, tn_matrix b, const tn_matmul_args *args, int64_t rows,
                         int64_t first, int64_t columns, int64_t depth, tn_dtype kind) {
    enum { STRIPS = 4, LEAST_AHEAD = 3072 };
    const int64_t row_bytes = bytes_of(b.stride, kind), band = rows > ROWS ? STRIPS : 1;
    const int64_t part = tn_divide_up(columns, WIDTH), tiles = tn_divide_up(rows, ROWS);
    strip s = {.step = tn_divide_up(bytes_of(kind == TN_4_BIT ? TN_NF4_BLOCK : LANES, kind), tiles),
               .part = part,
               .part_bytes = part * row_bytes};
    for (int64_t start = 0; start < part; start += band) {
        s.ahead = (const char *)b.data + (first + start) * row_bytes + tn_max(band * row_bytes, LEAST_AHEAD);
        for (int64_t row = 0; row < rows; row += ROWS)
            for (int64_t column = start; column < tn_min(start + band, part); column++) {
                UNROLLED(j, WIDTH) {
                    const int64_t index = first + tn_min(j * part + column, columns - 1);
                    s.rows[j] = (const char *)b.data + index * row_bytes;
                    if (kind == TN_4_BIT) s.scales[j] = args->quantization.scales + (index * b.stride >> TN_NF4_SHIFT);
                }
                WITH_ROWS(rows - row, dot_tile, floats((float *)out.data + row * out.stride + column, out.stride),
                          floats((float *)a.data + row * a.stride, a.stride), &s, args, depth, kind);
            }
    }
}

void SIMD(stream_along)(tn_matrix sums, tn_matrix a, tn_matrix b, int64_t rows, int64_t columns, int64_t depth) {
    if (b.dtype == TN_F32)
        dot_products(sums, a, b, NULL, rows, 0, columns, depth, TN_F32);
    else if (b.dtype == TN_BF16)
        dot_products(sums, a, b, NULL, rows, 0, columns, depth, TN_BF16);
    else
        dot_products(sums, a, b, NULL, rows, 0, columns, depth, TN_F16);
}

// ---- b [depth,columns]: a few of its rows at a time are scaled and added to the sums ----

enum { SLICE = 16 }; // of those rows

// `count` is that of the columns, if there is one vector of them.
INLINE void scaled_tile(tn_matrix out, tn_matrix a, tn_matrix b, int64_t depth, int64_t count, tn_dtype kind,
                        int vectors, int rows) {
    const int64_t row_bytes = bytes_of(b.stride, kind);
    tile sums;
    UNROLLED(i, rows)
        UNROLLED(j, vectors) sums[i][j] = vec_all(0);
    const char *row = b.data;
    for (int64_t k = 0; k < depth; k++, row += row_bytes) {
        vec right[WIDTH];
        UNROLLED(j, vectors) right[j] = load(row, j * LANES, count, kind);
        UNROLLED(line, tn_divide_up(bytes_of((int64_t)vectors * LANES, kind), LINE_BYTES))
            __builtin_prefetch(row + SLICE * row_bytes + line * LINE_BYTES, 0, 2);
        UNROLLED(i, rows)
            UNROLLED(j, vectors) sums[i][j] += ((const float *)a.data)[i * a.stride + k] * right[j];
    }
    UNROLLED(i, rows)
        UNROLLED(j, vectors) {
            float *to = (float *)out.data + i * out.stride + j * LANES;
            vec_store(to, vec_load(to) + sums[i][j]);
        }
}

INLINE void scaled_rows(tn_matrix out, tn_matrix a, tn_matrix b, int64_t rows, int64_t columns, int64_t depth,
                        tn_dtype kind) {
    b.dtype = kind;
    for (int64_t k = 0; k < depth; k += SLICE)
        for (int64_t column = 0; column < columns;) {
            const bool whole = columns - column >= (int64_t)WIDTH * LANES;
            const int64_t slice = tn_min(SLICE, depth - k);
            for (int64_t row = 0; row < rows; row += ROWS) {
                const tn_matrix sums = floats((float *)out.data + row * out.stride + column, out.stride);
                const tn_matrix left = floats((float *)a.data + row * a.stride + k, a.stride), right = at(b, k, column);
                if (whole)
                    WITH_ROWS(rows - row, scaled_tile, sums, left, right, slice, LANES, kind, WIDTH);
                else
                    WITH_ROWS(rows - row, scaled_tile, sums, left, right, slice, columns - column, kind, 1);
            }
            column += whole ? WIDTH * LANES : LANES;
        }
}

void SIMD(stream_across)(tn_matrix sums, tn_matrix a, tn_matrix b, int64_t rows, int64_t columns, int64_t depth) {
    if (b.dtype == TN_F32)
        scaled_rows(sums, a, b, rows, columns, depth, TN_F32);
    else if (b.dtype == TN_BF16)
        scaled_rows(sums, a, b, rows, columns, depth, TN_BF16);
    else
        scaled_rows(sums, a, b, rows, columns, depth, TN_F16);
}

// ---- A whole product ----

// How b is read: as one of the kinds, or 0 if each part of it must be converted first.
static tn_dtype kind_of(const tn_matmul_args *args) {
    const tn_matrix a = args->a, b = args->b;
    if (b.dtype == TN_4_BIT) {
        const bool whole_blocks = args->quantization.shift == TN_NF4_SHIFT && (args->k | b.stride) % TN_NF4_BLOCK == 0;
        return args->transpose_b && whole_blocks ? TN_4_BIT : 0;
    }
    if (a.dtype != TN_F32 && a.dtype != b.dtype) return 0;
    if (!HAS_BF16_DOT || a.dtype != TN_BF16 || !args->transpose_b) return b.dtype;
    return (args->k | a.stride | b.stride) % 2 == 0 ? PAIRS : TN_BF16;
}

static void sum_block(const tn_matmul_args *args, tn_dtype kind, tn_matrix sums, tn_matrix a, int64_t column,
                      int64_t columns, float *memory) {
    const int64_t m = args->m, k = args->k;
    if (kind == TN_4_BIT) {
        dot_products(sums, a, args->b, args, m, column, columns, k, TN_4_BIT);
    } else if (HAS_BF16_DOT && kind == PAIRS) {
        dot_products(sums, floats(a.data, a.stride / 2), floats(args->b.data, args->b.stride / 2), NULL, m, column,
                     columns, k / 2, PAIRS);
    } else if (args->transpose_b) {
        for (int64_t j = 0, width = kind ? columns : WIDTH; j < columns; j += width) {
            const int64_t count = tn_min(width, columns - j);
            const tn_matrix b =
                kind ? at(args->b, column, 0) : SIMD(convert_right)(args, 0, k, column + j, count, memory);
            SIMD(stream_along)(at(sums, 0, j), a, b, m, count, k);
        }
    } else {
        for (int64_t i = 0; i < m; i++)
            for (int64_t j = 0; j < columns; j += LANES)
                vec_store((float *)sums.data + i * sums.stride + j, vec_all(0));
        for (int64_t i = 0, height = kind ? k : SLICE; i < k; i += height) {
            const int64_t count = tn_min(height, k - i);
            const tn_matrix b =
                kind ? at(args->b, 0, column) : SIMD(convert_right)(args, i, count, column, columns, memory);
            SIMD(stream_across)(sums, at(a, 0, i), b, m, columns, count);
        }
    }
}

// Each thread takes a run of the output's columns, so that it reads long stretches of b.
tn_status SIMD(multiply_few_rows)(tn_device *device, const tn_matmul_args *args) {
    const int threads = tn_cpu_threads(device, args->n * args->k * tn_divide_up(args->m, ROWS));
    const tn_dtype kind = kind_of(args);
    const int64_t unit = args->transpose_b ? LANES : WIDTH * LANES, units = tn_divide_up(args->n, unit);
    const int64_t block = tn_min(args->transpose_b ? tn_round_up(16384 / args->m, unit) : 2048, units * unit);
    const int64_t stride = block + LANES;
    const int64_t depth = tn_round_up(args->k, LANES), converted = args->transpose_b ? WIDTH * depth : SLICE * block;
    const int64_t widened = (args->a.dtype == TN_F32 && kind != TN_4_BIT) || kind == PAIRS ? 0 : args->m * depth;
    const int64_t size = args->m * stride + (kind ? 0 : converted);
    tn_block *memory = take_floats(device, widened + threads * size);
    if (!memory) return TN_FAILED;
    const tn_matrix a = widened ? floats(memory->data, depth) : args->a;
    for (int64_t i = 0; i < args->m && widened; i++)
        for (int64_t j = 0; j < depth; j += LANES)
            vec_store((float *)a.data + i * depth + j, row_load(at(args->a, i, 0), j, args->k));
    for (int64_t i = 0; i < widened && kind == TN_4_BIT; i += TN_NF4_BLOCK) reorder_block((float *)a.data + i);
#pragma omp parallel num_threads(threads)
    {
        const int64_t thread = omp_get_thread_num(), team = omp_get_num_threads();
        const int64_t end = tn_min(units * (thread + 1) / team * unit, args->n);
        float *own = (float *)memory->data + widened + thread * size;
        for (int64_t column = units * thread / team * unit; column < end; column += block) {
            const int64_t columns = tn_min(block, end - column);
            sum_block(args, kind, floats(own, stride), a, column, columns, own + args->m * stride);
            SIMD(finish)(args, floats(own, stride), 0, args->m, column, columns);
        }
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}
