#include "host/step/micro_batches.h"

#include "host/engine/flatten.h"

#include <stdlib.h>

static int64_t passes_of_each(const tn_micro_batches *list) {
    return tn_stages_all_chunks(list->stages) / list->stride;
}

tn_batch *tn_micro_batches_add(tn_micro_batches *list, tn_engine *engine, const tn_batch *whole, const int64_t *rows,
                               int64_t count) {
    tn_chunk_pass *passes = tn_allocate(engine->error, passes_of_each(list), sizeof *passes);
    if (!passes || TN_APPEND(engine->error, list, passes) != TN_OK) {
        free(passes);
        return NULL;
    }
    tn_batch *batch = &passes->batch;
    if (tn_batch_copy_rows(engine, batch, whole, rows, count) != TN_OK ||
        tn_batch_set_ids(engine, batch, rows, count) != TN_OK)
        return NULL;
    for (int64_t i = 0; i < count; i++) batch->ids[i] = tn_batch_id(whole, rows[i]);
    return batch;
}

// A dry run is to count what any batch of this shape may take.
static tn_status flatten(tn_chunk_pass *first, const tn_instances *instances) {
    first->unflattened = first->batch;
    first->batch = (tn_batch){0};
    const tn_kept_tokens kept = instances->dry                                      ? TN_PADDING_TOO
                                : tn_instance_with_flag(instances, TN_COUPLES_ROWS) ? TN_ALL_TOKENS
                                                                                    : TN_DISTINCT_TOKENS;
    return tn_batch_flatten(instances->engine, &first->batch, &first->unflattened, kept);
}

tn_status tn_micro_batches_prepare(tn_micro_batches *list, const tn_instances *instances) {
    tn_engine *engine = instances->engine;
    const tn_run *run = instances->run;
    const uint64_t key = tn_key(tn_key_text(instances->seed, "dropout"), (uint64_t)run->step);
    TN_EACH(passes, list)
        if (list->flattens) TN_TRY(TN_SCOPED(engine, flatten(passes, instances)));
    TN_EACH(passes, list)
        for (int64_t i = 0; i < passes_of_each(list); i++) {
            const int64_t *starts = &list->stages->starts[list->first_chunk + i * list->stride];
            passes[i].first_layer = starts[0];
            passes[i].end_layer = starts[1];
            passes[i].pass = (tn_pass){.key = key, .training = run->training && !list->flattens};
            if (i > 0) TN_TRY(tn_batch_share(engine, &passes[i].batch, &passes->batch));
        }
    return TN_OK;
}

static void clear(tn_chunk_pass *it) {
    tn_tape_free(&it->tape);
    tn_release(it->outputs);
    tn_release(it->loss);
    tn_p2p_release(&it->input);
    tn_p2p_release(&it->gradient);
    tn_release(it->input_gradient);
    tn_postponed_free(&it->pass);
    tn_release(it->pass.sample_keys);
    tn_release(it->pass.seed);
    tn_release(it->pass.total);
    tn_release(it->pass.total_gradient);
    tn_batch_clear(&it->batch);
    tn_batch_clear(&it->as_seen);
    tn_batch_clear(&it->unflattened);
}

void tn_micro_batches_clear(tn_micro_batches *list) {
    TN_EACH(passes, list) {
        for (int64_t i = 0; i < passes_of_each(list); i++) clear(&passes[i]);
        free(passes);
    }
    free(list->items);
    list->items = NULL;
    list->count = 0;
}
