// A mock of NCCL, over MPI. It takes the strictest reading of the documentation: a call does not return until the other
// ranks have made theirs, and a send not until it is received. They must agree on the call, its count, type, op and
// root.
//
// Inputs are read at the call, once the stream has caught up. Results appear only when the stream gets that far, and
// the inputs must then be as they were. So a wait that is missing, before the call or after it, shows.
#define __CUDA_BF16_TYPES_EXIST__ // NOLINT(bugprone-reserved-identifier): for an old nccl.h
#include <mpi.h>
#include <nccl.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/base/scalar.h"
#include "tests/emulator/emulator.h"

struct ncclComm {
    MPI_Comm ranks;
    int rank, size;
    int under_way; // calls whose results have not appeared
};

typedef enum kind { ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, TRANSFER } kind;
static const char *const kind_names[] = {"all_reduce", "reduce",         "broadcast",
                                         "all_gather", "reduce_scatter", "transfer"};

typedef struct terms {
    int64_t kind, count, type, op, root;
} terms;

// Where a call reads and writes, each NULL if this rank does not.
typedef struct delivery {
    const char *input;
    char *output;
    size_t input_bytes, output_bytes;
    char *read, *result; // malloc'ed
    ncclComm_t comm;
} delivery;

static int open_groups, under_way;

static bool orders_launches(void) {
    const char *asked = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    return !has_flaw("old_nccl") && asked && strcmp(asked, "1") == 0;
}

static tn_dtype dtype_of(int64_t type) {
    switch (type) {
    case ncclFloat32: return TN_F32;
    case ncclFloat16: return TN_F16;
    case ncclBfloat16: return TN_BF16;
    case ncclInt32: return TN_I32;
    case ncclUint8: return TN_U8;
    default: fault("the mock lacks NCCL's type %d", (int)type);
    }
}

static size_t bytes_of(terms call) { return (size_t)(call.count * tn_dtype_size(dtype_of(call.type))); }

static void require_same(terms own, terms other) {
    REQUIRE(memcmp(&own, &other, sizeof own) == 0,
            "ranks disagree: %s of %ld (type %ld, op %ld, root %ld) met %s of %ld (%ld, %ld, %ld)",
            kind_names[own.kind], own.count, own.type, own.op, own.root, kind_names[other.kind], other.count,
            other.type, other.op, other.root);
}

static delivery begin(terms call, const void *input, size_t input_bytes, void *output, size_t output_bytes,
                      ncclComm_t comm, cudaStream_t stream) {
    const delivery it = {input, output, input_bytes, output_bytes, zeroed(input_bytes), zeroed(output_bytes), comm};
    note("%s %zu", kind_names[call.kind], bytes_of(call));
    catch_up(stream);
    REQUIRE(orders_launches() || under_way == comm->under_way, "calls on two communicators may start in either order");
    under_way++, comm->under_way++;
    if (output) require_device_memory(output, output_bytes, "NCCL's output");
    if (!input || card()->dry) return it;
    require_device_memory(input, input_bytes, "NCCL's input");
    open_memory();
    memcpy(it.read, input, input_bytes);
    close_memory();
    return it;
}

static void deliver(void *arguments) {
    const delivery *it = arguments;
    REQUIRE(!it->input || card()->dry || memcmp(it->input, it->read, it->input_bytes) == 0,
            "NCCL's input changed while it was being sent");
    if (it->output && !card()->dry) memcpy(it->output, it->result, it->output_bytes);
    under_way--, it->comm->under_way--;
    free(it->read);
    free(it->result);
}

// `offset` is that of the output in the input, which nccl.h gives for each call. No other overlap is allowed.
static void require_apart_or_in_place(const delivery *it, ptrdiff_t offset) {
    const uintptr_t input = (uintptr_t)it->input, output = (uintptr_t)it->output;
    REQUIRE(!input || !output || output == input + (uintptr_t)offset || output >= input + it->input_bytes ||
                input >= output + it->output_bytes,
            "NCCL's input and output overlap, and not as an in-place call's do");
}

static void combine(terms call, int ranks, const char *inputs, int64_t stride, int64_t first, char *result) {
    const tn_dtype dtype = dtype_of(call.type);
    REQUIRE(call.op == ncclSum, "the mock lacks NCCL's op %ld", call.op);
    for (int64_t i = 0; i < call.count; i++) {
        tn_store(result, dtype, i, 0);
        for (int rank = 0; rank < ranks; rank++)
            tn_store(result, dtype, i, tn_load(result, dtype, i) + tn_load(inputs, dtype, rank * stride + first + i));
    }
}

static ncclResult_t collective(terms call, const void *input, void *output, ncclComm_t comm, cudaStream_t stream) {
    const size_t bytes = bytes_of(call), all = bytes * (size_t)comm->size, own = bytes * (size_t)comm->rank;
    const bool root = call.root == comm->rank, scatters = call.kind == REDUCE_SCATTER,
               gathers = call.kind == ALL_GATHER;
    delivery it = begin(call, call.kind == BROADCAST && !root ? NULL : input, scatters ? all : bytes,
                        call.kind == REDUCE && !root ? NULL : output, gathers ? all : bytes, comm, stream);
    require_apart_or_in_place(&it, scatters ? (ptrdiff_t)own : gathers ? -(ptrdiff_t)own : 0);
    terms *calls = zeroed((size_t)comm->size * sizeof call);
    MPI_Allgather(&call, sizeof call, MPI_BYTE, calls, sizeof call, MPI_BYTE, comm->ranks);
    for (int rank = 0; rank < comm->size; rank++) require_same(call, calls[rank]);
    char *inputs = zeroed((size_t)comm->size * it.input_bytes);
    MPI_Allgather(it.read, (int)it.input_bytes, MPI_BYTE, inputs, (int)it.input_bytes, MPI_BYTE, comm->ranks);
    if (gathers || call.kind == BROADCAST)
        memcpy(it.result, inputs + (size_t)call.root * bytes, it.output_bytes);
    else
        combine(call, comm->size, inputs, call.count * (scatters ? comm->size : 1),
                scatters ? call.count * comm->rank : 0, it.result);
    free(inputs);
    free(calls);
    enqueue(stream, deliver, &it, sizeof it);
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
    return collective((terms){ALL_REDUCE, (int64_t)count, datatype, op, 0}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
    return collective((terms){REDUCE, (int64_t)count, datatype, op, root}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    return collective((terms){BROADCAST, (int64_t)count, datatype, 0, root}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    return collective((terms){ALL_GATHER, (int64_t)sendcount, datatype, 0, 0}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return collective((terms){REDUCE_SCATTER, (int64_t)recvcount, datatype, op, 0}, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    const terms call = {TRANSFER, (int64_t)count, datatype, 0, 0};
    const delivery it = begin(call, sendbuff, bytes_of(call), NULL, 0, comm, stream);
    MPI_Ssend(&call, sizeof call, MPI_BYTE, peer, 0, comm->ranks);
    MPI_Ssend(it.read, (int)it.input_bytes, MPI_BYTE, peer, 0, comm->ranks);
    enqueue(stream, deliver, &it, sizeof it);
    return ncclSuccess;
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    terms call = {TRANSFER, (int64_t)count, datatype, 0, 0}, sent;
    const delivery it = begin(call, NULL, 0, recvbuff, bytes_of(call), comm, stream);
    MPI_Recv(&sent, sizeof sent, MPI_BYTE, peer, 0, comm->ranks, MPI_STATUS_IGNORE);
    require_same(call, sent);
    MPI_Recv(it.result, (int)it.output_bytes, MPI_BYTE, peer, 0, comm->ranks, MPI_STATUS_IGNORE);
    enqueue(stream, deliver, &it, sizeof it);
    return ncclSuccess;
}

// The calls of a group run here one by one, which is one of the ways that they may.
// nccl.h declares them with no prototype.
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void); // NOLINT(readability-redundant-declaration)

ncclResult_t ncclGroupStart(void) {
    open_groups++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    REQUIRE(open_groups-- > 0, "a group was ended that had not started");
    return ncclSuccess;
}

static ncclComm_t adopt(MPI_Comm ranks) {
    ncclComm_t comm = zeroed(sizeof *comm);
    comm->ranks = ranks;
    MPI_Comm_rank(ranks, &comm->rank);
    MPI_Comm_size(ranks, &comm->size);
    return comm;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    memset(uniqueId, 1 + getpid() % 100, sizeof *uniqueId);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    MPI_Comm ranks;
    MPI_Comm_split(MPI_COMM_WORLD, commId.internal[0], rank, &ranks);
    *comm = adopt(ranks);
    REQUIRE(commId.internal[0] && (*comm)->size == nranks && (*comm)->rank == rank,
            "ranks disagree on their id or their places");
    int own = card_in_use(), *cards = zeroed((size_t)nranks * sizeof own);
    MPI_Allgather(&own, 1, MPI_INT, cards, 1, MPI_INT, ranks);
    for (int other = 0; other < nranks; other++)
        REQUIRE(other == rank || cards[other] != own, "two ranks have one card");
    free(cards);
    return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config) {
    MPI_Comm ranks;
    REQUIRE(color >= 0 && !config, "the mock splits only by a colour");
    MPI_Comm_split(comm->ranks, color, key, &ranks);
    *newcomm = adopt(ranks);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    REQUIRE(!open_groups, "a group was never ended");
    MPI_Comm_free(&comm->ranks);
    free(comm);
    return ncclSuccess;
}

// Its queued calls still run, so it is not freed.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    REQUIRE(comm, "no communicator was aborted");
    note("abort");
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version) {
    *version = has_flaw("old_nccl") ? NCCL_VERSION(2, 18, 1) : NCCL_VERSION(2, 26, 2);
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
    *count = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    (void)comm;
    *asyncError = has_flaw("lost_peer") ? ncclRemoteError : ncclSuccess;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "a peer was lost" : "unknown error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return "";
}
