#include "kernels/meter.h"

#include <stdlib.h>

typedef struct call {
    int op;
    tn_work work;
    tn_mark start, end;
} call;

typedef struct tn_meter {
    tn_kernels kernels; // the device's own
    tn_work peak;
    call *calls;
    int64_t count;
} tn_meter;

// Per element; 0 for a matrix that is absent.
static double size(tn_matrix matrix) {
    return !matrix.data ? 0 : matrix.dtype == TN_4_BIT ? 0.5 : (double)tn_dtype_size(matrix.dtype);
}

static tn_work moving(int64_t elements, double bytes_each) { return (tn_work){0, (double)elements * bytes_each}; }

static tn_work work_of_matmul(const tn_matmul_args *a) {
    const double m = (double)a->m, n = (double)a->n, k = (double)a->k;
    return (tn_work){2 * m * n * k, (m * size(a->a) + n * size(a->b)) * k +
                                        m * n * (size(a->out) + size(a->preactivation) + size(a->addend))};
}

static tn_work work_of_map(const tn_map_args *a) {
    const bool reads_b = a->function < TN_MAP_SHIFT && a->function != TN_MAP_SCALE && a->function != TN_MAP_POWER &&
                         a->function != TN_MAP_ACTIVATE && (a->b.stride || a->rows == 1);
    return moving(a->rows * a->columns, size(a->out) + size(a->a) + (reads_b ? size(a->b) : 0));
}

static tn_work work_of_gate(const tn_gate_args *a) { return moving(a->rows * a->columns, 3 * size(a->gate)); }
static tn_work work_of_gate_backward(const tn_gate_backward_args *a) {
    return moving(a->forward.rows * a->forward.columns, 5 * size(a->forward.gate));
}
static tn_work work_of_rotary(const tn_rotary_args *a) {
    return moving(a->rows * a->heads * a->head_size, 2 * size(a->x));
}
static tn_work work_of_dropout(const tn_dropout_args *a) { return moving(a->rows * a->columns, 2 * size(a->x)); }
static tn_work work_of_sum_rows(const tn_sum_rows_args *a) { return moving(a->rows * a->columns, size(a->x)); }
static tn_work work_of_row_sum(const tn_row_sum_args *a) { return moving(a->rows * a->columns, size(a->x)); }
static tn_work work_of_row_sum_backward(const tn_row_sum_backward_args *a) { return work_of_row_sum(a); }
static tn_work work_of_softmax(const tn_softmax_args *a) {
    return moving(a->rows * a->columns, size(a->x) + size(a->out));
}
static tn_work work_of_softmax_backward(const tn_softmax_backward_args *a) {
    return moving(a->forward.rows * a->forward.columns,
                  size(a->forward.out) + size(a->out_gradient) + size(a->x_gradient));
}
static tn_work work_of_reduce(const tn_reduce_args *a) { return moving(a->count, size(a->x)); }
static tn_work work_of_sum_squares(const tn_sum_squares_args *a) {
    tn_work total = {0};
    for (int64_t i = 0; i < a->count; i++) total.bytes += 4 * (double)a->tensors[i].count;
    return total;
}
static tn_work work_of_matmul_with_sums(const tn_matmul_with_sums_args *a) { return work_of_matmul(&a->product); }
static tn_work work_of_gather(const tn_gather_args *a) {
    return moving(a->rows * a->columns, size(a->x) + size(a->table));
}
static tn_work work_of_scatter(const tn_scatter_args *a) {
    return moving(a->rows * a->columns, size(a->x) + 2 * size(a->table));
}
static tn_work work_of_grouped_matmul(const tn_grouped_matmul_args *a) {
    tn_work total = {0};
    for (int64_t i = 0; i < a->count; i++) {
        const tn_work one = work_of_matmul(&a->products[i]);
        total = (tn_work){total.flops + one.flops, total.bytes + one.bytes};
    }
    return total;
}

static tn_work work_of_dequantize(const tn_dequantize_args *a) {
    return moving(a->rows * a->columns, size(a->codes) + size(a->out));
}
static tn_work work_of_permute(const tn_permute_args *a) { return moving(a->count, size(a->x) + size(a->out)); }
static tn_work work_of_fill(const tn_fill_args *a) { return moving(a->count, 4); }
static tn_work work_of_top_k(const tn_top_k_args *a) { return moving(a->rows * a->width, 4); }
static tn_work work_of_top_k_backward(const tn_top_k_backward_args *a) {
    return moving(a->rows * a->k, 4 + size(a->value_gradients) + 2 * size(a->x_gradient));
}
static tn_work work_of_encode_blocks(const tn_encode_blocks_args *a) { return moving(a->count, 5); }
static tn_work work_of_decode_blocks(const tn_decode_blocks_args *a) { return work_of_encode_blocks(a); }
static tn_work work_of_patches(const tn_patches_args *a) {
    return moving(a->samples * a->channels * a->height * a->width, size(a->images) + size(a->out));
}
static tn_work work_of_convolution(const tn_convolution_args *a) {
    const double outputs = (double)(tn_count_windows(&a->windows) * a->outputs),
                 width = (double)tn_window_elements(&a->windows);
    const double elements = (double)(tn_count_pixels(&a->windows) * a->windows.channels);
    return (tn_work){2 * outputs * width, outputs * size(a->out) + elements * (1 + a->accumulate) * size(a->images) +
                                              (double)a->outputs * width * size(a->filters)};
}
static tn_work work_of_unfold(const tn_unfold_args *a) {
    const tn_image_windows *w = &a->windows;
    return moving(a->lines * w->across.count * w->channels,
                  (double)(w->down.size * w->across.size) * size(a->band) + size(a->images));
}
static tn_work work_of_fold(const tn_fold_args *a) { return work_of_unfold(a); }
static tn_work work_of_max_pool(const tn_max_pool_args *a) {
    const tn_image_windows *w = &a->windows;
    return moving(w->samples * w->channels, (double)(w->down.length * w->across.length) * size(a->images) +
                                                (double)(w->down.count * w->across.count) * (size(a->out) + 1));
}
static tn_work work_of_max_pool_backward(const tn_max_pool_backward_args *a) { return work_of_max_pool(a); }
static tn_work work_of_moments(const tn_moments_args *a) { return moving(a->rows * a->columns, size(a->x)); }
static tn_work work_of_batch_norm(const tn_batch_norm_args *a) {
    return moving(a->rows * a->columns, size(a->x) + size(a->addend) + size(a->out));
}
// No element's gradient is known before all have been read once.
static tn_work work_of_batch_norm_backward(const tn_batch_norm_backward_args *a) {
    return moving(a->forward.rows * a->forward.columns,
                  2 * (size(a->forward.x) + size(a->out_gradient)) + (1 + a->accumulate_x) * size(a->x_gradient));
}
static tn_work work_of_layer_norm(const tn_layer_norm_args *a) {
    return moving(a->rows * a->columns, size(a->x) + size(a->out));
}

static tn_work work_of_layer_norm_backward(const tn_layer_norm_backward_args *a) {
    return moving(a->forward.rows * a->forward.columns,
                  size(a->forward.x) + size(a->out_gradient) + (1 + a->accumulate_x) * size(a->x_gradient));
}

static tn_work work_of_attention(const tn_attention_args *a) {
    const double per_head = (double)(a->samples * a->length * a->head_size);
    return (tn_work){(a->causal ? 2 : 4) * per_head * (double)(a->heads * a->length),
                     2 * per_head * (double)(a->heads + a->kv_heads) * size(a->q)};
}

// Five products to the forward pass's two, since the scores are not kept.
static tn_work work_of_attention_backward(const tn_attention_backward_args *a) {
    const tn_work forward = work_of_attention(&a->forward);
    return (tn_work){2.5 * forward.flops, 2 * forward.bytes};
}

static tn_work work_of_cache_store(const tn_cache_store_args *a) {
    return moving(a->rows * a->heads * a->head_size, size(a->x) + size(a->cache));
}

// As if every sample filled the window.
static tn_work work_of_cached_attention(const tn_cached_attention_args *a) {
    const double per_head = (double)(a->samples * a->window * a->head_size);
    return (tn_work){4 * per_head * (double)a->heads, 2 * per_head * (double)a->kv_heads * size(a->k)};
}

static tn_work work_of_cross_entropy(const tn_cross_entropy_args *a) {
    return moving(a->rows * a->classes, size(a->logits));
}
static tn_work work_of_cross_entropy_backward(const tn_cross_entropy_backward_args *a) {
    return moving(a->forward.rows * a->forward.classes, 2 * size(a->logits_gradient));
}
static tn_work work_of_merge_losses(const tn_merge_losses_args *a) {
    return moving(a->rows, 12 + (double)(a->parts * (int64_t)sizeof *a->summaries));
}
static tn_work work_of_count_matches(const tn_count_matches_args *a) {
    return moving(a->rows, 4 + 8 * (double)a->targets.per_row);
}
// The gradient is read; the master and each state are read and written.
static tn_work work_of_adam(const tn_adam_args *a) {
    tn_work total = {0};
    for (const tn_update_target *it = a->weights; it < a->weights + a->count; it++)
        total.bytes += (double)it->count * (12 + 8 * (!!it->mean + !!it->square + !!it->velocity) + size(it->copy));
    return total;
}
static tn_work work_of_sgd(const tn_sgd_args *a) { return work_of_adam(a); }

static tn_kernels metered_kernels(void);

// While an op runs, the device has its own kernels back. So an op that launches others, as a product may for its
// epilogue, is one call, and no time is counted twice.
static tn_status begin(tn_device *device, int op, tn_work work) {
    tn_meter *meter = device->meter;
    TN_TRY(tn_grow(device->error, &meter->calls, meter->count, sizeof(call)));
    meter->calls[meter->count] = (call){.op = op, .work = work};
    TN_TRY(device->runtime->mark(device, &meter->calls[meter->count].start));
    device->kernels = meter->kernels;
    return TN_OK;
}

static tn_status finish(tn_device *device, tn_status status) {
    tn_meter *meter = device->meter;
    device->kernels = metered_kernels();
    return status == TN_OK ? device->runtime->mark(device, &meter->calls[meter->count++].end) : status;
}

#define METERED(op)                                                                \
    static tn_status metered_##op(tn_device *device, const tn_##op##_args *args) { \
        TN_TRY(begin(device, TN_OP_##op, work_of_##op(args)));                     \
        return finish(device, TN_LAUNCH(device, op, args));                        \
    }
TN_OPS(METERED)

#define SLOT(op) .op = metered_##op,
static tn_kernels metered_kernels(void) { return (tn_kernels){TN_OPS(SLOT)}; }

tn_status tn_meter_start(tn_device *device, tn_work peak) {
    if (!(device->meter = tn_allocate(device->error, 1, sizeof *device->meter))) return TN_FAILED;
    *device->meter = (tn_meter){.kernels = device->kernels, .peak = peak};
    device->kernels = metered_kernels();
    return TN_OK;
}

tn_status tn_meter_stop(tn_device *device, tn_op_total totals[TN_OP_COUNT]) {
    tn_meter *meter = device->meter;
#define NAME(op) totals[TN_OP_##op] = (tn_op_total){.name = #op};
    TN_OPS(NAME)
    if (device->error->status == TN_OK) (void)device->runtime->wait(device); // its status is returned below
    for (const call *it = meter->calls; it < meter->calls + meter->count && device->error->status == TN_OK; it++) {
        tn_op_total *total = &totals[it->op];
        total->calls++;
        total->work.flops += it->work.flops;
        total->work.bytes += it->work.bytes;
        total->seconds += device->runtime->seconds_between(device, it->start, it->end);
        total->floor_seconds += fmax(it->work.flops / meter->peak.flops, it->work.bytes / meter->peak.bytes);
    }
    device->kernels = meter->kernels;
    device->meter = NULL;
    free(meter->calls);
    free(meter);
    return device->error->status;
}

// The least of several times of a product, or if that is NULL of a copy.
static tn_status time_best(tn_device *device, const tn_matmul_args *product, const tn_map_args *copy, double *best) {
    enum { TRIES = 4 };
    *best = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        tn_mark start, end;
        TN_TRY(device->runtime->mark(device, &start));
        TN_TRY(product ? TN_LAUNCH(device, matmul, product) : TN_LAUNCH(device, map, copy));
        TN_TRY(device->runtime->mark(device, &end));
        TN_TRY(device->runtime->wait(device));
        *best = fmin(*best, fmax(device->runtime->seconds_between(device, start, end), 1e-9));
    }
    return device->error->status;
}

static double sustained_flops(const tn_device *device, tn_dtype dtype) {
    enum { BURSTS = 32 };
    double sum = 0;
    for (int i = 0; i < BURSTS && device->kernels.peak_flops; i++) sum += device->kernels.peak_flops(device, dtype);
    return sum / BURSTS;
}

static tn_status measure_in(tn_device *device, const tn_block *memory, tn_dtype dtype, tn_work *peak) {
    const int64_t count = memory->bytes / 8;
    const tn_matrix all = {memory->data, TN_F32, count};
    const tn_map_args copy = {tn_matrix_at(all, 1, 0),  all,        .rows = 1, .columns = count,
                              .function = TN_MAP_SCALE, .factor = 1};
    double seconds;
    TN_TRY(device->runtime->zero(device, memory->data, memory->bytes));
    TN_TRY(time_best(device, NULL, &copy, &seconds));
    *peak = (tn_work){sustained_flops(device, dtype), work_of_map(&copy).bytes / seconds};
    seconds = 0;
    for (int64_t n = 128; 3 * n * n * tn_dtype_size(dtype) <= memory->bytes && seconds < 0.01; n *= 2) {
        const tn_matrix a = {memory->data, dtype, n};
        const tn_matmul_args product = {
            tn_matrix_at(a, 2 * n, 0), .a = a, .b = tn_matrix_at(a, n, 0), .m = n, .n = n, .k = n, .transpose_b = true};
        TN_TRY(time_best(device, &product, NULL, &seconds));
        peak->flops = fmax(peak->flops, work_of_matmul(&product).flops / seconds);
    }
    return TN_OK;
}

tn_status tn_measure_peak(tn_device *device, tn_dtype dtype, tn_work *peak) {
    tn_block *memory =
        tn_pool_take(&device->pool, tn_round_up(tn_min(device->memory_bytes / 32, 1 << 30), 4096), device->error);
    const tn_status status = memory ? measure_in(device, memory, dtype, peak) : TN_FAILED;
    tn_pool_give(&device->pool, memory);
    return status;
}
