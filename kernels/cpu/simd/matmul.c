// The output is cut into blocks, and a thread takes a block from start to finish, so there is no barrier between
// slices. For each slice of the inner dimension it packs the right operand to stay in L2, and streams rows past it.
#include <stdatomic.h>
#include <stdlib.h>

#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/few_rows.h"
#include "kernels/cpu/simd/tiles.h"

enum {
    BLOCK_ROWS = 1536,
    MOST_COLUMNS = 1024,
    NARROW_COLUMNS = 128 + PANEL,
    LEFT_ROWS = 48, // packed at a time
};

typedef struct blocking {
    int64_t rows, columns, depth; // of the largest block, and of a slice
    int64_t down, across;         // blocks
} blocking;

// Cuts `size` into `parts` or fewer pieces that are nearly equal and a multiple of `unit`.
static int64_t piece(int64_t size, int64_t parts, int64_t unit) { return tn_round_up(tn_divide_up(size, parts), unit); }

// The slices depend on the processor and the shape alone, as the result's bits must. They are about as deep as the
// packed operand is wide, unless it is narrow and has room for deeper ones.
static int64_t slice_depth(const tn_device *device, const tn_matmul_args *args) {
    const int64_t per_word = is_paired(args->a.dtype) ? 2 : 1;
    const int64_t words = tn_round_up((int64_t)sqrt((double)((const tn_cpu *)device)->operand_bytes / 4), 128);
    const bool narrow = !args->transpose_a && args->n <= NARROW_COLUMNS;
    return piece(args->k, tn_divide_up(args->k, (narrow ? 2 : 1) * per_word * words), per_word);
}

// As many as keep a slice of the right operand within its share of L2. A shallow product thus gets whole rows of its
// output, which matters since writing them is then much of its work.
static int64_t most_columns(const tn_device *device, const tn_matmul_args *args, int64_t depth) {
    const int64_t column_bytes = 4 * words_of(depth, is_paired(args->a.dtype));
    const int64_t columns = ((const tn_cpu *)device)->operand_bytes / column_bytes / PANEL * PANEL;
    return tn_min(tn_max(columns, NARROW_COLUMNS), MOST_COLUMNS);
}

// The blocking under which the busiest thread has least to do. The blocks come in waves of one for each thread, so it
// tries those that just fill their last wave, or one more. Packing an element costs about PACKING multiplications.
static blocking choose_blocking(const tn_device *device, const tn_matmul_args *args, int64_t threads) {
    enum { PACKING = 14 };
    const int64_t depth = slice_depth(device, args), least_down = tn_divide_up(args->m, BLOCK_ROWS);
    const int64_t least_across = tn_divide_up(args->n, most_columns(device, args, depth));
    const int64_t panels = tn_divide_up(args->n, PANEL),
                  most_across = tn_min(least_across + tn_min(threads, 16), panels);
    blocking best = {0};
    int64_t best_cost = INT64_MAX;
    for (int64_t across = least_across; across <= most_across; across++)
        for (int64_t spare = 0; spare < 2; spare++) {
            const int64_t waves = tn_divide_up(across * least_down, threads) + spare;
            const int64_t rows = piece(args->m, waves * threads / across, TILE_ROWS);
            const int64_t columns = tn_min(tn_divide_up(waves * panels, across) * PANEL, waves * args->n);
            const int64_t cost = rows * columns + PACKING * (columns + waves * rows * (args->transpose_a ? 2 : 1));
            if (cost >= best_cost) continue;
            best = (blocking){rows, piece(args->n, across, PANEL), depth, tn_divide_up(args->m, rows), across};
            best_cost = cost;
        }
    return best;
}

// One thread's memory, as offsets in floats.
typedef struct workspace {
    int64_t right, left, sums, converted, size;
} workspace;

// Packing widens 16-bit values to fp32 by itself. For any other pair of types, each tile is converted first.
static bool needs_converting(const tn_matmul_args *args) {
    const tn_dtype left = args->a.dtype, right = args->b.dtype;
    return right != left && (left != TN_F32 || right == TN_4_BIT || is_paired(right));
}

static workspace lay_out(const tn_matmul_args *args, const blocking *blocks) {
    const int64_t words = words_of(blocks->depth, is_paired(args->a.dtype));
    workspace space = {.left = right_floats(blocks->columns, words)};
    space.sums = space.left + left_floats(LEFT_ROWS, words);
    space.converted = space.sums + (blocks->depth < args->k ? blocks->rows : TILE_ROWS) * blocks->columns;
    space.size = space.converted + (needs_converting(args) ? blocks->depth * blocks->columns : 0);
    return space;
}

static tn_matrix left_part(const tn_matmul_args *args, int64_t row, int64_t k) {
    return args->transpose_a ? at(args->a, k, row) : at(args->a, row, k);
}

static tn_matrix right_part(const tn_matmul_args *args, int64_t k, int64_t column) {
    return args->transpose_b ? at(args->b, column, k) : at(args->b, k, column);
}

// How many of a block's rows have been taken. Threads can share a block that has only one slice.
typedef struct progress {
    _Alignas(LINE_BYTES) _Atomic int64_t rows;
} progress;

// A block of the output, and the slice of the inner dimension that it has reached.
typedef struct block {
    const tn_matmul_args *args;
    int64_t top, bottom, column, columns;
    int64_t k, depth, next_depth; // the last is 0 in the last slice
} block;

// What the strip of `rows` rows from `row` on is about to store into, and add to.
static void want_output(lookahead *ahead, const block *b, tn_matrix sums, int64_t row, int64_t rows) {
    const tn_matmul_args *args = b->args;
    if (b->depth < args->k) want(ahead, sums, rows, b->columns);
    if (b->next_depth) return;
    want(ahead, at(args->addend, row, b->column), rows, b->columns);
    want(ahead, at(args->preactivation, row, b->column), rows, b->columns);
    if (args->out.data != args->addend.data) want(ahead, at(args->out, row, b->column), rows, b->columns);
}

// That strip's share of what is packed next. The right operand's is left to the last strips, so that it stays in L2.
static void want_operands(lookahead *ahead, const block *b, int64_t row) {
    enum { STRIPS = LEFT_ROWS / TILE_ROWS, LAST_STRIPS = 32 };
    const tn_matmul_args *args = b->args;
    const int64_t strip = (row - b->top) / TILE_ROWS, strips = tn_divide_up(b->bottom - b->top, TILE_ROWS);
    const bool widened = args->a.dtype != TN_F32 && !is_paired(args->a.dtype);
    const int64_t next = row + (args->transpose_a ? STRIPS - strip % STRIPS : widened ? STRIPS : 1) * TILE_ROWS;
    const bool wraps = next >= b->bottom;
    const int64_t first = !wraps              ? next
                          : args->transpose_a ? b->top
                                              : b->top + (next - b->bottom) % (b->bottom - b->top);
    const int64_t depth = wraps ? b->next_depth : b->depth;
    const tn_matrix left = left_part(args, first, wraps ? b->k + b->depth : b->k);
    if (args->transpose_a)
        want_share(ahead, left, depth, tn_min(LEFT_ROWS, b->bottom - first), strip % STRIPS, STRIPS);
    else
        want(ahead, left, tn_min(TILE_ROWS, b->bottom - first), depth);

    const int64_t parts = tn_min(strips, LAST_STRIPS), part = strip - (strips - parts);
    if (part < 0 || !b->next_depth || args->b.dtype == TN_4_BIT) return;
    const tn_matrix right = right_part(args, b->k + b->depth, b->column);
    if (args->transpose_b)
        want_share(ahead, right, b->columns, b->next_depth, part, parts);
    else
        want_share(ahead, right, b->next_depth, b->columns, part, parts);
}

// The slice of the right operand, in a type that can be packed.
static tn_matrix right_slice(const block *b, float *memory) {
    const tn_matmul_args *args = b->args;
    return needs_converting(args) ? SIMD(convert_right)(args, b->k, b->depth, b->column, b->columns, memory)
                                  : right_part(args, b->k, b->column);
}

// A product of one slice with no activation goes from the registers to the output, and the tiles add the rest.
static bool is_direct(const block *b) {
    const tn_matmul_args *args = b->args;
    return b->depth == args->k && !args->activation && b->columns % LANES == 0 && is_fp32(args->out) &&
           is_fp32(args->bias) && is_fp32(args->addend);
}

// `sums` holds the strip's earlier slices.
static void run_strip(const block *b, product *p, tn_matrix sums, int64_t row) {
    const tn_matmul_args *args = b->args;
    const bool direct = is_direct(b);
    p->out = direct ? at(args->out, row, b->column) : sums;
    p->term_count = 0;
    if (b->k > 0) p->terms[p->term_count++] = sums;
    if (direct && args->bias.data) p->terms[p->term_count++] = floats(at(args->bias, 0, b->column).data, 0);
    if (direct && args->addend.data) p->terms[p->term_count++] = at(args->addend, row, b->column);
    want_nothing(p->ahead);
    want_output(p->ahead, b, sums, row, p->rows);
    want_operands(p->ahead, b, row);
    SIMD(multiply)(p);
    if (!b->next_depth && !direct) SIMD(finish)(args, sums, row, p->rows, b->column, b->columns);
}

static void run_slice(const block *b, const blocking *blocks, progress *taken, float *memory) {
    const tn_matmul_args *args = b->args;
    const workspace space = lay_out(args, blocks);
    const tn_matrix sums = floats(memory + space.sums, blocks->columns),
                    right = right_slice(b, memory + space.converted);
    lookahead ahead;
    tn_matrix terms[2];
    product p = {.right = SIMD(pack_right)(memory + space.right, right, b->depth, b->columns, args->transpose_b),
                 .columns = b->columns,
                 .depth = b->depth,
                 .terms = terms,
                 .ahead = &ahead};
    for (int64_t first; (first = b->top + atomic_fetch_add(&taken->rows, LEFT_ROWS)) < b->bottom;) {
        const int64_t end = tn_min(first + LEFT_ROWS, b->bottom);
        p.left = SIMD(pack_left)(memory + space.left, left_part(args, first, b->k), end - first, b->depth,
                                 args->transpose_a);
        for (int64_t row = first; row < end; row += TILE_ROWS, p.left = left_at(p.left, TILE_ROWS)) {
            p.rows = tn_min(TILE_ROWS, end - row);
            run_strip(b, &p, at(sums, b->depth < args->k ? row - b->top : 0, 0), row);
        }
    }
}

static void run_block(const tn_matmul_args *args, const blocking *blocks, int64_t index, progress *taken,
                      float *memory) {
    const int64_t panels = tn_divide_up(args->n, PANEL), across = index % blocks->across;
    block b = {args, .top = index / blocks->across * blocks->rows,
               .column = chunk_start(across, blocks->across, panels) * PANEL};
    b.bottom = tn_min(b.top + blocks->rows, args->m);
    b.columns = tn_min(chunk_start(across + 1, blocks->across, panels) * PANEL, args->n) - b.column;
    for (; b.k < args->k && b.top + taken->rows < b.bottom; b.k += b.depth) {
        b.depth = tn_min(blocks->depth, args->k - b.k);
        b.next_depth = tn_min(blocks->depth, args->k - b.k - b.depth);
        run_slice(&b, blocks, blocks->depth < args->k ? &(progress){0} : taken, memory);
    }
}

// A small output has too few blocks to share out, and each would pack the same long operands. So its inner dimension
// is cut into spans, whose products are summed. Their number depends on the shape alone, as the result's bits must.
static int64_t count_spans(const tn_matmul_args *args) {
    enum { SMALL_OUTPUT = 256 * 256, MOST = 16 };
    const int64_t shortest = 3 * tn_max(128, tn_max(args->m, args->n));
    int64_t spans = 1;
    if (args->b.dtype == TN_4_BIT) return 1; // a span could start inside a byte
    while (args->m * args->n <= SMALL_OUTPUT && spans < MOST && 2 * spans * shortest <= args->k) spans *= 2;
    return spans;
}

// The bare product of one span, which goes to its place in products [spans*m,n]. The last span is the longest.
static tn_matmul_args span_of(const tn_matmul_args *args, tn_matrix products, int64_t span, int64_t spans) {
    if (spans == 1) return *args;
    const int64_t length = args->k / spans / 2 * 2, k = span * length;
    return (tn_matmul_args){at(products, span * args->m, 0),
                            .a = left_part(args, 0, k),
                            .b = right_part(args, k, 0),
                            .m = args->m,
                            .n = args->n,
                            .k = span + 1 < spans ? length : args->k - k,
                            .transpose_a = args->transpose_a,
                            .transpose_b = args->transpose_b};
}

static void finish_spans(const tn_matmul_args *args, tn_matrix products, int64_t spans, int64_t row) {
    const tn_matrix sums = at(products, row, 0);
    for (int64_t j = 0; j < args->n; j += LANES) {
        vec sum = {0};
        for (int64_t span = 0; span < spans; span++) sum += row_load(at(sums, span * args->m, 0), j, args->n);
        vec_store((float *)sums.data + j, sum);
    }
    SIMD(finish)(args, sums, row, 1, 0, args->n);
}

static bool is_large(const tn_matmul_args *args, int threads) {
    return args->m * args->n / threads * args->k > 1 << 26;
}

// Blocks that a thread takes at a time. Many or large ones go to whichever is free, so that a slow core holds nobody
// up. Others go in equal runs by rows, so that a thread mostly meets the rows that it wrote in the op before.
static int64_t blocks_at_a_time(const tn_matmul_args *args, int64_t spans, int64_t count, int threads) {
    return is_large(args, threads) || spans > threads ? 1 : tn_divide_up(spans * count, threads);
}

tn_status SIMD(matmul)(tn_device *device, const tn_matmul_args *args) {
    if (has_few_rows(args)) return SIMD(multiply_few_rows)(device, args);
    const int threads = tn_cpu_threads(device, args->m * args->n * tn_divide_up(args->k, 16));
    const int64_t spans = count_spans(args), width = tn_round_up(args->n, LANES);
    const tn_matmul_args longest = span_of(args, floats(NULL, width), spans - 1, spans);
    const blocking blocks = choose_blocking(device, &longest, tn_divide_up(threads, spans));
    const int64_t size = lay_out(&longest, &blocks).size, count = blocks.down * blocks.across;
    const int64_t taken_floats = spans * count * (LINE_BYTES / 4),
                  product_floats = spans > 1 ? spans * args->m * width : 0;
    tn_block *memory = take_floats(device, taken_floats + product_floats + threads * size);
    if (!memory) return TN_FAILED;
    progress *taken = memory->data;
    const tn_matrix products = floats((float *)memory->data + taken_floats, width);
    for (int64_t i = 0; i < spans * count; i++) atomic_init(&taken[i].rows, 0);
#pragma omp parallel num_threads(threads)
    {
        float *own = (float *)products.data + product_floats + omp_get_thread_num() * size;
#pragma omp for schedule(dynamic, blocks_at_a_time(args, spans, count, threads)) nowait
        for (int64_t i = 0; i < spans * count; i++) {
            const tn_matmul_args span = span_of(args, products, i / count, spans);
            // From both ends, since a core that writes next to another's columns takes its cache lines away.
            const int64_t index = !is_large(args, threads) || spans > 1 ? i : i % 2 ? count - 1 - i / 2 : i / 2;
            run_block(&span, &blocks, index % count, &taken[index], own);
        }
        // Then it helps the others, where enough is left to be worth packing for.
        for (int64_t i = count - 1; i >= 0 && spans == 1 && blocks.depth >= args->k; i--)
            if (taken[i].rows + LEFT_ROWS < blocks.rows) run_block(args, &blocks, i, &taken[i], own);
        if (spans > 1) {
#pragma omp barrier
#pragma omp for schedule(static) nowait
            for (int64_t row = 0; row < args->m; row++) finish_spans(args, products, spans, row);
        }
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

// A product of a group, and the number of the block after its last among the blocks of them all.
typedef struct member {
    const tn_matmul_args *args;
    blocking blocks;
    int64_t end;
} member;

static tn_status run_members(tn_device *device, const member *members, int64_t count, int threads) {
    int64_t size = 0;
    for (int64_t i = 0; i < count; i++) size = tn_max(size, lay_out(members[i].args, &members[i].blocks).size);
    tn_block *memory = take_floats(device, threads * size);
    if (!memory) return TN_FAILED;
#pragma omp parallel num_threads(threads)
    {
        float *own = (float *)memory->data + omp_get_thread_num() * size;
        const member *it = members;
#pragma omp for schedule(monotonic : dynamic) nowait
        for (int64_t i = 0; i < members[count - 1].end; i++) {
            while (it->end <= i) it++;
            run_block(it->args, &it->blocks, it->end - 1 - i, &(progress){0}, own);
        }
    }
    tn_pool_give(&device->pool, memory);
    return TN_OK;
}

// One team takes the blocks of all the products, so small ones keep every thread busy and share one barrier.
tn_status SIMD(grouped_matmul)(tn_device *device, const tn_grouped_matmul_args *args) {
    const int threads = tn_cpu_threads(device, args->count * args->products->n * args->products->m);
    member *members = tn_allocate(device->error, args->count, sizeof *members);
    tn_status status = members ? TN_OK : TN_FAILED;
    int64_t count = 0, end = 0, work = 1;
    for (const tn_matmul_args *it = args->products; it < args->products + args->count; it++)
        work += it->m * it->n * it->k;
    for (const tn_matmul_args *it = args->products; it < args->products + args->count && status == TN_OK; it++) {
        if (has_few_rows(it)) {
            status = SIMD(multiply_few_rows)(device, it);
            continue;
        }
        // The products' sizes differ, so no block is to be more than half of a thread's share.
        const blocking blocks = choose_blocking(device, it, 2L * threads * it->m * it->n * it->k / work + 1);
        members[count++] = (member){it, blocks, end += blocks.down * blocks.across};
    }
    if (status == TN_OK && count) status = run_members(device, members, count, threads);
    free(members);
    return status;
}
