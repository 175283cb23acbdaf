// Pages of pinned memory fill up from one wait to the next, so nothing is reused while a copy may still read it.
//
// A large upload crosses the bus on a second stream, while kernels run. It cannot go straight to its block, which
// queued kernels may still be using under its last owner. So it lands in the page's twin on the card, and is copied on
// from there in its turn.
#include "kernels/cuda/staging.h"

#include <stdlib.h>

enum {
    PAGE_BYTES = 8 << 20,
    MOST_PAGES = 64,         // a step that copies more than they hold waits in between
    LARGE_BYTES = 128 << 10, // about where crossing the bus takes longer than a second copy's launch
    ALIGNMENT = 256
};

typedef struct download {
    void *to;
    const void *pinned;
    int64_t bytes;
} download;

typedef struct tn_staging {
    cudaStream_t stream;
    cudaEvent_t arrived;
    struct page {
        char *pinned, *twin;
    } pages[MOST_PAGES];
    int64_t page, used;
    download *downloads;
    int64_t download_count;
} tn_staging;

tn_status tn_staging_open(tn_cuda *cuda) {
    tn_device *device = &cuda->device;
    if (!(cuda->staging = tn_allocate(device->error, 1, sizeof *cuda->staging))) return TN_FAILED;
    TN_CUDA_TRY(device, cudaStreamCreateWithFlags, &cuda->staging->stream, cudaStreamNonBlocking);
    TN_CUDA_TRY(device, cudaEventCreateWithFlags, &cuda->staging->arrived, cudaEventDisableTiming);
    return TN_OK;
}

// Closing goes on after a failure, which stays in the device's error.
void tn_staging_close(tn_cuda *cuda) {
    tn_staging *staging = cuda->staging;
    tn_error *error = cuda->device.error;
    if (!staging) return;
    if (staging->stream) (void)tn_cuda_check(error, cudaStreamSynchronize(staging->stream), "a queued upload");
    for (const struct page *page = staging->pages; page < staging->pages + MOST_PAGES; page++) {
        if (page->pinned) (void)tn_cuda_check(error, cudaFreeHost(page->pinned), "cudaFreeHost");
        if (page->twin) (void)tn_cuda_check(error, cudaFree(page->twin), "cudaFree");
    }
    if (staging->arrived) (void)tn_cuda_check(error, cudaEventDestroy(staging->arrived), "cudaEventDestroy");
    if (staging->stream) (void)tn_cuda_check(error, cudaStreamDestroy(staging->stream), "cudaStreamDestroy");
    free(staging->downloads);
    free(staging);
}

tn_status tn_staging_wait(tn_device *device) {
    tn_cuda *cuda = tn_cuda_of(device);
    tn_staging *staging = cuda->staging;
    const int64_t downloads = staging->download_count;
    staging->download_count = 0;
    TN_TRY(tn_cuda_synchronize(cuda));
    for (const download *copy = staging->downloads; copy < staging->downloads + downloads; copy++)
        memcpy(copy->to, copy->pinned, (size_t)copy->bytes);
    staging->page = staging->used = 0;
    cuda->busy = false;
    return TN_OK;
}

// Up to a page. It ends at `used` of the current page.
static tn_status take(tn_device *device, int64_t bytes, char **pinned) {
    tn_staging *staging = tn_cuda_of(device)->staging;
    bytes = tn_round_up(bytes, ALIGNMENT);
    if (staging->used + bytes > PAGE_BYTES) {
        staging->used = 0;
        if (staging->page + 1 == MOST_PAGES)
            TN_TRY(tn_staging_wait(device));
        else
            staging->page++;
    }
    struct page *page = &staging->pages[staging->page];
    if (!page->pinned) TN_CUDA_TRY(device, cudaMallocHost, (void **)&page->pinned, PAGE_BYTES);
    *pinned = page->pinned + staging->used;
    staging->used += bytes;
    return TN_OK;
}

static tn_status upload_piece(tn_device *device, void *to, const void *from, size_t bytes) {
    tn_cuda *cuda = tn_cuda_of(device);
    tn_staging *staging = cuda->staging;
    char *pinned;
    TN_TRY(take(device, (int64_t)bytes, &pinned));
    memcpy(pinned, from, bytes);
    struct page *page = &staging->pages[staging->page];
    const bool ahead = bytes >= LARGE_BYTES && cuda->busy;
    // A card with no room for the twin does without.
    const cudaError_t result = ahead && !page->twin ? cudaMalloc((void **)&page->twin, PAGE_BYTES) : cudaSuccess;
    if (result != cudaSuccess && cudaGetLastError() != cudaErrorMemoryAllocation)
        return tn_cuda_check(device->error, result, "cudaMalloc");
    if (!ahead || !page->twin) {
        TN_CUDA_TRY(device, cudaMemcpyAsync, to, pinned, bytes, cudaMemcpyHostToDevice, cuda->stream);
        return TN_OK;
    }
    char *twin = page->twin + (pinned - page->pinned);
    TN_CUDA_TRY(device, cudaMemcpyAsync, twin, pinned, bytes, cudaMemcpyHostToDevice, staging->stream);
    TN_CUDA_TRY(device, cudaEventRecord, staging->arrived, staging->stream);
    TN_CUDA_TRY(device, cudaStreamWaitEvent, cuda->stream, staging->arrived, 0);
    TN_CUDA_TRY(device, cudaMemcpyAsync, to, twin, bytes, cudaMemcpyDeviceToDevice, cuda->stream);
    return TN_OK;
}

tn_status tn_staging_upload(tn_device *device, void *to, const void *from, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += PAGE_BYTES)
        TN_TRY(upload_piece(device, (char *)to + done, (const char *)from + done,
                            (size_t)tn_min(bytes - done, PAGE_BYTES)));
    return TN_OK;
}

tn_status tn_staging_download(tn_device *device, void *to, const void *from, int64_t bytes) {
    tn_cuda *cuda = tn_cuda_of(device);
    tn_staging *staging = cuda->staging;
    for (int64_t done = 0; done < bytes; done += PAGE_BYTES) {
        const int64_t size = tn_min(bytes - done, PAGE_BYTES);
        char *pinned;
        TN_TRY(take(device, size, &pinned));
        TN_TRY(tn_grow(device->error, &staging->downloads, staging->download_count, sizeof(download)));
        TN_CUDA_TRY(device, cudaMemcpyAsync, pinned, (const char *)from + done, (size_t)size, cudaMemcpyDeviceToHost,
                    cuda->stream);
        staging->downloads[staging->download_count++] = (download){(char *)to + done, pinned, size};
    }
    return TN_OK;
}
