// Groups over NCCL: a module of its own, so that a run on one card never loads that. A blocking call goes on
// the kernels' stream. An asynchronous one goes on its group's, after the kernels so far.
//
// Calls on different groups can deadlock if a card starts them in another order than the host made them. From 2.26 on,
// NCCL keeps that order if it is asked to. With an older one, each call waits until those of other groups have ended.

// Up to 2.23, nccl.h has ncclBfloat16 only if cuda_bf16.h, which is C++, has defined this.
#define __CUDA_BF16_TYPES_EXIST__ // NOLINT(bugprone-reserved-identifier)
#include <nccl.h>
#include <stdlib.h>

#include "host/comm/group.h"
#include "kernels/cuda/cuda.h"

typedef struct tn_nccl_group {
    tn_group group;
    ncclComm_t communicator;
    tn_cuda *cuda;
    cudaStream_t beside;
    cudaEvent_t latest;         // the end of the last transfer there; NULL if NCCL orders the calls itself
    struct tn_nccl_group *next; // of the card's groups
} nccl_group;

static nccl_group *own(tn_group *group) { return (nccl_group *)group; }
static cudaStream_t kernels_of(tn_group *group) { return own(group)->cuda->stream; }

static tn_status check_nccl(tn_error *error, ncclResult_t result, const char *what) {
    if (result == ncclSuccess) return TN_OK;
    return tn_fail(error, "NCCL failed in %s: %s. %s", what, ncclGetErrorString(result), ncclGetLastError(NULL));
}

static tn_status check_cuda(tn_error *error, cudaError_t result, const char *what) {
    return result == cudaSuccess ? TN_OK : tn_fail(error, "CUDA failed in %s: %s", what, cudaGetErrorString(result));
}

#define NCCL(group, function, ...) check_nccl((group)->error, function(__VA_ARGS__), #function)
#define CUDA(group, function, ...) check_cuda((group)->error, function(__VA_ARGS__), #function)

static ncclDataType_t type_of(tn_dtype dtype) {
    switch (tn_dtype_size(dtype)) {
    case 8: return dtype == TN_F64 ? ncclFloat64 : ncclInt64;
    case 4: return dtype == TN_F32 ? ncclFloat32 : ncclInt32;
    case 2: return dtype == TN_BF16 ? ncclBfloat16 : ncclFloat16;
    default: return ncclUint8;
    }
}

static void *at(const void *data, int64_t index, tn_dtype dtype) { return (char *)data + index * tn_dtype_size(dtype); }

// The transfer's event marks first where the transfer may start, and then where it has ended.
static tn_status branch(tn_group *group, tn_transfer *transfer, cudaStream_t *stream) {
    if (!own(group)->communicator) return tn_fail(group->error, "NCCL has stopped after a fault of the network");
    cudaEvent_t event;
    *stream = transfer ? own(group)->beside : kernels_of(group);
    for (const nccl_group *other = own(group)->cuda->groups; other; other = other->next)
        if (other != own(group) && other->latest) TN_TRY(CUDA(group, cudaStreamWaitEvent, *stream, other->latest, 0));
    if (!transfer) return TN_OK;
    TN_TRY(CUDA(group, cudaEventCreateWithFlags, &event, cudaEventDisableTiming));
    transfer->handle = event;
    TN_TRY(CUDA(group, cudaEventRecord, event, kernels_of(group)));
    return CUDA(group, cudaStreamWaitEvent, *stream, event, 0);
}

static tn_status mark_end(tn_group *group, tn_transfer *transfer) {
    if (!transfer) return TN_OK;
    if (own(group)->latest) TN_TRY(CUDA(group, cudaEventRecord, own(group)->latest, own(group)->beside));
    return CUDA(group, cudaEventRecord, transfer->handle, own(group)->beside);
}

static tn_status finish(tn_group *group, tn_transfer *transfer) {
    TN_TRY(CUDA(group, cudaStreamWaitEvent, kernels_of(group), transfer->handle, 0));
    return CUDA(group, cudaEventDestroy, transfer->handle);
}

static tn_status all_reduce(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t how,
                            tn_transfer *transfer) {
    const ncclRedOp_t op = how == TN_SUM ? ncclSum : how == TN_MAX ? ncclMax : ncclMin;
    cudaStream_t stream;
    TN_TRY(branch(group, transfer, &stream));
    TN_TRY(NCCL(group, ncclAllReduce, data, data, (size_t)count, type_of(dtype), op, own(group)->communicator, stream));
    return mark_end(group, transfer);
}

static tn_status broadcast(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t root) {
    cudaStream_t stream;
    TN_TRY(branch(group, NULL, &stream));
    return NCCL(group, ncclBroadcast, data, data, (size_t)count, type_of(dtype), root, own(group)->communicator,
                stream);
}

// NCCL's own gather and scatter need that. Other shares take a call each, which it runs as one.
static bool are_even(const tn_group *group, const int64_t *starts) {
    for (int i = 1; i <= group->size; i++)
        if (starts[i] != i * starts[1]) return false;
    return true;
}

static tn_status all_gather(tn_group *group, void *data, const int64_t *starts, tn_dtype dtype, tn_transfer *transfer) {
    ncclComm_t all = own(group)->communicator;
    cudaStream_t stream;
    TN_TRY(branch(group, transfer, &stream));
    if (are_even(group, starts)) {
        TN_TRY(NCCL(group, ncclAllGather, at(data, starts[group->rank], dtype), data, (size_t)starts[1], type_of(dtype),
                    all, stream));
        return mark_end(group, transfer);
    }
    TN_TRY(NCCL(group, ncclGroupStart));
    for (int i = 0; i < group->size; i++) {
        void *share = at(data, starts[i], dtype);
        if (starts[i + 1] > starts[i])
            TN_TRY(NCCL(group, ncclBroadcast, share, share, (size_t)(starts[i + 1] - starts[i]), type_of(dtype), i, all,
                        stream));
    }
    TN_TRY(NCCL(group, ncclGroupEnd));
    return mark_end(group, transfer);
}

static tn_status reduce_scatter(tn_group *group, void *out, const void *data, const int64_t *starts, tn_dtype dtype,
                                tn_transfer *transfer) {
    ncclComm_t all = own(group)->communicator;
    cudaStream_t stream;
    TN_TRY(branch(group, transfer, &stream));
    if (are_even(group, starts)) {
        TN_TRY(NCCL(group, ncclReduceScatter, data, out, (size_t)starts[1], type_of(dtype), ncclSum, all, stream));
        return mark_end(group, transfer);
    }
    TN_TRY(NCCL(group, ncclGroupStart));
    for (int i = 0; i < group->size; i++)
        if (starts[i + 1] > starts[i])
            TN_TRY(NCCL(group, ncclReduce, at(data, starts[i], dtype), out, (size_t)(starts[i + 1] - starts[i]),
                        type_of(dtype), ncclSum, i, all, stream));
    TN_TRY(NCCL(group, ncclGroupEnd));
    return mark_end(group, transfer);
}

static tn_status send_to(tn_group *group, const void *data, int64_t count, tn_dtype dtype, int32_t peer,
                         tn_transfer *transfer) {
    cudaStream_t stream;
    TN_TRY(branch(group, transfer, &stream));
    TN_TRY(NCCL(group, ncclSend, data, (size_t)count, type_of(dtype), peer, own(group)->communicator, stream));
    return mark_end(group, transfer);
}

static tn_status receive(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t peer,
                         tn_transfer *transfer) {
    cudaStream_t stream;
    TN_TRY(branch(group, transfer, &stream));
    TN_TRY(NCCL(group, ncclRecv, data, (size_t)count, type_of(dtype), peer, own(group)->communicator, stream));
    return mark_end(group, transfer);
}

static tn_status ask_for_faults(tn_group *group) {
    ncclResult_t result;
    TN_TRY(NCCL(group, ncclCommGetAsyncError, own(group)->communicator, &result));
    return check_nccl(group->error, result, "a queued transfer");
}

// A fault of the network shows only when it is asked for. After one, all groups are aborted, which ends their kernels,
// so that the card can be waited for and closed.
static tn_status poll_groups(tn_cuda *cuda) {
    tn_status status = TN_OK;
    for (nccl_group *it = cuda->groups; it && status == TN_OK; it = it->next) status = ask_for_faults(&it->group);
    for (; status != TN_OK && cuda->groups; cuda->groups = cuda->groups->next) {
        (void)ncclCommAbort(cuda->groups->communicator); // the first fault is the one to report
        cuda->groups->communicator = NULL;
    }
    return status;
}

// Transfers move on by themselves.
static tn_status advance(tn_group *group) { return poll_groups(own(group)->cuda); }

// Closing goes on after a failure, which stays in the group's error.
static void close_group(tn_group *group) {
    nccl_group *it = own(group), **link = &it->cuda->groups;
    (void)CUDA(group, cudaStreamSynchronize, kernels_of(group));
    while (*link && *link != it) link = &(*link)->next;
    if (*link) *link = it->next;
    if (it->communicator) (void)NCCL(group, ncclCommDestroy, it->communicator);
    if (it->latest) (void)CUDA(group, cudaEventDestroy, it->latest);
    if (it->beside) (void)CUDA(group, cudaStreamDestroy, it->beside);
    free(it);
}

static tn_status start(nccl_group *made) {
    tn_group *group = &made->group;
    int version;
    TN_TRY(NCCL(group, ncclGetVersion, &version));
    TN_TRY(NCCL(group, ncclCommUserRank, made->communicator, &group->rank));
    TN_TRY(NCCL(group, ncclCommCount, made->communicator, &group->size));
    TN_TRY(CUDA(group, cudaStreamCreateWithFlags, &made->beside, cudaStreamNonBlocking));
    const char *ordered = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    if (version >= NCCL_VERSION(2, 26, 0) && ordered && strcmp(ordered, "1") == 0) return TN_OK;
    return CUDA(group, cudaEventCreateWithFlags, &made->latest, cudaEventDisableTiming);
}

static tn_group *split(tn_group *group, int32_t colour);

static tn_group *adopt(ncclComm_t communicator, tn_cuda *cuda) {
    static const tn_collectives calls = {all_reduce, all_gather, reduce_scatter, broadcast, send_to,
                                         receive,    finish,     advance,        split,     close_group};
    nccl_group *made = tn_allocate(cuda->device.error, 1, sizeof *made);
    if (!made) return NULL;
    *made = (nccl_group){{&calls, .error = cuda->device.error}, communicator, cuda, .next = cuda->groups};
    cuda->groups = made;
    cuda->poll_groups = poll_groups;
    if (start(made) == TN_OK) return &made->group;
    close_group(&made->group);
    return NULL;
}

static tn_group *split(tn_group *group, int32_t colour) {
    ncclComm_t part;
    if (NCCL(group, ncclCommSplit, own(group)->communicator, colour, group->rank, &part, NULL) != TN_OK) return NULL;
    return adopt(part, own(group)->cuda);
}

TN_EXPORT tn_group *tn_nccl_open(tn_group *world, tn_device *device);
tn_group *tn_nccl_open(tn_group *world, tn_device *device) {
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
    ncclUniqueId id = {0};
    ncclComm_t all;
    if ((world->rank == 0 && NCCL(world, ncclGetUniqueId, &id) != TN_OK) ||
        world->calls->broadcast(world, &id, sizeof id, TN_U8, 0) != TN_OK ||
        world->calls->all_reduce(world, &(double){0}, 1, TN_F64, TN_SUM, NULL) !=
            TN_OK || // all have it before any blocks
        NCCL(world, ncclCommInitRank, &all, world->size, id, world->rank) != TN_OK)
        return NULL;
    return adopt(all, tn_cuda_of(device));
}
