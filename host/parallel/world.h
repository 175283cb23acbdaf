// The job as one rank sees it: its layout and its groups. All zero but for the layout, it is one process alone.
#pragma once

#include "host/parallel/layout.h"

typedef struct tn_world {
    tn_layout layout;
    tn_group *groups[TN_GROUPS]; // over host memory
    tn_group *machine;           // the ranks on this one
    tn_pulse pulse;
    bool dry; // a dry run: this process stands for a rank of every stage, and has no other to talk to
    tn_group counting[TN_GROUPS]; // its engine's groups, which only count bytes
    tn_group **opened;
    int64_t opened_count;
} tn_world;

static inline bool tn_world_leads(const tn_world *world) { return world->layout.in[TN_WORLD].rank == 0; }

// Meets the other ranks that the launcher started. These three are called in this order.
tn_status tn_world_join(tn_world *world, tn_error *error);
// Once all have the same layout.
tn_status tn_world_arrange(tn_world *world, const tn_settings *settings);
// Gives the engine its groups.
tn_status tn_world_connect(tn_world *world, tn_engine *engine);
// Of the ranks of this pipeline that give the same answer.
tn_group *tn_world_subgroup(tn_world *world, tn_engine *engine, bool member);
// After a failure the others may never come, so then nothing is closed, and the job ends when this process does.
void tn_world_leave(tn_world *world, bool failed);

tn_status tn_world_all_reduce(tn_world *world, double *values, int64_t count, int32_t how);
// Gives every rank the root's text, in the engine's scope.
const char *tn_world_broadcast_text(tn_world *world, tn_engine *engine, const char *text, int32_t root);
// If any rank has failed, all fail with the cause of the first. Call it where all arrive whether or not they have.
tn_status tn_world_share_failure(tn_world *world, tn_error *error);
// Adds values up over the ranks of this data replica.
tn_status tn_world_replica_sum(tn_world *world, double *values, int64_t count);
