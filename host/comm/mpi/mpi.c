// Groups over MPI: a module of its own, so that a run of one process never loads that.
#include <limits.h>
#include <mpi.h>
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/comm/group.h"

typedef struct mpi_group {
    tn_group group;
    MPI_Comm communicator;
    MPI_Op add_bf16, add_f16; // MPI has neither type
    int numbers[];            // [2,size]: counts and offsets
} mpi_group;

_Static_assert(sizeof(MPI_Request) <= sizeof(void *), "a transfer holds a request");

// MPI starts and ends once in a process, so this is the process's too.
static int open_groups;

static mpi_group *own(tn_group *group) { return (mpi_group *)group; }

static tn_status check(tn_error *error, int result, const char *what) {
    char text[MPI_MAX_ERROR_STRING] = "";
    if (result == MPI_SUCCESS) return TN_OK;
    MPI_Error_string(result, text, &(int){0});
    return tn_fail(error, "MPI failed in %s: %s", what, text);
}

#define CALL(group, function, ...) check((group)->error, function(__VA_ARGS__), #function)

static tn_status check_count(tn_group *group, int64_t count) {
    return count <= INT_MAX ? TN_OK : tn_fail(group->error, "MPI cannot carry a tensor of 2^31 elements or more");
}

static MPI_Datatype type_of(tn_dtype dtype) {
    switch (tn_dtype_size(dtype)) {
    case 8: return dtype == TN_F64 ? MPI_DOUBLE : MPI_INT64_T;
    case 4: return dtype == TN_F32 ? MPI_FLOAT : MPI_INT32_T;
    case 2: return MPI_UINT16_T;
    default: return MPI_BYTE;
    }
}

typedef union single {
    uint32_t bits;
    float value;
} single;

// NOLINTBEGIN(readability-non-const-parameter): the signature is MPI's
static void add_bf16(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)type;
    const uint16_t *a = from;
    uint16_t *b = to;
    for (int i = 0, end = *count; i < end; i++) {
        const single x = {(uint32_t)a[i] << 16}, y = {(uint32_t)b[i] << 16}, sum = {.value = x.value + y.value};
        b[i] = (uint16_t)((sum.bits + 0x7fff + (sum.bits >> 16 & 1)) >> 16); // to nearest even
    }
}

static void add_f16(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) tn_store(to, TN_F16, i, tn_load(from, TN_F16, i) + tn_load(to, TN_F16, i));
}
// NOLINTEND(readability-non-const-parameter)

static MPI_Op op_of(tn_group *group, tn_dtype dtype, int32_t how) {
    if (how == TN_ANY_BITS) return MPI_BOR;
    if (how != TN_SUM) return how == TN_MAX ? MPI_MAX : MPI_MIN;
    return dtype == TN_BF16 ? own(group)->add_bf16 : dtype == TN_F16 ? own(group)->add_f16 : MPI_SUM;
}

static MPI_Request *request_of(tn_transfer *transfer) { return (MPI_Request *)&transfer->handle; }

static tn_status all_reduce(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t how,
                            tn_transfer *transfer) {
    MPI_Comm all = own(group)->communicator;
    MPI_Op op = op_of(group, dtype, how);
    TN_TRY(check_count(group, count));
    return transfer ? CALL(group, MPI_Iallreduce, MPI_IN_PLACE, data, (int)count, type_of(dtype), op, all,
                           request_of(transfer))
                    : CALL(group, MPI_Allreduce, MPI_IN_PLACE, data, (int)count, type_of(dtype), op, all);
}

// `numbers` is [2,size]: counts and offsets.
static tn_status lay_out(tn_group *group, const int64_t *starts, int *numbers) {
    for (int i = 0; i < group->size; i++) {
        numbers[i] = (int)(starts[i + 1] - starts[i]);
        numbers[group->size + i] = (int)starts[i];
    }
    return check_count(group, starts[group->size]);
}

// What an all-gather or a reduce-scatter needs until its transfer is finished.
typedef struct exchange {
    char *terms; // of a reduce-scatter: the other ranks', one after another
    void *sum;   // which they are then added to
    int count;
    tn_dtype dtype;
    int numbers[]; // [4,size]: the counts and offsets of the shares, and of the terms
} exchange;

static exchange *start_exchange(tn_group *group, const int64_t *starts, tn_transfer *transfer) {
    exchange *it = transfer->memory =
        tn_allocate(group->error, 1, (int64_t)(sizeof *it + 4 * sizeof(int) * (size_t)group->size));
    return it && lay_out(group, starts, it->numbers) == TN_OK ? it : NULL;
}

static tn_status all_gather(tn_group *group, void *data, const int64_t *starts, tn_dtype dtype, tn_transfer *transfer) {
    MPI_Comm all = own(group)->communicator;
    if (!transfer) {
        TN_TRY(lay_out(group, starts, own(group)->numbers));
        return CALL(group, MPI_Allgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, own(group)->numbers,
                    own(group)->numbers + group->size, type_of(dtype), all);
    }
    const exchange *it = start_exchange(group, starts, transfer);
    if (!it) return tn_failure(group->error);
    return CALL(group, MPI_Iallgatherv, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, it->numbers,
                it->numbers + group->size, type_of(dtype), all, request_of(transfer));
}

// Open MPI's nonblocking reductions take many rounds, each of which begins only when MPI is called, so they would
// hardly overlap with anything. An all-to-all starts all its messages at once, and the terms are added when it is
// finished.
static tn_status start_reduce_scatter(tn_group *group, void *out, const void *data, const int64_t *starts,
                                      tn_dtype dtype, tn_transfer *transfer) {
    exchange *it = start_exchange(group, starts, transfer);
    if (!it) return tn_failure(group->error);
    int *sent = it->numbers, *received = sent + 2L * group->size;
    const int count = (int)(starts[group->rank + 1] - starts[group->rank]);
    it->terms = malloc((size_t)tn_max(tn_dtype_size(dtype) * count * (group->size - 1), 1));
    it->sum = out, it->count = count, it->dtype = dtype;
    if (!it->terms) return tn_fail(group->error, "out of memory");
    for (int i = 0; i < group->size; i++) {
        received[i] = count;
        received[group->size + i] = count * (i - (i > group->rank));
    }
    sent[group->rank] = received[group->rank] = 0;
    return CALL(group, MPI_Ialltoallv, data, sent, sent + group->size, type_of(dtype), it->terms, received,
                received + group->size, type_of(dtype), own(group)->communicator, request_of(transfer));
}

static tn_status add_terms(tn_group *group, const exchange *it) {
    for (int i = 0; i < group->size - 1 && it->count; i++)
        TN_TRY(CALL(group, MPI_Reduce_local, it->terms + tn_dtype_size(it->dtype) * it->count * i, it->sum, it->count,
                    type_of(it->dtype), op_of(group, it->dtype, TN_SUM)));
    return TN_OK;
}

static tn_status reduce_scatter(tn_group *group, void *out, const void *data, const int64_t *starts, tn_dtype dtype,
                                tn_transfer *transfer) {
    if (transfer) return start_reduce_scatter(group, out, data, starts, dtype, transfer);
    TN_TRY(lay_out(group, starts, own(group)->numbers));
    return CALL(group, MPI_Reduce_scatter, data, out, own(group)->numbers, type_of(dtype), op_of(group, dtype, TN_SUM),
                own(group)->communicator);
}

static tn_status broadcast(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t root) {
    TN_TRY(check_count(group, count));
    return CALL(group, MPI_Bcast, data, (int)count, type_of(dtype), root, own(group)->communicator);
}

static tn_status send_to(tn_group *group, const void *data, int64_t count, tn_dtype dtype, int32_t peer,
                         tn_transfer *transfer) {
    MPI_Comm all = own(group)->communicator;
    TN_TRY(check_count(group, count));
    return transfer ? CALL(group, MPI_Isend, data, (int)count, type_of(dtype), peer, 0, all, request_of(transfer))
                    : CALL(group, MPI_Ssend, data, (int)count, type_of(dtype), peer, 0, all);
}

static tn_status receive(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t peer,
                         tn_transfer *transfer) {
    MPI_Comm all = own(group)->communicator;
    TN_TRY(check_count(group, count));
    return transfer ? CALL(group, MPI_Irecv, data, (int)count, type_of(dtype), peer, 0, all, request_of(transfer))
                    : CALL(group, MPI_Recv, data, (int)count, type_of(dtype), peer, 0, all, MPI_STATUS_IGNORE);
}

static tn_status finish(tn_group *group, tn_transfer *transfer) {
    TN_TRY(CALL(group, MPI_Wait, request_of(transfer), MPI_STATUS_IGNORE));
    exchange *it = transfer->memory;
    if (!it) return TN_OK;
    const tn_status status = add_terms(group, it);
    free(it->terms);
    free(it);
    transfer->memory = NULL;
    return status;
}

// Nothing has this tag, so the probe always goes on to drive the library.
static tn_status advance(tn_group *group) {
    return CALL(group, MPI_Iprobe, MPI_ANY_SOURCE, 1, own(group)->communicator, &(int){0}, MPI_STATUS_IGNORE);
}

static void close_group(tn_group *group) {
    MPI_Op_free(&own(group)->add_bf16);
    MPI_Op_free(&own(group)->add_f16);
    MPI_Comm_free(&own(group)->communicator);
    free(group);
    open_groups--;
}

static tn_group *split(tn_group *group, int32_t colour);

static tn_group *adopt(MPI_Comm communicator, tn_error *error) {
    static const tn_collectives calls = {all_reduce, all_gather, reduce_scatter, broadcast, send_to,
                                         receive,    finish,     advance,        split,     close_group};
    int rank, size;
    open_groups++;
    MPI_Comm_rank(communicator, &rank);
    MPI_Comm_size(communicator, &size);
    mpi_group *made = tn_allocate(error, 1, (int64_t)(sizeof *made + 2 * sizeof(int) * (size_t)size));
    if (!made) return NULL;
    made->group = (tn_group){&calls, rank, size, error, .name = "job"};
    made->communicator = communicator;
    MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN);
    MPI_Op_create(add_bf16, 1, &made->add_bf16);
    MPI_Op_create(add_f16, 1, &made->add_f16);
    return &made->group;
}

static tn_group *split(tn_group *group, int32_t colour) {
    MPI_Comm all = own(group)->communicator, part;
    const tn_status status = colour == TN_SAME_MACHINE ? CALL(group, MPI_Comm_split_type, all, MPI_COMM_TYPE_SHARED,
                                                              group->rank, MPI_INFO_NULL, &part)
                                                       : CALL(group, MPI_Comm_split, all, colour, group->rank, &part);
    return status == TN_OK ? adopt(part, group->error) : NULL;
}

// A rank that leaves with a group still open has left others waiting for it.
static void end_job(int status, void *unused) {
    (void)unused;
    int ended;
    MPI_Finalized(&ended);
    if (!ended && open_groups) MPI_Abort(MPI_COMM_WORLD, status ? status : TN_FAILED);
    if (!ended) MPI_Finalize();
}

// A program that has started MPI itself also ends it.
TN_EXPORT tn_group *tn_mpi_open(tn_error *error);
tn_group *tn_mpi_open(tn_error *error) {
    int started;
    MPI_Comm world;
    MPI_Initialized(&started);
    if (!started && check(error, MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0}), "MPI_Init_thread"))
        return NULL;
    if (!started) on_exit(end_job, NULL);
    return check(error, MPI_Comm_dup(MPI_COMM_WORLD, &world), "MPI_Comm_dup") == TN_OK ? adopt(world, error) : NULL;
}
