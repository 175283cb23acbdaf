#include "host/parallel/layout.h"

#include <inttypes.h>

#include "host/base/console.h"

const char *tn_group_name(int group) {
    static const char *const names[TN_GROUPS] = {"job", "data", "tensor", "pipeline"};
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

tn_status tn_layout_make(const tn_settings *settings, int32_t rank, int32_t ranks, tn_layout *layout, tn_error *error) {
    const int64_t needed = tn_layout_ranks(settings);
    if (ranks % needed != 0 || (settings->data_parallel_size && ranks != needed))
        return refuse_size(settings, ranks, error);
    const int32_t shards = (int32_t)tn_max(settings->tensor_parallel_size, 1),
                  replicas = ranks / (int32_t)per_replica(settings);
    *layout = (tn_layout){{[TN_WORLD] = {rank, ranks},
                           [TN_DATA_GROUP] = {rank / shards % replicas, replicas},
                           [TN_TENSOR_GROUP] = {rank % shards, shards},
                           [TN_PIPELINE_GROUP] = {rank / shards / replicas, ranks / shards / replicas}}};
    return TN_OK;
}

int32_t tn_layout_rank(const tn_layout *layout, int32_t stage, int32_t replica, int32_t shard) {
    return (stage * layout->in[TN_DATA_GROUP].size + replica) * layout->in[TN_TENSOR_GROUP].size + shard;
}

int32_t tn_layout_member(const tn_layout *layout, int group, int32_t member) {
    tn_layout other = *layout;
    other.in[group].rank = member;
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
    for (int group = 0; group < TN_GROUPS && item->text; group++) {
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
