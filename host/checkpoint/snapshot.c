#include "host/checkpoint/snapshot.h"

#include "host/base/scalar.h"
#include "kernels/host_memory.h"

#include <sys/mman.h>

static bool map(tn_snapshot *snapshot, int64_t bytes) {
    if (snapshot->bytes >= bytes) return true;
    tn_snapshot_free(snapshot);
    if (bytes > tn_address_space_left() / 2) return false;
    void *memory = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return false;
    madvise(memory, (size_t)bytes, MADV_HUGEPAGE); // advice only
    snapshot->memory = memory;
    snapshot->bytes = bytes;
    return true;
}

tn_status tn_snapshot_reserve(tn_snapshot *snapshot, tn_world *world, int64_t bytes, bool *granted) {
    tn_background_wait(&snapshot->touching);
    double on_machine = (double)bytes;
    TN_TRY(tn_all_reduce(world->machine, &on_machine, 1, TN_F64, TN_SUM, NULL));
    double fits = 2 * on_machine <= (double)tn_machine_free_memory("") && map(snapshot, tn_max(bytes, 1));
    TN_TRY(tn_world_all_reduce(world, &fits, 1, TN_MIN));
    if (!(*granted = fits > 0)) tn_snapshot_free(snapshot);
    return TN_OK;
}

static void touch(void *argument) {
    enum { PAGE = 4096, AT_ONCE = 64 << 20 };
    const tn_snapshot *snapshot = argument;
    for (int64_t done = 0; done < snapshot->bytes; done += AT_ONCE) {
        const int64_t bytes = tn_min(snapshot->bytes - done, AT_ONCE);
        char *some = (char *)snapshot->memory + done;
        for (int64_t i = 0; i < bytes; i += PAGE) some[i] = 1;
        madvise(some, (size_t)bytes, MADV_FREE); // advice only
    }
}

void tn_snapshot_touch(tn_snapshot *snapshot) { tn_background_start(&snapshot->touching, touch, snapshot); }

void tn_snapshot_release(const tn_snapshot *snapshot) {
    if (snapshot->memory) madvise(snapshot->memory, (size_t)snapshot->bytes, MADV_FREE); // advice only
}

void tn_snapshot_free(tn_snapshot *snapshot) {
    tn_background_wait(&snapshot->touching);
    if (snapshot->memory) munmap(snapshot->memory, (size_t)snapshot->bytes);
    snapshot->memory = NULL;
    snapshot->bytes = 0;
}
