// The micro-batches of the batch under way, with all that their passes keep between one action and the next.
//
// A micro-batch has a chunk pass for each chunk of the model that this process runs: one without a pipeline. Each has
// the batch to itself, so a hook that changes the batch does so once in every chunk, wherever the chunks run.
#pragma once

#include "host/base/list.h"
#include "host/engine/batch.h"
#include "host/engine/tape.h"
#include "host/parallel/p2p.h"
#include "host/parallel/stages.h"
#include "host/plugins/instances.h"

// One micro-batch's forward and backward pass through one chunk.
typedef struct tn_chunk_pass {
    int64_t first_layer, end_layer;
    tn_batch batch;
    tn_batch as_seen;     // by the model, for layers that run again after hooks may have changed `batch`
    tn_batch unflattened; // in the first pass: what `batch` was before it was flattened, if it has been
    tn_pass pass;
    tn_tape tape;
    tn_p2p_transfer input, gradient;            // from the chunk before, and from the one after
    tn_tensor *outputs, *loss, *input_gradient; // held
} tn_chunk_pass;

typedef struct tn_micro_batches {
    tn_chunk_pass *
        *items; // each leads to a micro-batch's passes; the first has the batch until it is copied to the others
    int64_t count;

    // The owner sets these. This process runs every `stride`th chunk from `first_chunk` on: in a dry run, all.
    const tn_stages *stages;
    int64_t first_chunk, stride;
    bool flattens; // the criterion has TN_SCORES_SEQUENCES
} tn_micro_batches;

static inline tn_chunk_pass *tn_chunk_pass_of(const tn_micro_batches *list, int64_t micro_batch, int64_t chunk) {
    return &list->items[micro_batch][chunk / list->stride];
}

// With a row for each sample.
static inline const tn_batch *tn_micro_batch_rows(const tn_micro_batches *list, int64_t micro_batch) {
    return list->flattens ? &list->items[micro_batch]->unflattened : &list->items[micro_batch]->batch;
}

// Adds one with these rows of `whole`, and gives its batch, which may still be changed.
tn_batch *tn_micro_batches_add(tn_micro_batches *list, tn_engine *engine, const tn_batch *whole, const int64_t *rows,
                               int64_t count);
// Once their batches are final: readies the passes of all for the run's step.
tn_status tn_micro_batches_prepare(tn_micro_batches *list, const tn_instances *instances);
void tn_micro_batches_clear(tn_micro_batches *list);
