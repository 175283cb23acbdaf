#include "host/parallel/layout.h"

#include <inttypes.h>

#include "host/base/console.h"

const char *tn_group_name(int group) {
    static const char *const names[TN_GROUPS] = {"job", "data", "tensor", "pipeline", "ZeRO", "replica"};
    return names[group];
}

static int64_t per_replica(const tn_settings *settings) {
    return tn_max(settings->tensor_parallel_size, 1) * tn_max(settings->pipeline_parallel_size, 1);
}

int64_t tn_layout_ranks(const tn_settings *settings) {
    return per_replica(settings) * tn_max(settings->data_parallel_size, 1);
}

static tn_status refuse_size(const tn_settings *settings, int32_t ranks, tn_error *error) {
    const int64_t needed = tn_layout_ranks(settings);
    const bool exact = settings->data_parallel_size > 0;
    char data[32] = "";
    if (exact) snprintf(data, sizeof data, "data %" PRId64 " x ", settings->data_parallel_size);
    const char *key = settings->pipeline_parallel_size > 1 ? "pipeline_parallelism.parallel_size"
                      : settings->tensor_parallel_size > 1 ? "tensor_parallelism.parallel_size"
                                                           : "data_parallelism.parallel_size";
    return tn_refuse(error,
                     "%s: the layout (%stensor %" PRId64 " x pipeline %" PRId64 ") needs %s%" PRId64
                     " rank%s, and the job has %" PRId32 "; launch it with mpirun -n %" PRId64
                     ", or change a parallel_size",
                     tn_settings_place(settings, key), data, tn_max(settings->tensor_parallel_size, 1),
                     tn_max(settings->pipeline_parallel_size, 1), exact ? "" : "a multiple of ", needed,
                     needed == 1 ? "" : "s", ranks, needed);
}

static tn_layout lay_out(int32_t rank, int32_t ranks, int32_t shards, int32_t replicas, int32_t pieces) {
    const int32_t replica = rank / shards % replicas;
    return (tn_layout){{[TN_WORLD] = {rank, ranks},
                        [TN_DATA_GROUP] = {replica, replicas},
                        [TN_TENSOR_GROUP] = {rank % shards, shards},
                        [TN_PIPELINE_GROUP] = {rank / shards / replicas, ranks / shards / replicas},
                        [TN_ZERO_GROUP] = {replica % pieces, pieces},
                        [TN_REPLICA_GROUP] = {replica / pieces, replicas / pieces}}};
}

tn_layout tn_layout_of(const tn_layout *layout, int32_t rank) {
    const tn_coordinate *in = layout->in;
    return lay_out(rank, in[TN_WORLD].size, in[TN_TENSOR_GROUP].size, in[TN_DATA_GROUP].size, in[TN_ZERO_GROUP].size);
}

tn_status tn_layout_fit_machines(const tn_settings *settings, int64_t ranks_per_machine, tn_layout *layout,
                                 tn_error *error) {
    const int32_t shards = layout->in[TN_TENSOR_GROUP].size, replicas = layout->in[TN_DATA_GROUP].size;
    const int64_t pieces = tn_min(ranks_per_machine / shards, replicas);
    if (replicas > 1 && (ranks_per_machine % shards != 0 || replicas % pieces != 0))
        return tn_refuse(
            error,
            "%s: hybrid_sharding needs machines that each have equally many whole replicas of a stage, and "
            "data %" PRId32 " x tensor %" PRId32 " does not divide among machines of %" PRId64 " ranks",
            tn_settings_place(settings, "data_parallelism.hybrid_sharding"), replicas, shards, ranks_per_machine);
    *layout =
        lay_out(layout->in[TN_WORLD].rank, layout->in[TN_WORLD].size, shards, replicas, (int32_t)tn_max(pieces, 1));
    return TN_OK;
}

tn_status tn_layout_make(const tn_settings *settings, int32_t rank, int32_t ranks, tn_layout *layout, tn_error *error) {
    const int64_t needed = tn_layout_ranks(settings);
    if (ranks % needed != 0 || (settings->data_parallel_size && ranks != needed))
        return refuse_size(settings, ranks, error);
    const int32_t shards = (int32_t)tn_max(settings->tensor_parallel_size, 1),
                  replicas = ranks / (int32_t)per_replica(settings);
    *layout = lay_out(rank, ranks, shards, replicas, settings->zero_stage ? replicas : 1);
    return settings->ranks_per_machine ? tn_layout_fit_machines(settings, settings->ranks_per_machine, layout, error)
                                       : TN_OK;
}

int32_t tn_layout_rank(const tn_layout *layout, int32_t stage, int32_t replica, int32_t shard) {
    return (stage * layout->in[TN_DATA_GROUP].size + replica) * layout->in[TN_TENSOR_GROUP].size + shard;
}

int32_t tn_layout_member(const tn_layout *layout, int group, int32_t member) {
    tn_layout other = *layout;
    other.in[group].rank = member;
    if (group == TN_ZERO_GROUP || group == TN_REPLICA_GROUP)
        other.in[TN_DATA_GROUP].rank =
            other.in[TN_REPLICA_GROUP].rank * other.in[TN_ZERO_GROUP].size + other.in[TN_ZERO_GROUP].rank;
    return group == TN_WORLD ? member
                             : tn_layout_rank(layout, other.in[TN_PIPELINE_GROUP].rank, other.in[TN_DATA_GROUP].rank,
                                              other.in[TN_TENSOR_GROUP].rank);
}

static tn_status includes_one(const tn_layout *layout, const tn_node *item, bool *included, tn_error *error) {
    const tn_coordinate world = layout->in[TN_WORLD];
    int64_t rank;
    if (item->text && tn_node_integer(item, &rank) && rank >= 0) {
        if (rank >= world.size) tn_say("warning: %s: the job has no rank %" PRId64, item->origin.place, rank);
        *included |= rank == world.rank;
        return TN_OK;
    }
    for (int group = 0; group <= TN_PIPELINE_GROUP && item->text; group++) {
        char word[32];
        snprintf(word, sizeof word, "%s-leaders", tn_group_name(group));
        if (strcmp(item->text, group == TN_WORLD ? "all" : word) != 0) continue;
        *included |= group == TN_WORLD || layout->in[group].rank == 0;
        return TN_OK;
    }
    return tn_refuse(
        error, "%s: ranks are given by their numbers, or as all, data-leaders, tensor-leaders or pipeline-leaders",
        item->origin.place);
}

tn_status tn_layout_includes(const tn_layout *layout, const tn_node *ranks, bool *included, tn_error *error) {
    *included = false;
    if (ranks->kind != TN_NODE_LIST) return includes_one(layout, ranks, included, error);
    for (const tn_node *item = ranks->first; item; item = item->next)
        TN_TRY(includes_one(layout, item, included, error));
    return TN_OK;
}
