// Ranks that compute together. MPI carries groups over host memory, and NCCL those over a GPU's, where each call takes
// its place in the device's queue. All ranks of a group make the same calls in the same order, and get the same bits.
// A NULL group is one rank alone.
#pragma once

#include <stdatomic.h>

#include "host/base/error.h"

typedef struct tn_group tn_group;

// A transfer that goes on beside later work. Its memory is not to be touched or freed until it is finished.
typedef struct tn_transfer {
    bool open;
    void *handle, *memory; // the module's
} tn_transfer;

// A reduction of bytes, for groups over host memory: their bitwise or.
enum { TN_ANY_BITS = -1 };
enum { TN_SAME_MACHINE = -1, TN_NO_PEER = -1 };

// As the functions below describe them.
typedef struct tn_collectives {
    tn_status (*all_reduce)(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t how,
                            tn_transfer *transfer);
    tn_status (*all_gather)(tn_group *group, void *data, const int64_t *starts, tn_dtype dtype, tn_transfer *transfer);
    tn_status (*reduce_scatter)(tn_group *group, void *out, const void *data, const int64_t *starts, tn_dtype dtype,
                                tn_transfer *transfer);
    tn_status (*broadcast)(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t root);
    tn_status (*send)(tn_group *group, const void *data, int64_t count, tn_dtype dtype, int32_t peer,
                      tn_transfer *transfer);
    tn_status (*receive)(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t peer,
                         tn_transfer *transfer);
    tn_status (*finish)(tn_group *group, tn_transfer *transfer);
    tn_status (*advance)(tn_group *group);
    tn_group *(*split)(tn_group *group, int32_t colour);
    void (*close)(tn_group *group);
} tn_collectives;

// What another thread may know of all of a rank's groups.
typedef struct tn_pulse {
    atomic_llong beats;                 // calls begun and ended
    _Atomic(const tn_group *) awaiting; // or NULL
    atomic_int peer;                    // in that group
} tn_pulse;

struct tn_group {
    const tn_collectives *calls; // NULL in a dry run, where the group only counts bytes
    int32_t rank, size;
    tn_error *error;
    const char *name;
    tn_pulse *pulse;   // or NULL
    double bytes_sent; // by this rank, as rings would
};

static inline int32_t tn_group_rank(const tn_group *group) { return group ? group->rank : 0; }
static inline int32_t tn_group_size(const tn_group *group) { return group ? group->size : 1; }

// Where a rank's share of `count` things starts. Shares differ by at most one, and the larger come first.
static inline int64_t tn_share_start(int64_t count, int64_t rank, int64_t size) {
    return rank * (count / size) + (rank < count % size ? rank : count % size);
}

// Combines floats by TN_SUM, TN_MAX or TN_MIN, in place. The transfer is optional.
tn_status tn_all_reduce(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t how, tn_transfer *transfer);
// Rank r has the elements from starts[r] to starts[r + 1], and all get all. The transfer is optional.
tn_status tn_all_gather(tn_group *group, void *data, const int64_t *starts, tn_dtype dtype, tn_transfer *transfer);
// Rank r gets the sum of those elements. The group is not NULL. With a transfer, `out` must be those very elements.
tn_status tn_reduce_scatter(tn_group *group, void *out, const void *data, const int64_t *starts, tn_dtype dtype,
                            tn_transfer *transfer);
tn_status tn_broadcast(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t root);
// There are no tags, and a send may hold up all later ones until it is received. The transfer is optional, and
// without one MPI's send returns only then.
tn_status tn_send(tn_group *group, const void *data, int64_t count, tn_dtype dtype, int32_t peer,
                  tn_transfer *transfer);
tn_status tn_receive(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t peer, tn_transfer *transfer);
// If the transfer is open, finishes it, so that later work comes after it.
tn_status tn_group_wait(tn_group *group, tn_transfer *transfer);
// Lets open transfers move on, since MPI works only when it is called.
tn_status tn_group_progress(tn_group *group);
// The ranks that give the same colour, in their order. For MPI it may be TN_SAME_MACHINE. NULL on failure.
tn_group *tn_group_split(tn_group *group, int32_t colour, const char *name);
void tn_group_close(tn_group *group);

// All ranks of the job, from the MPI module.
tn_group *tn_group_open_world(tn_error *error);
// The same ranks over their GPUs' memory, from the NCCL module.
struct tn_device;
tn_group *tn_group_open_cards(tn_group *world, struct tn_device *device);
