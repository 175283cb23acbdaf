#include "host/parallel/stages.h"

#include <stdlib.h>

// The least that the dearest chunk can cost. `before` has the costs' running sums, which are whole numbers.
static double least_bound(const double *before, int64_t layers, int64_t chunks) {
    double low = -1, high = before[layers];
    while (high - low > fmax(1, high * 1e-12)) {
        const double bound = floor((low + high) / 2);
        int64_t end = 0;
        for (int64_t chunk = 0; chunk < chunks; chunk++)
            for (const int64_t start = end; end < layers && before[end + 1] - before[start] <= bound;) end++;
        *(end == layers ? &high : &low) = bound;
    }
    return high;
}

// The least sum of squares that the first `end` layers can have as so many chunks, and where the last of those starts.
typedef struct best {
    double squares;
    int64_t start;
} best;

static void find_starts(tn_stages *stages, const double *before, int64_t layers, best *table) {
    const int64_t chunks = tn_stages_all_chunks(stages), width = layers + 1;
    const double bound = least_bound(before, layers, chunks);
    for (int64_t i = 1; i < (chunks + 1) * width; i++) table[i].squares = INFINITY;
    for (int64_t chunk = 1; chunk <= chunks; chunk++)
        for (int64_t end = chunk; end <= layers; end++)
            for (int64_t start = end - 1; start >= 0 && before[end] - before[start] <= bound; start--) {
                const double cost = before[end] - before[start],
                             squares = table[(chunk - 1) * width + start].squares + cost * cost;
                if (squares < table[chunk * width + end].squares) table[chunk * width + end] = (best){squares, start};
            }
    stages->starts[chunks] = layers;
    for (int64_t chunk = chunks; chunk > 0; chunk--) {
        stages->starts[chunk - 1] = table[chunk * width + stages->starts[chunk]].start;
        stages->costs[chunk - 1] = before[stages->starts[chunk]] - before[stages->starts[chunk - 1]];
    }
}

tn_status tn_stages_balance(tn_arena *arena, tn_stages *stages, const double *costs, int64_t layers) {
    const int64_t chunks = tn_stages_all_chunks(stages);
    double *before = tn_allocate(arena->error, layers + 1, sizeof *before);
    best *table = tn_allocate(arena->error, (chunks + 1) * (layers + 1), sizeof *table);
    stages->starts = tn_arena_allocate(arena, chunks + 1, sizeof *stages->starts);
    stages->costs = tn_arena_allocate(arena, chunks, sizeof *stages->costs);
    for (int64_t i = 0; before && i < layers; i++) before[i + 1] = before[i] + costs[i];
    if (before && table && stages->starts && stages->costs) find_starts(stages, before, layers, table);
    free(before);
    free(table);
    return arena->error->status;
}

int64_t tn_stage_of_layer(const tn_stages *stages, int64_t layer) {
    int64_t chunk = 0;
    while (stages->starts[chunk + 1] <= layer) chunk++;
    return chunk % stages->stages;
}
