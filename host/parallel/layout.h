// Where each rank stands. Neighbouring ranks form a tensor group, so that it stays on one machine; then come the data
// replicas, and then the pipeline's stages. Among the replicas, neighbours form a ZeRO group.
#pragma once

#include "host/config/settings.h"
#include "host/engine/engine.h"

typedef struct tn_layout {
    tn_coordinate in[TN_GROUPS];
} tn_layout;

// "job", "data", "tensor", "pipeline", "ZeRO" or "replica"
const char *tn_group_name(int group);

// The fewest ranks that the settings can run on.
int64_t tn_layout_ranks(const tn_settings *settings);
tn_status tn_layout_make(const tn_settings *settings, int32_t rank, int32_t ranks, tn_layout *layout, tn_error *error);
// Hybrid sharding: keeps each ZeRO group within a machine of so many ranks.
tn_status tn_layout_fit_machines(const tn_settings *settings, int64_t ranks_per_machine, tn_layout *layout,
                                 tn_error *error);
// The same layout as another rank sees it.
tn_layout tn_layout_of(const tn_layout *layout, int32_t rank);
int32_t tn_layout_rank(const tn_layout *layout, int32_t stage, int32_t replica, int32_t shard);
// The world's rank of a member of one of this rank's groups.
int32_t tn_layout_member(const tn_layout *layout, int group, int32_t member);

// Whether this rank is among `ranks`: one or a list of numbers, "all", or a group's leaders, as "tensor-leaders".
tn_status tn_layout_includes(const tn_layout *layout, const tn_node *ranks, bool *included, tn_error *error);
