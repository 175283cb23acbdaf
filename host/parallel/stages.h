// Which layers each stage of a pipeline runs. The model is split into chunks of consecutive layers, and they are dealt
// out in turn: chunk c is on stage c % stages. (The plugin headers call a chunk of the whole model a part.)
#pragma once

#include "host/base/arena.h"

typedef struct tn_stages {
    int64_t stages, chunks; // the latter on each stage
    int64_t *starts;        // each chunk's first layer, and then the number of layers
    double *costs;          // of each chunk
} tn_stages;

static inline int64_t tn_stages_all_chunks(const tn_stages *stages) { return stages->stages * stages->chunks; }

// Splits layers of these costs so that the dearest chunk is as cheap as it can be, and the others as even. There must
// be a layer for each chunk.
tn_status tn_stages_balance(tn_arena *arena, tn_stages *stages, const double *costs, int64_t layers);
int64_t tn_stage_of_layer(const tn_stages *stages, int64_t layer);
