// Decides which calls of attention go to cuDNN, and opens its module at the first of them. The decision depends only on
// the call's sizes and on the card.
#include <dlfcn.h>
#include <stdlib.h>

#include "kernels/cuda/cudnn_module.h"
#include "kernels/cuda/fast_paths.h"

#define MODULE "libtenter-cudnn.so"

typedef struct tn_fused_attention {
    const tn_cudnn_calls *calls;
    tn_cudnn *cudnn; // NULL if it did not open
    bool failed;
} tn_fused_attention;

// cuDNN compiles for about a second for each new shape. So it gets the round lengths of packed or padded batches, and
// not those that change with every batch.
static bool fits(const tn_cuda *cuda, const tn_attention_backward_args *args) {
    enum { OLDEST_MAJOR = 9, ROUND = 128, WIDEST_HEAD = 256 };
    const tn_attention_args *it = &args->forward;
    const tn_matrix matrices[] = {
        it->q, it->k, it->v, it->out, args->out_gradient, args->q_gradient, args->k_gradient, args->v_gradient};
    for (int64_t i = 0; i < TN_COUNT(matrices); i++)
        if (!tn_cuda_aligned(matrices[i])) return false;
    return cuda->major >= OLDEST_MAJOR && it->q.dtype != TN_F32 && it->length % ROUND == 0 && it->head_size % 8 == 0 &&
           it->head_size <= WIDEST_HEAD && (uintptr_t)it->log_sum_exp % 16 == 0 && it->scale > 0 && !it->first_key &&
           it->dropout.probability == 0 && it->soft_cap == 0 && !it->key_bias;
}

// A build without the module is no cause for a warning, but a module without cuDNN is. It is never unloaded.
static tn_status open_module(tn_cuda *cuda) {
    tn_fused_attention *fused = cuda->fused_attention = tn_allocate(cuda->device.error, 1, sizeof *fused);
    if (!fused) return TN_FAILED;
    tn_error why = {0};
    void *module = dlopen(MODULE, RTLD_NOW | RTLD_LOCAL);
    if (module && (fused->calls = dlsym(module, "tn_cudnn_module")))
        fused->cudnn = fused->calls->open(cuda->stream, 10 * cuda->major + cuda->minor, NULL, &why);
    else
        tn_report(&why, TN_FAILED, "%s", dlerror());
    if (why.status != TN_OK && strncmp(why.message, MODULE ":", strlen(MODULE ":")) != 0)
        tn_warn_of_fallback(&cuda->device, TN_FAST_cudnn, why.message);
    return TN_OK;
}

tn_status tn_cudnn_try(tn_device *device, const tn_attention_backward_args *args, bool *ran) {
    tn_cuda *cuda = tn_cuda_of(device);
    *ran = false;
    if (tn_is_avoided(device, TN_FAST_cudnn) || !fits(cuda, args)) return TN_OK;
    if (!cuda->fused_attention) TN_TRY(open_module(cuda));
    tn_fused_attention *fused = cuda->fused_attention;
    if (!fused->cudnn || fused->failed) return TN_OK;
    tn_error why = {0};
    int64_t bytes = 0;
    // On Hopper, a deterministic backward pass keeps a whole matrix of scores. That must fit in a budget's margin.
    *ran = fused->calls->plan(fused->cudnn, args, &bytes, &why) == TN_OK && bytes <= cuda->total_bytes / 32;
    TN_TRY(tn_vet_attention(device, TN_FAST_cudnn, &args->forward, ran));
    if (*ran && !fused->failed) {
        tn_block *workspace = tn_pool_take(&device->pool, bytes, device->error);
        if (!workspace) return TN_FAILED;
        cuda->busy = true;
        fused->failed = fused->calls->run(fused->cudnn, args, workspace->data, &why) != TN_OK;
        tn_pool_give(&device->pool, workspace);
    }
    *ran = *ran && !fused->failed;
    if (why.status != TN_OK) tn_warn_of_fallback(device, TN_FAST_cudnn, why.message);
    return TN_OK;
}

void tn_cudnn_close(tn_cuda *cuda) {
    if (cuda->fused_attention && cuda->fused_attention->cudnn)
        cuda->fused_attention->calls->close(cuda->fused_attention->cudnn);
    free(cuda->fused_attention);
}
