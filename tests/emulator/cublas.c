// cuBLASLt's handle, heuristic and product. Descriptors are the real library's, which checks their attributes' sizes.
#include <cublasLt.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/random.h"
#include "tests/emulator/emulator.h"

enum { A, B, C, D, MATRICES, WORKSPACE_BYTES = 1 << 20, VARIANTS = 3 };

// Column-major.
typedef struct layout {
    int64_t type, rows, columns, ld, count, step;
} layout;

// What an algorithm is chosen for.
typedef struct problem {
    layout layouts[MATRICES];
    int64_t transposed[2], epilogue, aux_ld, m, n, k;
} problem;

typedef struct product {
    problem problem;
    char *matrices[MATRICES], *bias, *aux, *workspace;
    float alpha, beta;
    uint64_t variant;
    bool wrong_bias, wrong_gelu, wrong_sums;
} product;

struct cublasLtContext {
    bool open;
};

#define GET(kind, object, attribute, type)                                                                       \
    __extension__({                                                                                              \
        type value;                                                                                              \
        size_t written;                                                                                          \
        REQUIRE(cublasLt##kind##GetAttribute(object, CUBLASLT_##attribute, &value, sizeof value, &written) == 0, \
                "cannot read " #attribute);                                                                      \
        value;                                                                                                   \
    })

static tn_dtype dtype_of(const layout *it) {
    return it->type == CUDA_R_32F ? TN_F32 : it->type == CUDA_R_16BF ? TN_BF16 : it->type == CUDA_R_16F ? TN_F16 : 0;
}
static int64_t bytes_of(const layout *it) {
    return ((it->count - 1) * it->step + (it->columns - 1) * it->ld + it->rows) * tn_dtype_size(dtype_of(it));
}
static bool has_bias(const problem *it) { return it->epilogue & CUBLASLT_EPILOGUE_BIAS; }
// How many sums over the inner dimension it writes in the bias's place.
static int64_t sums_of(const problem *it) {
    return it->epilogue == CUBLASLT_EPILOGUE_BGRADA ? it->m : it->epilogue == CUBLASLT_EPILOGUE_BGRADB ? it->n : 0;
}
static bool has_aux(const problem *it) {
    return it->epilogue != CUBLASLT_EPILOGUE_DEFAULT && it->epilogue != CUBLASLT_EPILOGUE_BIAS && !sums_of(it);
}

static layout read_layout(cublasLtMatrixLayout_t from, int which) {
    const layout it = {GET(MatrixLayout, from, MATRIX_LAYOUT_TYPE, uint32_t),
                       GET(MatrixLayout, from, MATRIX_LAYOUT_ROWS, int64_t),
                       GET(MatrixLayout, from, MATRIX_LAYOUT_COLS, int64_t),
                       GET(MatrixLayout, from, MATRIX_LAYOUT_LD, int64_t),
                       GET(MatrixLayout, from, MATRIX_LAYOUT_BATCH_COUNT, int32_t),
                       GET(MatrixLayout, from, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t)};
    REQUIRE(GET(MatrixLayout, from, MATRIX_LAYOUT_ORDER, int32_t) == CUBLASLT_ORDER_COL, "epilogues need column order");
    REQUIRE(dtype_of(&it) && it.rows > 0 && it.columns > 0 && it.count > 0, "matrix %c has a bad type or size",
            'A' + which);
    REQUIRE(it.ld >= it.rows, "matrix %c has the leading dimension %ld and %ld rows", 'A' + which, it.ld, it.rows);
    return it;
}

static void check_problem(const problem *it) {
    const layout *a = &it->layouts[A], *b = &it->layouts[B], *c = &it->layouts[C], *d = &it->layouts[D];
    REQUIRE(a->type == b->type && c->type == d->type && (d->type == a->type || d->type == CUDA_R_32F),
            "CUBLAS_COMPUTE_32F has no such mix of types");
    REQUIRE((it->transposed[A] ? a->columns : a->rows) == it->m &&
                (it->transposed[B] ? b->rows : b->columns) == it->n &&
                (it->transposed[B] ? b->columns : b->rows) == it->k && c->rows == it->m && c->columns == it->n,
            "the matrices' shapes do not fit");
    REQUIRE(a->count == d->count && b->count == d->count && c->count == d->count, "the batch counts differ");
    REQUIRE(d->count == 1 || d->step >= (d->columns - 1) * d->ld + d->rows, "a batch's outputs overlap");
    REQUIRE(!has_aux(it) || it->epilogue == CUBLASLT_EPILOGUE_GELU_AUX ||
                it->epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS || it->epilogue == CUBLASLT_EPILOGUE_DGELU,
            "the emulator lacks epilogue %ld", it->epilogue);
    REQUIRE(!has_aux(it) || (it->aux_ld % 8 == 0 && it->aux_ld >= it->m && d->count == 1),
            "GELU's leading dimension is %ld, for %ld rows", it->aux_ld, it->m);
}

static problem read_problem(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t const layouts[MATRICES]) {
    REQUIRE(GET(MatmulDesc, operation, MATMUL_DESC_COMPUTE_TYPE, int32_t) == CUBLAS_COMPUTE_32F &&
                GET(MatmulDesc, operation, MATMUL_DESC_SCALE_TYPE, int32_t) == CUDA_R_32F,
            "a product does not sum in fp32");
    problem it = {.transposed = {GET(MatmulDesc, operation, MATMUL_DESC_TRANSA, int32_t),
                                 GET(MatmulDesc, operation, MATMUL_DESC_TRANSB, int32_t)},
                  .epilogue = GET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE, uint32_t),
                  .aux_ld = GET(MatmulDesc, operation, MATMUL_DESC_EPILOGUE_AUX_LD, int64_t)};
    for (int i = 0; i < MATRICES; i++) it.layouts[i] = read_layout(layouts[i], i);
    it.m = it.layouts[D].rows;
    it.n = it.layouts[D].columns;
    it.k = it.transposed[A] ? it.layouts[A].rows : it.layouts[A].columns;
    check_problem(&it);
    return it;
}

static uint64_t hash_of(const problem *it) {
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof *it / sizeof(int64_t); i++) hash = tn_key(hash, ((const uint64_t *)it)[i]);
    return hash;
}

static uint64_t alignment_of(const void *pointer) {
    const uintptr_t bits = (uintptr_t)pointer | 256;
    return bits & -bits;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    if (call_fails()) return CUBLAS_STATUS_NOT_INITIALIZED;
    *lightHandle = zeroed(sizeof **lightHandle);
    (*lightHandle)->open = true;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    free(lightHandle);
    return call_fails() ? CUBLAS_STATUS_NOT_INITIALIZED : CUBLAS_STATUS_SUCCESS;
}

// The algorithm that it gives relies on all that it was told: it holds the alignments, and a hash of the problem.
// To that it adds the number of its variant. Variants differ in their speed and in their last bits.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    if (call_fails()) return CUBLAS_STATUS_INTERNAL_ERROR;
    REQUIRE(lightHandle->open && requestedAlgoCount > 0, "the heuristic was asked for nothing");
    const problem it = read_problem(operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc});
    REQUIRE(it.layouts[D].type == CUDA_R_32F ||
                !(GET(MatmulPreference, preference, MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t) &
                  ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
            "a split sum may be kept in 16 bits");
    note("heuristic");
    *returnAlgoCount = 0;
    if (it.epilogue != CUBLASLT_EPILOGUE_DEFAULT && !card()->epilogues) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (has_flaw("no_algorithm")) return CUBLAS_STATUS_SUCCESS;
    if (has_flaw("no_tails") && tn_min(tn_min(it.m, it.n), it.k) < 8) return CUBLAS_STATUS_NOT_SUPPORTED;
    const uint64_t allowed = GET(MatmulPreference, preference, MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t);
    cublasLtMatmulHeuristicResult_t best = {.workspaceSize = allowed >= WORKSPACE_BYTES ? WORKSPACE_BYTES : 0};
    if (sums_of(&it) && has_flaw("sums_in_old_kernel")) best.workspaceSize = 0; // which is what marks that family
    for (int i = 0; i < MATRICES; i++)
        best.algo.data[i] = GET(MatmulPreference, preference, MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, uint32_t);
    best.algo.data[4] = alignment_of(GET(MatmulDesc, operationDesc, MATMUL_DESC_BIAS_POINTER, void *));
    best.algo.data[5] = alignment_of(GET(MatmulDesc, operationDesc, MATMUL_DESC_EPILOGUE_AUX_POINTER, void *));
    best.algo.data[6] = best.workspaceSize;
    best.algo.data[7] = hash_of(&it);
    for (; *returnAlgoCount < tn_min(requestedAlgoCount, VARIANTS); best.algo.data[7]++)
        heuristicResultsArray[(*returnAlgoCount)++] = best;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, void *buf,
                                                    size_t sizeInBytes, size_t *sizeWritten) {
    REQUIRE(attr == CUBLASLT_ALGO_CONFIG_ID && sizeInBytes == sizeof(int32_t), "the emulator knows only the id");
    *(int32_t *)buf = algo->data[6] != WORKSPACE_BYTES;
    *sizeWritten = sizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

// One matrix of a batch as `lines` runs of the inner dimension.
static float *gather_lines(const product *job, int which, int64_t index, int64_t lines) {
    const layout *it = &job->problem.layouts[which];
    const bool inner_first = (which == A) == (job->problem.transposed[which] != CUBLAS_OP_N);
    const int64_t k = job->problem.k;
    float *values = zeroed((size_t)(lines * k) * sizeof *values);
    for (int64_t line = 0; line < lines; line++)
        for (int64_t i = 0; i < k; i++)
            values[line * k + i] =
                (float)tn_load(job->matrices[which], dtype_of(it),
                               index * it->step + (inner_first ? line * it->ld + i : i * it->ld + line));
    return values;
}

// Tensor cores add sixteen terms at a time, and truncate the sum. Other cores round it to fp32 after each term.
static double dot(const float *a, const float *b, int64_t count, bool tensor_cores) {
    double sum = 0;
    for (int64_t i = 0; i < count && !tensor_cores; i++) sum = (float)(sum + (double)a[i] * b[i]);
    for (int64_t first = 0; first < count && tensor_cores; first += 16) {
        for (int64_t i = first; i < tn_min(first + 16, count); i++) sum += (double)a[i] * b[i];
        sum = truncated(sum);
    }
    return sum;
}

static double apply_epilogue(const product *job, double value, int64_t row, int64_t column) {
    const problem *it = &job->problem;
    const tn_dtype dtype = dtype_of(&it->layouts[D]);
    if (has_bias(it)) value += tn_load(job->bias, dtype, job->wrong_bias ? 0 : row);
    if (!has_aux(it)) return value;
    const bool backward = it->epilogue == CUBLASLT_EPILOGUE_DGELU;
    if (!backward) tn_store(job->aux, dtype, column * it->aux_ld + row, value);
    const double x = backward ? tn_load(job->aux, dtype, column * it->aux_ld + row) : value;
    const double root = sqrt(2 / M_PI), t = tanh((job->wrong_gelu ? 0.5 : root) * (x + 0.044715 * x * x * x));
    return backward ? value * (1 + t + x * (1 - t * t) * root * (1 + 3 * 0.044715 * x * x)) / 2 : x * (1 + t) / 2;
}

static void run_product(void *arguments) {
    const product *job = arguments;
    const problem *it = &job->problem;
    const layout *c = &it->layouts[C], *d = &it->layouts[D];
    for (int i = 0; i < MATRICES; i++)
        require_device_memory(job->matrices[i], (size_t)bytes_of(&it->layouts[i]), "a product's matrix");
    if (card()->quickest && job->variant != card()->quickest) take_long();
    if (card()->dry) return;
    if (job->workspace) memset(job->workspace, 0xff, 256);
    for (int64_t index = 0; index < d->count; index++) {
        float *a = gather_lines(job, A, index, it->m), *b = gather_lines(job, B, index, it->n);
        for (int64_t column = 0; column < it->n; column++)
            for (int64_t row = 0; row < it->m; row++) {
                double value =
                    job->alpha * dot(a + row * it->k, b + column * it->k, it->k, it->layouts[A].type != CUDA_R_32F);
                if (job->beta != 0)
                    value += job->beta * tn_load(job->matrices[C], dtype_of(c), index * c->step + column * c->ld + row);
                tn_store(job->matrices[D], dtype_of(d), index * d->step + column * d->ld + row,
                         apply_epilogue(job, value, row, column));
            }
        for (int64_t line = 0; line < sums_of(it); line++) {
            const float *terms = (it->epilogue == CUBLASLT_EPILOGUE_BGRADA ? a : b) + line * it->k;
            float sum = 0;
            for (int64_t i = job->wrong_sums; i < it->k; i++) sum += terms[i];
            tn_store(job->bias, dtype_of(d), line, sum);
        }
        free(a);
        free(b);
    }
}

static void check_pointers(const product *job, const cublasLtMatmulAlgo_t *algorithm) {
    const problem *it = &job->problem;
    const layout *d = &it->layouts[D];
    const int64_t size = tn_dtype_size(dtype_of(d));
    for (int i = 0; i < MATRICES; i++) {
        const layout *own = &it->layouts[i];
        const uint64_t step = own->count > 1 ? (uint64_t)(own->step * tn_dtype_size(dtype_of(own))) : 0;
        REQUIRE(((uintptr_t)job->matrices[i] | step) % algorithm->data[i] == 0,
                "matrix %c is less aligned than the heuristic was told", 'A' + i);
        REQUIRE(i >= C || job->matrices[i] >= job->matrices[D] + bytes_of(d) ||
                    job->matrices[D] >= job->matrices[i] + bytes_of(own),
                "the output overlaps matrix %c", 'A' + i);
    }
    if (has_bias(it)) require_device_memory(job->bias, (size_t)(it->m * size), "the bias");
    if (sums_of(it)) require_device_memory(job->bias, (size_t)(sums_of(it) * size), "the bias's gradient");
    if (has_aux(it))
        require_device_memory(job->aux, (size_t)(((it->n - 1) * it->aux_ld + it->m) * size), "GELU's matrix");
    REQUIRE(alignment_of(job->bias) >= algorithm->data[4] && alignment_of(job->aux) >= algorithm->data[5],
            "an epilogue's pointer is less aligned than when the heuristic saw it");
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t Adesc, const void *b, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream) {
    if (call_fails()) return CUBLAS_STATUS_EXECUTION_FAILED;
    if (has_flaw("refuses")) return CUBLAS_STATUS_NOT_SUPPORTED;
    product job = {read_problem(computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}),
                   {(char *)a, (char *)b, (char *)c, d},
                   GET(MatmulDesc, computeDesc, MATMUL_DESC_BIAS_POINTER, char *),
                   GET(MatmulDesc, computeDesc, MATMUL_DESC_EPILOGUE_AUX_POINTER, char *),
                   workspace,
                   *(const float *)alpha,
                   *(const float *)beta,
                   0,
                   has_flaw("wrong_bias"),
                   has_flaw("wrong_gelu"),
                   has_flaw("wrong_bias_gradient")};
    REQUIRE(lightHandle->open && algo && (job.variant = algo->data[7] - hash_of(&job.problem)) < VARIANTS,
            "the algorithm is for another problem");
    job.alpha *= 1 + (float)job.variant * FLT_EPSILON;
    REQUIRE(c != d || Cdesc == Ddesc, "a product in place needs one descriptor for C and D");
    REQUIRE(workspaceSizeInBytes >= algo->data[6] && (uintptr_t)workspace % 256 == 0,
            "the workspace is too small, or misaligned");
    if (workspace) require_device_memory(workspace, workspaceSizeInBytes, "the workspace");
    check_pointers(&job, algo);
    if (capture(stream, sums_of(&job.problem) && has_flaw("sums_in_second_kernel") ? 2 : 1))
        return CUBLAS_STATUS_SUCCESS;
    bool aligned = true;
    for (int i = 0; i < MATRICES; i++) {
        const layout *own = &job.problem.layouts[i];
        const int64_t size = tn_dtype_size(dtype_of(own));
        aligned = aligned &&
                  ((uintptr_t)job.matrices[i] | (uintptr_t)(own->ld * size) | (uintptr_t)(own->rows * size)) % 16 == 0;
    }
    note("%s %ld", aligned ? "product" : "unaligned_product",
         2 * job.problem.m * job.problem.n * job.problem.k * job.problem.layouts[D].count);
    enqueue(stream, run_product, &job, sizeof job);
    return CUBLAS_STATUS_SUCCESS;
}
