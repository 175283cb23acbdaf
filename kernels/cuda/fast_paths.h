// A fast path is one that only a real card can vouch for: a library's, or a kernel that uses tensor cores. Before its
// first use, it is compared with the plain path on a small seeded problem, called a probe. If the two disagree, or the
// fast path fails, a warning names it and the plain path runs from then on.
//
// A verdict depends only on the form of the call (its types and options), never on the run's data or on what ran
// before. So a repeated or resumed run takes the same paths. A check waits for the card, once for each form.
//
// To add a fast path, give it a row below, and ask where the op chooses its kernel:
//     bool fast = fits_flash(args);
//     TN_TRY(tn_vet_attention(device, TN_FAST_flash, args, &fast));
#ifndef TN_CUDA_FAST_PATHS_H
#define TN_CUDA_FAST_PATHS_H

#include "kernels/cuda/cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

// The name for TENTER_CUDA_AVOID, and the one for messages.
#define TN_FAST_PATHS(X)                                  \
    X(cublas, "cuBLASLt")                                 \
    X(cudnn, "cuDNN's attention")                         \
    X(bias, "cuBLASLt's bias epilogue")                   \
    X(gelu, "cuBLASLt's GELU epilogue")                   \
    X(bias_gradient, "cuBLASLt's bias gradient epilogue") \
    X(flash, "the flash attention kernel")                \
    X(decoding, "the flash decoding kernel")              \
    X(few_rows, "the product of few rows")                \
    X(tiles, "the thin and 4-bit product")                \
    X(grouped, "the grouped product")                     \
    X(convolution, "the implicit convolution")

#define TN_FAST_PATH(name, title) TN_FAST_##name,
typedef enum tn_fast_path { TN_FAST_PATHS(TN_FAST_PATH) TN_FAST_PATH_COUNT } tn_fast_path;
#undef TN_FAST_PATH

tn_status tn_fast_paths_open(tn_cuda *cuda);
void tn_fast_paths_close(tn_cuda *cuda);

// Whether TENTER_CUDA_AVOID names it.
bool tn_is_avoided(const tn_device *device, tn_fast_path path);
// Whether a probe or the harness is running, for which a path is to be taken even where it would not pay.
bool tn_is_checking(const tn_device *device);
// Says that the path gave way to a slower one, and why. Of several reasons for one path, only the first is printed.
void tn_warn_of_fallback(tn_device *device, tn_fast_path path, const char *reason);

// Draws operands from the trial, sets its tolerance and its shape, and calls the op's own tn_cuda_ function. It is run
// twice: with no fast path, and with the one under check alone.
struct tn_trial;
typedef tn_status tn_probe(struct tn_trial *trial, const void *form);

// If *fast is set, clears it unless the path passes the probe of that form. A form is compared as bytes, so it has
// neither padding nor pointers. It leaves out sizes that change from step to step.
tn_status tn_vet(tn_device *device, tn_fast_path path, tn_probe *probe, const void *form, size_t bytes, bool *fast);

// ---- probes.c: tn_vet for the ops that have a probe ----

// The probe is a product like `args`, of sizes m, n and k. Those must lead to the path too.
tn_status tn_vet_product(tn_device *device, tn_fast_path path, const tn_matmul_args *args, int64_t m, int64_t n,
                         int64_t k, bool *fast);
// The same for a group of two such products.
tn_status tn_vet_group(tn_device *device, tn_fast_path path, const tn_matmul_args *args, int64_t m, int64_t n,
                       int64_t k, bool *fast);
tn_status tn_vet_convolution(tn_device *device, const tn_convolution_args *args, bool *fast);
tn_status tn_vet_cached_attention(tn_device *device, const tn_cached_attention_args *args, bool *fast);
tn_status tn_vet_sums(tn_device *device, const tn_matmul_with_sums_args *args, bool *fast);
// The probe is a short sequence like `args`. It runs both passes, so they share one verdict.
tn_status tn_vet_attention(tn_device *device, tn_fast_path path, const tn_attention_args *args, bool *fast);

#ifdef __cplusplus
}
#endif

#endif
