// Attention goes to the flash kernels where it can. The general path, for fp32 and odd head sizes, is products and a
// softmax: one head at a time for all samples, and few enough queries that memory stays linear in the length.
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cudnn_module.h"
#include "kernels/cuda/fast_paths.h"

static bool fits_tiles(tn_matrix q, tn_matrix k, tn_matrix v, int64_t head_size) {
    return q.dtype != TN_F32 && head_size % 8 == 0 && head_size <= 256 && tn_cuda_aligned(q) && tn_cuda_aligned(k) &&
           tn_cuda_aligned(v);
}

static bool fits_flash(const tn_attention_args *args) {
    return fits_tiles(args->q, args->k, args->v, args->head_size) && tn_cuda_aligned(args->out) && args->scale > 0 &&
           args->soft_cap >= 0 && args->length < INT32_MAX / 2;
}

// A matrix of each sample.
typedef struct stack {
    tn_matrix first;
    int64_t step;
} stack;

typedef struct walk {
    tn_device *device;
    tn_attention_weights_args part; // where it has got to
    int64_t most_queries;
    tn_matrix key_sums, value_sums; // fp32, since several heads and runs of queries add to them
} walk;

static stack by_query(const tn_attention_weights_args *part, tn_matrix matrix) {
    const tn_attention_args *args = &part->attention;
    return (stack){tn_matrix_at(matrix, part->query, part->head * args->head_size), args->length * matrix.stride};
}

static stack by_key(const tn_attention_weights_args *part, tn_matrix matrix) {
    const tn_attention_args *args = &part->attention;
    const int64_t column = part->head / (args->heads / args->kv_heads) * args->head_size;
    return (stack){tn_matrix_at(matrix, 0, column), args->length * matrix.stride};
}

static stack by_both(const tn_attention_weights_args *part, tn_matrix matrix) {
    return (stack){matrix, part->queries * matrix.stride};
}

static tn_status run(const walk *at, stack out, stack a, stack b, float scale, tn_matmul_args args) {
    args.out = out.first, args.a = a.first, args.b = b.first;
    return tn_cublas_run(at->device, &args,
                         &(tn_batching){at->part.attention.samples, out.step, a.step, b.step, scale});
}

// out [queries,keys] = of_queries of_keys'
static tn_status pair_up(const walk *at, tn_matrix out, tn_matrix of_queries, tn_matrix of_keys) {
    const tn_attention_weights_args *part = &at->part;
    return run(
        at, by_both(part, out), by_query(part, of_queries), by_key(part, of_keys), 1,
        (tn_matmul_args){.m = part->queries, .n = part->keys, .k = part->attention.head_size, .transpose_b = true});
}

// out [queries,head_size] = scale weights of_keys
static tn_status sum_over_keys(const walk *at, tn_matrix out, float scale, tn_matrix weights, tn_matrix of_keys) {
    const tn_attention_weights_args *part = &at->part;
    return run(at, by_query(part, out), by_both(part, weights), by_key(part, of_keys), scale,
               (tn_matmul_args){.m = part->queries, .n = part->attention.head_size, .k = part->keys});
}

// sums [keys,head_size] += weights' of_queries
static tn_status sum_over_queries(const walk *at, tn_matrix sums, tn_matrix weights, tn_matrix of_queries) {
    const tn_attention_weights_args *part = &at->part;
    return run(at, by_key(part, sums), by_both(part, weights), by_query(part, of_queries), 1,
               (tn_matmul_args){.addend = by_key(part, sums).first,
                                .m = part->keys,
                                .n = part->attention.head_size,
                                .k = part->queries,
                                .transpose_a = true});
}

static tn_status run_part(const walk *at, const tn_attention_backward_args *backward) {
    const tn_attention_weights_args *part = &at->part;
    const tn_attention_args *args = &part->attention;
    TN_TRY(pair_up(at, part->scores, args->q, args->k));
    if (backward) TN_TRY(pair_up(at, part->weight_gradients, backward->out_gradient, args->v));
    TN_TRY(tn_cuda_attention_weights(at->device, part));
    if (!backward) return sum_over_keys(at, args->out, tn_dropout_scale(&args->dropout), part->weights, args->v);
    TN_TRY(sum_over_keys(at, backward->q_gradient, 1, part->score_gradients, args->k));
    TN_TRY(sum_over_queries(at, at->key_sums, part->score_gradients, args->q));
    return sum_over_queries(at, at->value_sums, part->weights, backward->out_gradient);
}

static tn_status run_parts(walk *at, const tn_attention_backward_args *backward) {
    tn_device *device = at->device;
    tn_attention_weights_args *part = &at->part;
    const tn_attention_args *args = &part->attention;
    const int64_t rows = args->samples * args->length, width = args->kv_heads * args->head_size;
    const tn_matrix sums[] = {at->key_sums, at->value_sums};
    for (int i = 0; i < 2 && backward; i++)
        TN_TRY(device->runtime->zero(device, sums[i].data, rows * sums[i].stride * (int64_t)sizeof(float)));
    for (part->head = 0; part->head < args->heads; part->head++)
        for (part->query = 0; part->query < args->length; part->query += part->queries) {
            part->queries = tn_min(at->most_queries, args->length - part->query);
            part->keys = args->causal ? part->query + part->queries : args->length;
            TN_TRY(run_part(at, backward));
        }
    for (int i = 0; i < 2 && backward; i++) {
        const tn_map_args cast = {i ? backward->v_gradient : backward->k_gradient,
                                  sums[i],
                                  .rows = rows,
                                  .columns = width,
                                  .function = TN_MAP_SCALE,
                                  .factor = 1};
        TN_TRY(tn_cuda_map(device, &cast));
    }
    return TN_OK;
}

// Forward if `described` is NULL.
static tn_status run_general(tn_device *device, const tn_attention_args *args,
                             const tn_attention_backward_args *backward, const tn_query *described) {
    const int64_t stride = tn_round_up(args->length, 8), width = tn_round_up(args->kv_heads * args->head_size, 8);
    const int64_t fitting = tn_cuda_of(device)->total_bytes / 4096 / (args->samples * stride) / 8 * 8;
    walk at = {device,
               {.described = described, .attention = *args},
               .most_queries = tn_min(tn_max(fitting, 64), args->length)};
    const struct {
        tn_matrix *matrix;
        tn_dtype dtype;
        int64_t rows, stride;
    } needs[] = {{&at.part.scores, TN_F32, at.most_queries, stride},
                 {&at.part.weights, args->q.dtype, at.most_queries, stride},
                 {&at.part.weight_gradients, TN_F32, at.most_queries, stride},
                 {&at.part.score_gradients, args->q.dtype, at.most_queries, stride},
                 {&at.key_sums, TN_F32, args->length, width},
                 {&at.value_sums, TN_F32, args->length, width}};
    tn_block *blocks[TN_COUNT(needs)] = {0};
    for (int64_t i = 0; i < (backward ? TN_COUNT(needs) : 2); i++) {
        const int64_t bytes = args->samples * needs[i].rows * needs[i].stride * tn_dtype_size(needs[i].dtype);
        if ((blocks[i] = tn_pool_take(&device->pool, bytes, device->error)))
            *needs[i].matrix = (tn_matrix){blocks[i]->data, needs[i].dtype, needs[i].stride};
    }
    const tn_status status = device->error->status ? TN_FAILED : run_parts(&at, backward);
    for (int64_t i = 0; i < TN_COUNT(needs); i++) tn_pool_give(&device->pool, blocks[i]);
    return status;
}

tn_status tn_cuda_attention(tn_device *device, const tn_attention_args *args) {
    bool ran;
    TN_TRY(tn_cudnn_try(device, &(tn_attention_backward_args){.forward = *args}, &ran));
    if (ran) return TN_OK;
    bool flash = fits_flash(args);
    TN_TRY(tn_vet_attention(device, TN_FAST_flash, args, &flash));
    return flash ? tn_cuda_flash(device, args) : run_general(device, args, NULL, NULL);
}

tn_status tn_cuda_attention_backward(tn_device *device, const tn_attention_backward_args *args) {
    const tn_attention_args *forward = &args->forward;
    bool ran;
    TN_TRY(tn_cudnn_try(device, args, &ran));
    if (ran) return TN_OK;
    bool flash = fits_flash(forward) && tn_cuda_aligned(args->out_gradient) && tn_cuda_aligned(args->q_gradient) &&
                 tn_cuda_aligned(args->k_gradient) && tn_cuda_aligned(args->v_gradient);
    TN_TRY(tn_vet_attention(device, TN_FAST_flash, forward, &flash));
    const int64_t count = forward->samples * forward->heads * forward->length;
    tn_block *queries = tn_pool_take(&device->pool, count * (int64_t)sizeof(tn_query), device->error);
    if (!queries) return TN_FAILED;
    tn_status status = tn_cuda_describe_queries(device, args, queries->data);
    if (status == TN_OK)
        status = flash ? tn_cuda_flash_backward(device, args, queries->data)
                       : run_general(device, forward, args, queries->data);
    tn_pool_give(&device->pool, queries);
    return status;
}

tn_status tn_cuda_cached_attention(tn_device *device, const tn_cached_attention_args *args) {
    bool flash =
        fits_tiles(args->q, args->k, args->v, args->head_size) && args->samples * args->heads <= TN_CUDA_COUNTERS;
    TN_TRY(tn_vet_cached_attention(device, args, &flash));
    return tn_cuda_attend_to_cache(device, args, flash);
}
