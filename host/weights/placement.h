// Decides which rank holds what of each weight, and in which storage. It comes after the weights are declared and
// before they are filled.
#pragma once

#include "host/parallel/stages.h"
#include "host/parallel/world.h"
#include "host/weights/weight.h"

// Balances the stages by the parameters that each layer multiplies by, and shards each weight over the engine's tensor
// group. A dry run stands for all stages, and so holds every weight.
tn_status tn_weights_place(tn_weights *weights, tn_engine *engine, tn_world *world, tn_arena *arena, tn_stages *stages,
                           int64_t layers);
// For a model that each rank has whole.
void tn_weights_keep_whole(tn_weights *weights);
bool tn_stage_holds(const tn_stages *stages, int64_t stage, const tn_weight *weight);

// For a dry run on `engine`: gives each weight a twin there, which takes its place wherever a plugin's handle leads to
// it. tn_weights_unpair frees the twins, and is due even if this fails.
tn_status tn_weights_pair(tn_weights *weights, tn_weights *twins, tn_engine *engine);
void tn_weights_unpair(tn_weights *weights, tn_weights *twins);
