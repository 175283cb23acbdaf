// The CUDA back end: a module of its own, so that a machine with no driver never loads cuBLAS. Host code is C, in this
// folder. device/ has the kernels, each with the few lines that launch it.
//
// All kernels go to one stream and run in order, so a block may be reused as soon as its last kernel is queued. A call
// returns before its kernel has run, and a later call may be the one that reports its failure.
#ifndef TN_CUDA_H
#define TN_CUDA_H

#include <cuda_runtime_api.h>
#include <tenter/ops.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/device.h"

enum { TN_CUDA_COUNTERS = 1 << 16 };

typedef struct tn_cuda {
    tn_device device;
    cudaStream_t stream; // of all kernels, which is what makes the pool's reuse of blocks safe
    bool busy;           // one was queued since the last wait
    int index, multiprocessors, major, minor;
    uint64_t model;      // a hash of the card's name
    int64_t total_bytes; // unlike the device's memory_bytes, it is the same in every run, so results may depend on it
    // The NCCL module's open groups, if any, and its test for a fault that would keep their transfers from ending.
    struct tn_nccl_group *groups;
    tn_status (*poll_groups)(struct tn_cuda *cuda);
    struct tn_staging *staging;
    struct tn_cublas *cublas;
    struct tn_fast_paths *fast_paths;
    struct tn_fused_attention *fused_attention;
    tn_block *counters;  // for device/last_block.cuh
    cudaEvent_t *events; // for marks
    int64_t event_count, spare_count;
} tn_cuda;

static inline tn_cuda *tn_cuda_of(tn_device *device) { return (tn_cuda *)device; }

// The module's one export: opens card number `index`.
__attribute__((visibility("default"))) tn_device *tn_cuda_open(int index, tn_error *error);

// Reports a failure of `what`. That may also be an earlier kernel's, which CUDA reports at a later call.
tn_status tn_cuda_check(tn_error *error, cudaError_t result, const char *what);
#define TN_CUDA_TRY(device, function, ...) TN_TRY(tn_cuda_check((device)->error, function(__VA_ARGS__), #function))

// Waits for all queued work.
tn_status tn_cuda_synchronize(tn_cuda *cuda);

#define TN_CUDA_KERNEL(op) tn_status tn_cuda_##op(tn_device *device, const tn_##op##_args *args);
TN_OPS(TN_CUDA_KERNEL)
#undef TN_CUDA_KERNEL

// Whether every row starts on 16 bytes.
static inline bool tn_cuda_aligned(tn_matrix matrix) {
    return ((uintptr_t)matrix.data | (uintptr_t)(matrix.stride * tn_dtype_size(matrix.dtype))) % 16 == 0;
}

// The kernels below are parts of map, matmul, convolution and attention.

// For the functions from TN_MAP_DIVIDE on.
tn_status tn_cuda_map_elements(tn_device *device, const tn_map_args *args);

// The same product on `count` sets of matrices, each set so many elements after the last.
typedef struct tn_batching {
    int64_t count, out, a, b;
    float scale; // of each product
} tn_batching;

// With no bias and no activation.
tn_status tn_cuda_plain_product(tn_device *device, const tn_matmul_args *args, const tn_batching *batching);

// Whether a matrix of 4-bit codes is in runs of 16 aligned bytes, each with one scale.
enum { TN_CUDA_CODE_RUN = 32 };
static inline bool tn_cuda_has_whole_runs(tn_matrix codes, const tn_quantization *how, int64_t columns) {
    return (uintptr_t)codes.data % 16 == 0 &&
           (codes.stride | columns | INT64_C(1) << how->shift) % TN_CUDA_CODE_RUN == 0;
}

enum { TN_CUDA_FEW_ROWS = 16, TN_CUDA_THIN = 64 };
static inline bool tn_cuda_is_thin(const tn_matmul_args *args) { return tn_min(args->m, args->n) <= TN_CUDA_THIN; }

// Each runs a group in one launch. own_products.c says which products they take.
tn_status tn_cuda_few_rows(tn_device *device, const tn_grouped_matmul_args *group);
// With `thin`, in squares of TN_CUDA_THIN, and otherwise in larger ones.
tn_status tn_cuda_tile_product(tn_device *device, const tn_grouped_matmul_args *group, bool thin);

// For what convolution.c accepts, with channels that are a multiple of 8.
tn_status tn_cuda_implicit_convolution(tn_device *device, const tn_convolution_args *args);

// A product's epilogue, on `value`. That may be the output, or the preactivation that is to be stored.
tn_status tn_cuda_epilogue(tn_device *device, const tn_matmul_args *args, tn_matrix value);

// What attention's backward pass needs of each query, in one 16-byte load.
typedef struct tn_query {
    float log2_sum_exp;
    float expected; // the output times its gradient
    int32_t first_key;
    uint32_t dropout_row;
} tn_query;

// queries [samples,heads,length]
tn_status tn_cuda_describe_queries(tn_device *device, const tn_attention_backward_args *args, tn_query *queries);

// For 16-bit, aligned matrices and a head size that is a multiple of 8, up to 256.
tn_status tn_cuda_flash(tn_device *device, const tn_attention_args *args);
tn_status tn_cuda_flash_backward(tn_device *device, const tn_attention_backward_args *args, const tn_query *queries);

// With `flash`, for such matrices too, and at most TN_CUDA_COUNTERS queries.
tn_status tn_cuda_attend_to_cache(tn_device *device, const tn_cached_attention_args *args, bool flash);

// One head's scores for a run of queries of every sample. Each matrix is [samples*queries,keys].
typedef struct tn_attention_weights_args {
    tn_matrix weights, scores;
    tn_matrix score_gradients, weight_gradients; // backward only
    const tn_query *described;                   // backward only
    int64_t head, query, queries, keys;
    tn_attention_args attention;
} tn_attention_weights_args;

// Writes the weights, and then either the log-sum-exp or the scores' gradients.
tn_status tn_cuda_attention_weights(tn_device *device, const tn_attention_weights_args *args);

#ifdef __cplusplus
}
#endif

#endif
