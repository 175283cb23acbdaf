#include "kernels/host_runtime.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/base/clock.h"
#include "kernels/host_memory.h"

#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 0 };

static void *reserve(void *owner, int64_t bytes) {
    (void)owner;
    void *chunk;
    if (posix_memalign(&chunk, 256, (size_t)bytes) != 0) return NULL;
    return memset(chunk, 0xff, (size_t)bytes); // NaN, so that a read of what was never written shows
}

static void unreserve(void *owner, void *chunk, int64_t bytes) {
    (void)owner, (void)bytes;
    free(chunk);
}
#else
// Pages cost nothing until they are touched, and a large chunk wastes less at its end.
enum { CHUNK_BYTES = 256 << 20 };

static void *reserve(void *owner, int64_t bytes) {
    (void)owner;
    // Asking for more makes the pool give back what it caches while the heap and new threads can still get memory.
    const size_t spare = TN_ADDRESS_HEADROOM / 4, whole = (size_t)tn_round_up(bytes, getpagesize());
    char *chunk = mmap(NULL, whole + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk == MAP_FAILED) return NULL;
    munmap(chunk + whole, spare);
    madvise(chunk, (size_t)bytes, MADV_HUGEPAGE); // advice only
    return chunk;
}

static void unreserve(void *owner, void *chunk, int64_t bytes) {
    (void)owner;
    munmap(chunk, (size_t)bytes);
}
#endif

static tn_status copy(tn_device *device, void *to, const void *from, int64_t bytes) {
    (void)device;
    memcpy(to, from, (size_t)bytes);
    return TN_OK;
}

static tn_status zero(tn_device *device, void *memory, int64_t bytes) {
    (void)device;
    memset(memory, 0, (size_t)bytes);
    return TN_OK;
}

static tn_status wait_for_nothing(tn_device *device) {
    (void)device;
    return TN_OK;
}

static tn_status mark_now(tn_device *device, tn_mark *mark) {
    (void)device;
    mark->seconds = tn_seconds();
    return TN_OK;
}

static double seconds_between(tn_device *device, tn_mark start, tn_mark end) {
    (void)device;
    return end.seconds - start.seconds;
}

// A block that is still in use stays valid, as retain_values promises. The rest of its chunk then holds no pages.
static void close_device(tn_device *device) {
    tn_pool_trim(&device->pool);
    for (const tn_block *block = device->pool.free_blocks; block; block = block->next_free) {
        const int64_t page = getpagesize(), skipped = (int64_t)(-(uintptr_t)block->data % (uintptr_t)page);
        if (block->bytes - skipped >= page) // advice only
            madvise((char *)block->data + skipped, (size_t)((block->bytes - skipped) / page * page), MADV_DONTNEED);
    }
    free(device);
}

tn_device *tn_host_device_new(int64_t size, tn_error *error) {
    static const tn_runtime runtime = {copy,        copy, copy, zero, wait_for_nothing, mark_now, seconds_between,
                                       close_device};
    tn_device *device = tn_allocate(error, 1, size);
    if (!device) return NULL;
    device->runtime = &runtime;
    const int64_t own = tn_address_space_left();
    // Under a limit on address space, the unused end of a chunk counts too.
    const int64_t chunk_bytes = tn_min(CHUNK_BYTES, tn_round_up(own / 512, 2 << 20));
    device->pool = (tn_pool){.reserve = reserve, .unreserve = unreserve, .chunk_bytes = chunk_bytes};
    device->error = error;
    device->memory_bytes = tn_min(own, tn_machine_memory(""));
    device->logits_bytes = 64 << 20;
    return device;
}
