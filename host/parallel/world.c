#include "host/parallel/world.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/launch.h"

static tn_group *keep(tn_world *world, tn_group *group) {
    if (!group || tn_grow(group->error, &world->opened, world->opened_count, sizeof(tn_group *))) return NULL;
    return world->opened[world->opened_count++] = group;
}

static tn_status refuse_lone_copies(tn_launch launch, tn_error *error) {
    return tn_refuse(error,
                     "the launcher started %" PRId32
                     " copies (%s) that cannot find each other, and each would train alone. "
                     "Launch with Open MPI's mpirun, or with srun --mpi=pmix; for separate runs, set TENTER_ALONE=1",
                     launch.size, launch.variable);
}

tn_status tn_world_join(tn_world *world, tn_error *error) {
    const tn_launch launch = tn_launch_here();
    if (!launch.reachable) return refuse_lone_copies(launch, error);
    tn_group *all = keep(world, tn_group_open_world(error));
    if (!all) return tn_failure(error);
    if (all->size != launch.size || all->rank != launch.rank) return refuse_lone_copies(launch, error);
    all->pulse = &world->pulse;
    world->groups[TN_WORLD] = all;
    return (world->machine = keep(world, tn_group_split(all, TN_SAME_MACHINE, "machine"))) ? TN_OK : tn_failure(error);
}

// A group's colour is its first member.
static tn_status divide(tn_world *world, tn_group *groups[TN_GROUPS]) {
    for (int kind = TN_DATA_GROUP; kind < TN_GROUPS; kind++) {
        if (world->layout.in[kind].size == 1) continue;
        const bool all_replicas =
            kind > TN_PIPELINE_GROUP && world->layout.in[kind].size == world->layout.in[TN_DATA_GROUP].size;
        groups[kind] = all_replicas
                           ? groups[TN_DATA_GROUP]
                           : keep(world, tn_group_split(groups[TN_WORLD], tn_layout_member(&world->layout, kind, 0),
                                                        tn_group_name(kind)));
        if (!groups[kind]) return tn_failure(groups[TN_WORLD]->error);
    }
    return TN_OK;
}

static tn_status fit_machines(tn_world *world, const tn_settings *settings) {
    tn_error *error = world->machine->error;
    double most[] = {world->machine->size, -world->machine->size};
    TN_TRY(tn_world_all_reduce(world, most, TN_COUNT(most), TN_MAX));
    if (most[0] == -most[1]) return tn_layout_fit_machines(settings, world->machine->size, &world->layout, error);
    return tn_refuse(error,
                     "%s: hybrid_sharding needs equally many ranks on all machines, and they have from %.0f to %.0f",
                     tn_settings_place(settings, "data_parallelism.hybrid_sharding"), -most[1], most[0]);
}

tn_status tn_world_arrange(tn_world *world, const tn_settings *settings) {
    if (settings->hybrid_sharding && !settings->ranks_per_machine) TN_TRY(fit_machines(world, settings));
    return divide(world, world->groups);
}

static void give_counting_groups(tn_world *world, tn_engine *engine) {
    for (int kind = 0; kind < TN_GROUPS; kind++) {
        const tn_coordinate own = world->layout.in[kind];
        world->counting[kind] = (tn_group){NULL, own.rank, own.size, .error = engine->error};
        engine->groups[kind] = own.size > 1 ? &world->counting[kind] : NULL;
    }
}

tn_status tn_world_connect(tn_world *world, tn_engine *engine) {
    memcpy(engine->groups, world->groups, sizeof engine->groups);
    if (world->dry) give_counting_groups(world, engine);
    if (!world->groups[TN_WORLD] || !engine->device->remote) return TN_OK;
    engine->groups[TN_WORLD] = keep(world, tn_group_open_cards(world->groups[TN_WORLD], engine->device));
    return engine->groups[TN_WORLD] ? divide(world, engine->groups) : tn_failure(engine->error);
}

tn_group *tn_world_subgroup(tn_world *world, tn_engine *engine, bool member) {
    return keep(world, tn_group_split(engine->groups[TN_PIPELINE_GROUP], member, "tied weights'"));
}

void tn_world_leave(tn_world *world, bool failed) {
    failed = failed || tn_world_all_reduce(world, &(double){0}, 1, TN_SUM) != TN_OK;
    while (world->opened_count && !failed) tn_group_close(world->opened[--world->opened_count]);
    free(world->opened);
}

tn_status tn_world_all_reduce(tn_world *world, double *values, int64_t count, int32_t how) {
    return tn_all_reduce(world->groups[TN_WORLD], values, count, TN_F64, how, NULL);
}

const char *tn_world_broadcast_text(tn_world *world, tn_engine *engine, const char *text, int32_t root) {
    tn_group *all = world->groups[TN_WORLD];
    const bool telling = tn_group_rank(all) == root;
    if (telling && !text) return tn_fail_null(engine->error, "out of memory");
    int64_t bytes = telling ? (int64_t)strlen(text) + 1 : 0;
    char *copy = tn_broadcast(all, &bytes, 1, TN_I64, root) == TN_OK ? tn_scope_allocate(engine, bytes, 1) : NULL;
    if (copy && telling) memcpy(copy, text, (size_t)bytes);
    return copy && tn_broadcast(all, copy, bytes, TN_U8, root) == TN_OK ? copy : NULL;
}

tn_status tn_world_share_failure(tn_world *world, tn_error *error) {
    tn_group *all = world->groups[TN_WORLD];
    if (!all) return error->status;
    double first[] = {error->status ? all->rank : all->size, error->status != TN_OK};
    TN_TRY(tn_world_all_reduce(world, first, TN_COUNT(first), TN_MIN));
    if (first[0] == all->size) return TN_OK;
    TN_TRY(tn_broadcast(all, error, sizeof *error, TN_U8, (int32_t)first[0]));
    if (first[1] == 0) tn_locate(error, "rank %d", (int)first[0]);
    error->shared = true;
    return error->status;
}

tn_status tn_world_replica_sum(tn_world *world, double *values, int64_t count) {
    TN_TRY(tn_all_reduce(world->groups[TN_TENSOR_GROUP], values, count, TN_F64, TN_SUM, NULL));
    return tn_all_reduce(world->groups[TN_PIPELINE_GROUP], values, count, TN_F64, TN_SUM, NULL);
}
