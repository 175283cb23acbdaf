// Which layers, and so which parameters, each stage of a pipeline holds.
#pragma once

#include "host/engine/weights.h"
#include "host/parallel/world.h"

// The model in stages * chunks parts, of which part p is on stage p % stages.
typedef struct tn_stages {
    int64_t stages, chunks;
    int64_t *starts; // each part's first layer, and then the number of layers
    double *costs;   // of each part
} tn_stages;

static inline int64_t tn_stages_parts(const tn_stages *stages) { return stages->stages * stages->chunks; }

// Cuts layers of these costs so that the dearest part is as cheap as it can be, and the others as even. There must be a
// layer for each part.
tn_status tn_stages_balance(tn_arena *arena, tn_stages *stages, const double *costs, int64_t layers);
// Does that by the parameters that each layer multiplies by, and leaves the engine's weights as this rank is to hold
// them.
tn_status tn_stages_place(tn_arena *arena, tn_stages *stages, int64_t layers, tn_world *world, tn_engine *engine);
bool tn_stage_holds(const tn_stages *stages, int64_t stage, const tn_weight *weight);
