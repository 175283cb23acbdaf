#include "kernels/counting.h"

#include <stdlib.h>

#include "kernels/window_bands.h"

// Addresses must not be NULL, and are never followed.
static void *reserve(void *owner, int64_t bytes) {
    (void)bytes;
    return owner;
}

static void unreserve(void *owner, void *chunk, int64_t bytes) { (void)owner, (void)chunk, (void)bytes; }

static tn_status upload(tn_device *device, void *to, const void *from, int64_t bytes) {
    (void)device, (void)to, (void)from, (void)bytes;
    return TN_OK;
}

static tn_status download(tn_device *device, void *to, const void *from, int64_t bytes) {
    (void)device, (void)from;
    for (int64_t i = 0; i < bytes; i += sizeof(float))
        memcpy((char *)to + i, &(float){1}, (size_t)tn_min(bytes - i, sizeof(float)));
    return TN_OK;
}

static tn_status zero(tn_device *device, void *memory, int64_t bytes) { return upload(device, memory, NULL, bytes); }
static tn_status wait_for_nothing(tn_device *device) { return upload(device, NULL, NULL, 0); }
static tn_status mark_nothing(tn_device *device, tn_mark *mark) { return upload(device, mark, NULL, 0); }

static double seconds_between(tn_device *device, tn_mark start, tn_mark end) {
    (void)device, (void)start, (void)end;
    return 0;
}

static void close_device(tn_device *device) {
    tn_pool_trim(&device->pool);
    free(device);
}

#define KERNEL(op) \
    static tn_status skip_##op(tn_device *device, const tn_##op##_args *args) { return upload(device, NULL, args, 0); }
TN_OPS(KERNEL)

tn_device *tn_counting_device_open(const tn_device *like, bool caches) {
    static const tn_runtime runtime = {upload,           download,     upload,          zero,
                                       wait_for_nothing, mark_nothing, seconds_between, close_device};
    tn_device *device = tn_allocate(like->error, 1, sizeof *device);
    if (!device) return NULL;
    *device = *like;
#define SLOT(op) .op = skip_##op,
    device->kernels = (tn_kernels){TN_OPS(SLOT)};
    device->kernels.convolution = tn_convolve_by_bands; // whose memory is too much to leave out
    device->runtime = &runtime;
    device->pool = (tn_pool){reserve, unreserve, device, .chunk_bytes = caches ? like->pool.chunk_bytes : 0};
    device->counting = true;
    return device;
}
