// Opening a card: its stream, its memory and its clock.
#include "kernels/cuda/cuda.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/cublas.h"
#include "kernels/cuda/cudnn_module.h"
#include "kernels/cuda/fast_paths.h"
#include "kernels/cuda/staging.h"

enum { OLDEST_MAJOR = 8 }; // for bf16, mma.sync m16n8k16 and cp.async

tn_status tn_cuda_check(tn_error *error, cudaError_t result, const char *what) {
    if (result == cudaSuccess) return TN_OK;
    const char *advice = result == cudaErrorNoKernelImageForDevice ? "; build with -Darchitectures for this card"
                         : result == cudaErrorInsufficientDriver ? "; update the driver, or build with an older toolkit"
                                                                 : "";
    return tn_fail(error, "CUDA failed in %s: %s%s", what, cudaGetErrorString(result), advice);
}

// A transfer with a lost peer never ends, and only NCCL can tell. CUDA's own wait spins too.
tn_status tn_cuda_synchronize(tn_cuda *cuda) {
    cudaError_t result = cuda->groups ? cudaStreamQuery(cuda->stream) : cudaStreamSynchronize(cuda->stream);
    for (; result == cudaErrorNotReady; result = cudaStreamQuery(cuda->stream)) {
        TN_TRY(cuda->poll_groups(cuda));
        sched_yield();
    }
    return tn_cuda_check(cuda->device.error, result, "queued work");
}

// Launches, allocations and events go to the thread's current card. That may not be ours: the caller may be a new
// thread, or another trainer or library may have chosen its own.
static tn_status make_current(tn_device *device) {
    int current;
    TN_CUDA_TRY(device, cudaGetDevice, &current);
    if (current != tn_cuda_of(device)->index) TN_CUDA_TRY(device, cudaSetDevice, tn_cuda_of(device)->index);
    return TN_OK;
}

#define ON_OWN_CARD(op)                                                                \
    static tn_status op##_on_own_card(tn_device *device, const tn_##op##_args *args) { \
        return make_current(device) ?: tn_cuda_##op(device, args);                     \
    }
TN_OPS(ON_OWN_CARD)

// Running out is the pool's to report, after it has tried to make room. Any other failure is reported here.
static void *reserve(void *owner, int64_t bytes) {
    tn_cuda *cuda = owner;
    void *chunk = NULL;
    if (make_current(&cuda->device) != TN_OK) return NULL;
    const cudaError_t result = cuda->device.pool.chunk_bytes ? cudaMalloc(&chunk, (size_t)bytes)
                                                             : cudaMallocAsync(&chunk, (size_t)bytes, cuda->stream);
    if (result == cudaSuccess) return chunk;
    if (cudaGetLastError() != cudaErrorMemoryAllocation) (void)tn_cuda_check(cuda->device.error, result, "cudaMalloc");
    return NULL;
}

// Queued work may still use the chunk. A failure stays in the device's error.
static void unreserve(void *owner, void *chunk, int64_t bytes) {
    (void)bytes;
    tn_cuda *cuda = owner;
    tn_error *error = cuda->device.error;
    if (!cuda->device.pool.chunk_bytes)
        (void)tn_cuda_check(error, cudaFreeAsync(chunk, cuda->stream), "cudaFreeAsync");
    else if (tn_cuda_synchronize(cuda) == TN_OK)
        (void)tn_cuda_check(error, cudaFree(chunk), "cudaFree");
}

static tn_status copy(tn_device *device, void *to, const void *from, int64_t bytes) {
    TN_CUDA_TRY(device, cudaMemcpyAsync, to, from, (size_t)bytes, cudaMemcpyDeviceToDevice, tn_cuda_of(device)->stream);
    return TN_OK;
}

static tn_status zero(tn_device *device, void *memory, int64_t bytes) {
    TN_CUDA_TRY(device, cudaMemsetAsync, memory, 0, (size_t)bytes, tn_cuda_of(device)->stream);
    return TN_OK;
}

// The events are the device's, and a mark only borrows one: those from `spare_count` on are lent.
static tn_status mark_now(tn_device *device, tn_mark *mark) {
    tn_cuda *cuda = tn_cuda_of(device);
    if (!cuda->spare_count) {
        TN_TRY(make_current(device));
        TN_TRY(tn_grow(device->error, &cuda->events, cuda->event_count, sizeof(cudaEvent_t)));
        cudaEvent_t event;
        TN_CUDA_TRY(device, cudaEventCreate, &event);
        cuda->events[cuda->event_count++] = cuda->events[0];
        cuda->events[cuda->spare_count++] = event;
    }
    mark->event = cuda->events[--cuda->spare_count];
    TN_CUDA_TRY(device, cudaEventRecord, mark->event, cuda->stream);
    return TN_OK;
}

static void take_back(tn_cuda *cuda, cudaEvent_t event) {
    for (int64_t i = cuda->spare_count; i < cuda->event_count; i++) {
        if (cuda->events[i] != event) continue;
        cuda->events[i] = cuda->events[cuda->spare_count];
        cuda->events[cuda->spare_count++] = event;
        return;
    }
}

// NaN after a failure, which stays in the device's error.
static double seconds_between(tn_device *device, tn_mark start, tn_mark end) {
    float milliseconds = NAN;
    (void)tn_cuda_check(device->error, cudaEventElapsedTime(&milliseconds, start.event, end.event),
                        "cudaEventElapsedTime");
    take_back(tn_cuda_of(device), start.event);
    take_back(tn_cuda_of(device), end.event);
    return milliseconds / 1e3;
}

// Closing goes on after a failure, which stays in the device's error.
static void close_device(tn_device *device) {
    tn_cuda *cuda = tn_cuda_of(device);
    if (cuda->stream) (void)tn_cuda_synchronize(cuda);
    tn_cublas_close(cuda);
    tn_cudnn_close(cuda);
    tn_fast_paths_close(cuda);
    tn_staging_close(cuda);
    tn_pool_give(&device->pool, cuda->counters);
    tn_pool_trim(&device->pool);
    for (int64_t i = 0; i < cuda->event_count; i++)
        (void)tn_cuda_check(device->error, cudaEventDestroy(cuda->events[i]), "cudaEventDestroy");
    if (cuda->stream) (void)tn_cuda_check(device->error, cudaStreamDestroy(cuda->stream), "cudaStreamDestroy");
    free(cuda->events);
    free(cuda);
}

// What other programs hold is counted in whole sixteenths of the card. The rest, with this process's own context, fits
// in the margin that every budget leaves. So the figure, and `micro_batch_size: auto` with it, does not vary on an idle
// card.
static tn_status count_memory(tn_cuda *cuda, const char *name, int index) {
    tn_device *device = &cuda->device;
    size_t free_bytes, total_bytes;
    TN_CUDA_TRY(device, cudaMemGetInfo, &free_bytes, &total_bytes);
    const int64_t total = (int64_t)total_bytes, unit = total / 16, taken = (total - (int64_t)free_bytes) / unit * unit;
    cuda->total_bytes = total;
    device->memory_bytes = total - taken;
    device->logits_bytes = total / 80;
    // With a block to each allocation, compute-sanitizer sees overruns.
    const char *exact = getenv("TENTER_CUDA_EXACT_MEMORY");
    device->pool.chunk_bytes = exact && *exact ? 0 : tn_round_up(total / 512, 2 << 20);
    char in_use[40] = "";
    if (taken) snprintf(in_use, sizeof in_use, ", of which %.1f are in use", (double)taken / 0x1p30);
    snprintf(device->description, sizeof device->description, "cuda:%d (%.50s, %.0f GiB%s)", index, name,
             (double)total / 0x1p30, in_use);
    return TN_OK;
}

static tn_status start(tn_cuda *cuda, int index) {
    tn_device *device = &cuda->device;
    struct cudaDeviceProp card;
    TN_CUDA_TRY(device, cudaGetDeviceProperties, &card, index);
    if (card.major < OLDEST_MAJOR)
        return tn_refuse(device->error, "%s has compute capability %d.%d, and the kernels need %d.0 or more", card.name,
                         card.major, card.minor, OLDEST_MAJOR);
    cuda->index = index;
    cuda->major = card.major;
    cuda->minor = card.minor;
    cuda->model = tn_key_text(0, card.name);
    cuda->multiprocessors = card.multiProcessorCount;
    TN_CUDA_TRY(device, cudaSetDevice, index);
    TN_TRY(count_memory(cuda, card.name, index));
    TN_CUDA_TRY(device, cudaStreamCreateWithFlags, &cuda->stream, cudaStreamNonBlocking);
    device->stream = cuda->stream;
    TN_TRY(tn_staging_open(cuda));
    TN_TRY(tn_fast_paths_open(cuda));
    if (!(cuda->counters = tn_pool_take(&device->pool, TN_CUDA_COUNTERS * sizeof(unsigned), device->error)))
        return TN_FAILED;
    TN_TRY(zero(device, cuda->counters->data, cuda->counters->bytes));
    return tn_cublas_open(cuda);
}

tn_device *tn_cuda_open(int index, tn_error *error) {
    static const tn_runtime runtime = {tn_staging_upload, tn_staging_download, copy,        zero, tn_staging_wait,
                                       mark_now,          seconds_between,     close_device};
    tn_cuda *cuda = tn_allocate(error, 1, sizeof *cuda);
    if (!cuda) return NULL;
#define KERNEL(op) .op = op##_on_own_card,
    cuda->device = (tn_device){.kernels = {TN_OPS(KERNEL)},
                               .runtime = &runtime,
                               .pool = {.reserve = reserve, .unreserve = unreserve, .owner = cuda},
                               .error = error,
                               .fast_dtypes = {TN_BF16, TN_F16},
                               .tensor_cores = true,
                               .remote = true};
    if (start(cuda, index) == TN_OK) return &cuda->device;
    close_device(&cuda->device);
    return NULL;
}
