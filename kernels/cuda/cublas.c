// cuBLASLt is column-major, so it is asked for the transpose, out' = b' a'. Its A is our b, and its B our a.
#include "kernels/cuda/cublas.h"

#include <cublasLt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/autotune.h"
#include "kernels/cuda/fast_paths.h"

enum { A, B, C, D, MATRICES };
enum { WORKSPACE_BYTES = 32 << 20, CACHED_PLANS = 1024, PROBES = 8, TIMED_ALGORITHMS = 8 };

// All that the choice of an algorithm depends on. It has no padding, so it can be compared as bytes.
typedef struct form {
    struct operand {
        int64_t dtype, rows, columns, stride, step, alignment; // as it lies in memory, row-major
    } operands[MATRICES];
    int64_t count, transpose_a, transpose_b, epilogue, preactivation_stride;
} form;

typedef struct plan {
    form form;
    bool found;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[MATRICES];
    cublasLtMatmulAlgo_t algorithm;
} plan;

typedef struct tn_cublas {
    cublasLtHandle_t handle;
    tn_block *workspace;
    plan plans[CACHED_PLANS];
} tn_cublas;

static const tn_batching single = {.count = 1, .scale = 1};

static tn_status check(tn_device *device, cublasStatus_t result, const char *what) {
    if (result == CUBLAS_STATUS_SUCCESS) return TN_OK;
    return tn_fail(device->error, "cuBLASLt failed in %s: %s", what, cublasLtGetStatusString(result));
}

#define TRY(function, ...) TN_TRY(check(device, function(__VA_ARGS__), #function))
// Each attribute has a C type of its own.
#define SET(kind, object, attribute, type, value) \
    TRY(cublasLt##kind##SetAttribute, object, CUBLASLT_##attribute, &(type){(type)(value)}, sizeof(type))

tn_status tn_cublas_open(tn_cuda *cuda) {
    tn_device *device = &cuda->device;
    if (tn_is_avoided(device, TN_FAST_cublas)) return TN_OK;
    if (!(cuda->cublas = tn_allocate(device->error, 1, sizeof *cuda->cublas))) return TN_FAILED;
    TRY(cublasLtCreate, &cuda->cublas->handle);
    return (cuda->cublas->workspace = tn_pool_take(&device->pool, WORKSPACE_BYTES, device->error)) ? TN_OK : TN_FAILED;
}

// Closing goes on after a failure, which stays in the device's error.
void tn_cublas_close(tn_cuda *cuda) {
    if (!cuda->cublas) return;
    if (cuda->cublas->handle) (void)check(&cuda->device, cublasLtDestroy(cuda->cublas->handle), "cublasLtDestroy");
    tn_pool_give(&cuda->device.pool, cuda->cublas->workspace);
    free(cuda->cublas);
}

// The heuristic takes every matrix to start on 256 bytes unless it is told less.
static struct operand operand_of(tn_matrix matrix, int64_t rows, int64_t columns, bool transposed, int64_t step) {
    const uintptr_t bits = (uintptr_t)matrix.data | (uintptr_t)(step * tn_dtype_size(matrix.dtype)) | 256;
    return (struct operand){matrix.dtype, transposed ? columns : rows, transposed ? rows : columns, matrix.stride,
                            step,         (int64_t)(bits & -bits)};
}

static cublasLtEpilogue_t epilogue_of(const tn_matmul_args *args) {
    if (args->activation_gradient) return CUBLASLT_EPILOGUE_DGELU;
    if (args->activation) return args->bias.data ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    return args->bias.data ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

static tn_matrix addend_of(const tn_matmul_args *args) { return args->addend.data ? args->addend : args->out; }

static form form_of(const tn_matmul_args *args, tn_batching batching) {
    return (form){{operand_of(args->b, args->k, args->n, args->transpose_b, batching.b),
                   operand_of(args->a, args->m, args->k, args->transpose_a, batching.a),
                   operand_of(addend_of(args), args->m, args->n, false, batching.out),
                   operand_of(args->out, args->m, args->n, false, batching.out)},
                  batching.count,
                  args->transpose_b,
                  args->transpose_a,
                  epilogue_of(args),
                  args->preactivation.stride};
}

static tn_status describe_layout(tn_device *device, cublasLtMatrixLayout_t layout, const struct operand *operand,
                                 int64_t count) {
    const cudaDataType type = operand->dtype == TN_BF16  ? CUDA_R_16BF
                              : operand->dtype == TN_F16 ? CUDA_R_16F
                                                         : CUDA_R_32F;
    TRY(cublasLtMatrixLayoutInit, layout, type, (uint64_t)operand->columns, (uint64_t)operand->rows, operand->stride);
    SET(MatrixLayout, layout, MATRIX_LAYOUT_BATCH_COUNT, int32_t, count);
    SET(MatrixLayout, layout, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, operand->step);
    return TN_OK;
}

// The heuristic reads these too, for their alignment.
static tn_status point_at_epilogue(tn_device *device, cublasLtMatmulDesc_t operation, const tn_matmul_args *args) {
    if (args->bias.data) SET(MatmulDesc, operation, MATMUL_DESC_BIAS_POINTER, void *, args->bias.data);
    if (args->activation)
        SET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE_AUX_POINTER, void *, args->preactivation.data);
    return TN_OK;
}

// CUBLAS_COMPUTE_32F sums in fp32, and does not round fp32 operands to TF32.
static tn_status describe(tn_device *device, plan *made, const form *wanted, const tn_matmul_args *args) {
    cublasLtMatmulDesc_t operation = &made->operation;
    for (int i = 0; i < MATRICES; i++)
        TN_TRY(describe_layout(device, &made->layouts[i], &wanted->operands[i], wanted->count));
    TRY(cublasLtMatmulDescInit, operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    SET(MatmulDesc, operation, MATMUL_DESC_TRANSA, int32_t, wanted->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(MatmulDesc, operation, MATMUL_DESC_TRANSB, int32_t, wanted->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE, uint32_t, wanted->epilogue);
    if (args->activation)
        SET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE_AUX_LD, int64_t, wanted->preactivation_stride);
    return point_at_epilogue(device, operation, args);
}

// cuBLASLt is not asked for that form again.
static void give_up(tn_device *device, plan *failed, cublasStatus_t result, const char *what) {
    char reason[256];
    snprintf(reason, sizeof reason, "cuBLASLt failed in %s: %s", what, cublasLtGetStatusString(result));
    tn_warn_of_fallback(device, TN_FAST_cublas, reason);
    failed->found = false;
    (void)cudaGetLastError(); // forgets a launch that was refused
}

// The heuristic's first few algorithms for a plan that has been described. There may be none.
static tn_status suggest(tn_device *device, plan *made, const form *wanted, cublasLtMatmulHeuristicResult_t *results,
                         int most, int *count) {
    cublasLtMatmulPreferenceOpaque_t preference;
    TRY(cublasLtMatmulPreferenceInit, &preference);
    SET(MatmulPreference, &preference, MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, WORKSPACE_BYTES);
    // A split sum must stay in fp32.
    SET(MatmulPreference, &preference, MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        wanted->operands[D].dtype == TN_F32 ? CUBLASLT_REDUCTION_SCHEME_MASK : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    for (int i = 0; i < MATRICES; i++)
        SET(MatmulPreference, &preference, MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, uint32_t,
            wanted->operands[i].alignment);
    const cublasStatus_t result = cublasLtMatmulAlgoGetHeuristic(
        tn_cuda_of(device)->cublas->handle, &made->operation, &made->layouts[A], &made->layouts[B], &made->layouts[C],
        &made->layouts[D], &preference, most, results, count);
    // Some versions answer an epilogue that they lack with "invalid value".
    const bool lacking = result == CUBLAS_STATUS_NOT_SUPPORTED ||
                         (result == CUBLAS_STATUS_INVALID_VALUE && wanted->epilogue != CUBLASLT_EPILOGUE_DEFAULT);
    if (result != CUBLAS_STATUS_SUCCESS && !lacking) give_up(device, made, result, "cublasLtMatmulAlgoGetHeuristic");
    if (result != CUBLAS_STATUS_SUCCESS) *count = 0;
    return TN_OK;
}

static tn_status choose(tn_device *device, plan *made, const form *wanted) {
    cublasLtMatmulHeuristicResult_t best = {0};
    int count;
    TN_TRY(suggest(device, made, wanted, &best, 1, &count));
    made->found = count > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    made->algorithm = best.algo;
    made->form = *wanted;
    return TN_OK;
}

// The form's plan, or else the place to make it.
static plan *look_up(tn_cublas *cublas, const form *wanted) {
    uint64_t hash = 0;
    for (int i = 0; i < MATRICES; i++) {
        const struct operand *operand = &wanted->operands[i];
        hash = tn_key(
            hash, (uint64_t)(operand->rows << 32 ^ operand->columns << 12 ^ operand->alignment << 3 ^ operand->dtype));
    }
    for (uint64_t probe = 0; probe < PROBES; probe++) {
        plan *place = &cublas->plans[(hash + probe) % CACHED_PLANS];
        if (!place->form.count || memcmp(&place->form, wanted, sizeof *wanted) == 0) return place;
    }
    return &cublas->plans[hash % CACHED_PLANS];
}

static cublasStatus_t submit(tn_cuda *cuda, plan *chosen, const tn_matmul_args *args, float alpha) {
    const float beta = args->addend.data ? 1 : 0;
    cublasLtMatrixLayout_t addend = &chosen->layouts[addend_of(args).data == args->out.data ? D : C];
    return cublasLtMatmul(cuda->cublas->handle, &chosen->operation, &alpha, args->b.data, &chosen->layouts[A],
                          args->a.data, &chosen->layouts[B], &beta, addend_of(args).data, addend, args->out.data,
                          &chosen->layouts[D], &chosen->algorithm, cuda->cublas->workspace->data, WORKSPACE_BYTES,
                          cuda->stream);
}

// Which family of kernels a plan takes, and how much it queues. Its work is captured, and so never runs.
static tn_status inspect(tn_device *device, plan *it, const tn_matmul_args *args, int32_t *family, size_t *launches) {
    tn_cuda *cuda = tn_cuda_of(device);
    cudaGraph_t graph;
    TRY(cublasLtMatmulAlgoConfigGetAttribute, &it->algorithm, CUBLASLT_ALGO_CONFIG_ID, family, sizeof *family,
        &(size_t){0});
    TN_CUDA_TRY(device, cudaStreamBeginCapture, cuda->stream, cudaStreamCaptureModeRelaxed);
    const cublasStatus_t result = submit(cuda, it, args, 1);
    it->found = cudaStreamEndCapture(cuda->stream, &graph) == cudaSuccess;
    if (!it->found) return (void)cudaGetLastError(), TN_OK; // what cannot be inspected is not used
    (void)tn_cuda_check(device->error, cudaGraphGetNodes(graph, NULL, launches), "cudaGraphGetNodes"); // returned below
    TN_CUDA_TRY(device, cudaGraphDestroy, graph);
    it->found = result == CUBLAS_STATUS_SUCCESS;
    return device->error->status;
}

// Asked for a bias's gradient, cuBLASLt may take an older family of kernels, or add a kernel that reads the matrix
// again. Either can be slower than the plain product and our own sum.
static tn_status keep_if_fused(tn_device *device, plan *summing, const tn_matmul_args *args) {
    plan plain;
    form wanted = summing->form;
    int32_t families[2] = {0};
    size_t launches[2] = {0};
    wanted.epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    TN_TRY(describe(device, &plain, &wanted, args));
    TN_TRY(choose(device, &plain, &wanted));
    if (plain.found) TN_TRY(inspect(device, &plain, args, &families[0], &launches[0]));
    TN_TRY(inspect(device, summing, args, &families[1], &launches[1]));
    summing->found &= plain.found && families[1] == families[0] && launches[1] <= launches[0];
    return TN_OK;
}

// Of a few runs, after one to warm up. It is infinite for an algorithm that fails.
static tn_status time_plan(tn_device *device, plan *it, const tn_matmul_args *args, double *seconds) {
    enum { RUNS = 5 };
    tn_mark start, end;
    bool works = submit(tn_cuda_of(device), it, args, 1) == CUBLAS_STATUS_SUCCESS;
    TN_TRY(device->runtime->mark(device, &start));
    for (int i = 0; i < RUNS && works; i++) works = submit(tn_cuda_of(device), it, args, 1) == CUBLAS_STATUS_SUCCESS;
    if (!works) (void)cudaGetLastError(); // forgets a launch that was refused
    TN_TRY(device->runtime->mark(device, &end));
    TN_TRY(device->runtime->wait(device));
    *seconds = device->runtime->seconds_between(device, start, end) + (works ? 0 : INFINITY);
    return device->error->status;
}

// The timed runs write to a spare output, since a product may add to its own.
static tn_status find_quickest(tn_device *device, plan it, tn_matmul_args args,
                               const cublasLtMatmulHeuristicResult_t *results, int count, int *quickest) {
    const struct operand *out = &it.form.operands[D];
    const int64_t elements = (it.form.count - 1) * out->step + out->rows * out->stride;
    tn_block *spare = tn_pool_take(&device->pool, elements * tn_dtype_size(args.out.dtype), device->error);
    if (!spare) return TN_FAILED;
    args.out.data = spare->data;
    tn_status status = TN_OK;
    double least = INFINITY, seconds;
    *quickest = 0;
    for (int i = 0; i < count && status == TN_OK; i++) {
        if (results[i].state != CUBLAS_STATUS_SUCCESS) continue;
        it.algorithm = results[i].algo;
        status = time_plan(device, &it, &args, &seconds);
        if (status == TN_OK && seconds < least) least = seconds, *quickest = i;
    }
    tn_pool_give(&device->pool, spare);
    return status;
}

// A choice is a place in the heuristic's list, so its key has all that the list depends on.
static tn_status autotune(tn_device *device, plan *it, const tn_matmul_args *args) {
    const tn_cuda *cuda = tn_cuda_of(device);
    cublasLtMatmulHeuristicResult_t results[TIMED_ALGORITHMS];
    int count, choice;
    TN_TRY(suggest(device, it, &it->form, results, TIMED_ALGORITHMS, &count));
    if (count < 2) return TN_OK;
    uint64_t key = tn_key(cuda->model, cublasLtGetVersion());
    for (size_t i = 0; i < sizeof it->form; i++) key = tn_key(key, ((const uint8_t *)&it->form)[i]);
    TN_TRY(tn_autotune_recall(device->autotune_file, key, &choice, device->error));
    if (choice < 0) {
        char sizes[80];
        snprintf(sizes, sizeof sizes, "%" PRId64 " x %" PRId64 " x %" PRId64, args->m, args->n, args->k);
        TN_TRY(find_quickest(device, *it, *args, results, count, &choice));
        TN_TRY(tn_autotune_settle(device->autotune_file, key, &choice, sizes, device->error));
    }
    if (choice < 0 || choice >= count)
        return tn_refuse(device->error, "%s has a choice that cuBLASLt does not offer; name a new autotune_file",
                         device->autotune_file);
    it->algorithm = results[choice].algo;
    return TN_OK;
}

static tn_status try_form(tn_device *device, const tn_matmul_args *args, const form *wanted, float scale, bool *ran) {
    tn_cuda *cuda = tn_cuda_of(device);
    *ran = false;
    if (!cuda->cublas) return TN_OK;
    plan *chosen = look_up(cuda->cublas, wanted);
    if (memcmp(&chosen->form, wanted, sizeof *wanted) != 0) {
        const bool sums = wanted->epilogue == CUBLASLT_EPILOGUE_BGRADA || wanted->epilogue == CUBLASLT_EPILOGUE_BGRADB;
        chosen->form.count = 0;
        TN_TRY(describe(device, chosen, wanted, args));
        TN_TRY(choose(device, chosen, wanted));
        if (sums && chosen->found && !tn_is_checking(device)) TN_TRY(keep_if_fused(device, chosen, args));
        if (!sums && chosen->found && device->autotune_file) TN_TRY(autotune(device, chosen, args));
    }
    if (!chosen->found) return TN_OK;
    TN_TRY(point_at_epilogue(device, &chosen->operation, args));
    cuda->busy = true;
    const cublasStatus_t result = submit(cuda, chosen, args, scale);
    *ran = result == CUBLAS_STATUS_SUCCESS;
    // A product that failed on its way may have changed its output, and one in place then cannot be made again.
    const bool refused = result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE ||
                         result == CUBLAS_STATUS_ARCH_MISMATCH;
    if (*ran || (!refused && args->addend.data == args->out.data)) return check(device, result, "cublasLtMatmul");
    give_up(device, chosen, result, "cublasLtMatmul");
    return TN_OK;
}

tn_status tn_cublas_try(tn_device *device, const tn_matmul_args *args, const tn_batching *batching, bool *ran) {
    if (!batching) batching = &single;
    const form wanted = form_of(args, *batching);
    return try_form(device, args, &wanted, batching->scale, ran);
}

tn_status tn_cublas_try_with_sums(tn_device *device, const tn_matmul_args *args, bool of_a, bool *ran) {
    form wanted = form_of(args, single);
    wanted.epilogue = of_a ? CUBLASLT_EPILOGUE_BGRADB : CUBLASLT_EPILOGUE_BGRADA;
    return try_form(device, args, &wanted, 1, ran);
}

tn_status tn_cublas_run(tn_device *device, const tn_matmul_args *args, const tn_batching *batching) {
    enum { THIN = 8 }; // a product that is thinner, such as a vocabulary's tail, loses nothing on the plain kernel
    bool ran;
    TN_TRY(tn_cublas_try(device, args, batching, &ran));
    if (ran) return TN_OK;
    char reason[256];
    snprintf(reason, sizeof reason, "it has no algorithm for %" PRId64 " x %" PRId64 " x %" PRId64 " from %s to %s",
             args->m, args->n, args->k, tn_dtype_name(args->a.dtype), tn_dtype_name(args->out.dtype));
    if (tn_cuda_of(device)->cublas && tn_min(tn_min(args->m, args->n), args->k) >= THIN)
        tn_warn_of_fallback(device, TN_FAST_cublas, reason);
    return tn_cuda_plain_product(device, args, batching ? batching : &single);
}
