#include "host/comm/group.h"

#include <dlfcn.h>

#include "host/base/scalar.h"

static void beat(const tn_group *group, bool waiting, int32_t peer) {
    if (!group->pulse) return;
    group->pulse->peer = peer;
    group->pulse->awaiting = waiting ? group : NULL;
    group->pulse->beats++;
}

static bool begin(tn_group *group, int32_t peer, double elements_sent, tn_dtype dtype) {
    group->bytes_sent += elements_sent * (double)tn_dtype_size(dtype);
    if (group->calls) beat(group, true, peer);
    return group->calls != NULL;
}

static tn_status end(const tn_group *group, tn_status status, tn_transfer *transfer) {
    if (transfer) transfer->open = status == TN_OK;
    beat(group, false, TN_NO_PEER);
    return status;
}

// What each rank passes on when `count` elements go once round a ring.
static double lap(const tn_group *group, int64_t count) { return (double)count * (group->size - 1) / group->size; }

tn_status tn_all_reduce(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t how,
                        tn_transfer *transfer) {
    if (!group || !begin(group, TN_NO_PEER, 2 * lap(group, count), dtype)) return TN_OK;
    return end(group, group->calls->all_reduce(group, data, count, dtype, how, transfer), transfer);
}

tn_status tn_all_gather(tn_group *group, void *data, const int64_t *starts, tn_dtype dtype, tn_transfer *transfer) {
    if (!group || !begin(group, TN_NO_PEER, lap(group, starts[group->size]), dtype)) return TN_OK;
    return end(group, group->calls->all_gather(group, data, starts, dtype, transfer), transfer);
}

tn_status tn_reduce_scatter(tn_group *group, void *out, const void *data, const int64_t *starts, tn_dtype dtype,
                            tn_transfer *transfer) {
    if (!begin(group, TN_NO_PEER, lap(group, starts[group->size]), dtype)) return TN_OK;
    return end(group, group->calls->reduce_scatter(group, out, data, starts, dtype, transfer), transfer);
}

tn_status tn_broadcast(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t root) {
    if (!group || !begin(group, TN_NO_PEER, lap(group, count), dtype)) return TN_OK;
    return end(group, group->calls->broadcast(group, data, count, dtype, root), NULL);
}

tn_status tn_send(tn_group *group, const void *data, int64_t count, tn_dtype dtype, int32_t peer,
                  tn_transfer *transfer) {
    if (!begin(group, peer, (double)count, dtype)) return TN_OK;
    return end(group, group->calls->send(group, data, count, dtype, peer, transfer), transfer);
}

tn_status tn_receive(tn_group *group, void *data, int64_t count, tn_dtype dtype, int32_t peer, tn_transfer *transfer) {
    if (!begin(group, peer, 0, dtype)) return TN_OK;
    return end(group, group->calls->receive(group, data, count, dtype, peer, transfer), transfer);
}

tn_status tn_group_wait(tn_group *group, tn_transfer *transfer) {
    if (!transfer->open) return TN_OK;
    transfer->open = false;
    beat(group, true, TN_NO_PEER);
    return end(group, group->calls->finish(group, transfer), NULL);
}

tn_status tn_group_progress(tn_group *group) { return group && group->calls ? group->calls->advance(group) : TN_OK; }

tn_group *tn_group_split(tn_group *group, int32_t colour, const char *name) {
    beat(group, true, TN_NO_PEER);
    tn_group *part = group->calls->split(group, colour);
    beat(group, false, TN_NO_PEER);
    if (!part) return NULL;
    part->name = name;
    part->pulse = group->pulse;
    return part;
}

void tn_group_close(tn_group *group) {
    if (group && group->calls) group->calls->close(group);
}

// Neither module is ever closed, since their libraries leave threads and exit handlers behind. Open MPI's own modules
// need its symbols to be global.
static void *entry_of(const char *module, const char *symbol, const char *needs, tn_error *error) {
    void *library = dlopen(module, RTLD_NOW | RTLD_GLOBAL); // libtenter's run path leads to it
    void *entry = library ? dlsym(library, symbol) : NULL;
    return entry ? entry
                 : tn_refuse_null(error, "several ranks need %s, which does not load (%s); it is built when %s", module,
                                  dlerror(), needs);
}

tn_group *tn_group_open_world(tn_error *error) {
    tn_group *(*open)(tn_error *) = entry_of("libtenter-mpi.so", "tn_mpi_open", "Open MPI is installed", error);
    return open ? open(error) : NULL;
}

tn_group *tn_group_open_cards(tn_group *world, struct tn_device *device) {
    tn_group *(*open)(tn_group *, struct tn_device *) =
        entry_of("libtenter-nccl.so", "tn_nccl_open", "NCCL 2.18 or later is installed", world->error);
    beat(world, true, TN_NO_PEER);
    tn_group *cards = open ? open(world, device) : NULL;
    beat(world, false, TN_NO_PEER);
    if (cards) cards->name = world->name, cards->pulse = world->pulse;
    return cards;
}
