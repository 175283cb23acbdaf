#include "host/engine/updates.h"

#include <stdlib.h>

tn_status tn_updates_run(tn_engine *engine) {
    struct tn_update_queue *queue = &engine->updates;
    const tn_adam_args args = {queue->targets, queue->count};
    if (args.count && engine->error->status == TN_OK) // the error is sticky, and returned below
        (void)(args.weights->mean ? TN_LAUNCH(engine->device, adam, &args) : TN_LAUNCH(engine->device, sgd, &args));
    for (int64_t i = 0; i < queue->view_count; i++) {
        tn_body_of(queue->views[i])->buffer->awaits_update = false;
        tn_release(queue->views[i]);
    }
    free(queue->targets);
    free(queue->views);
    *queue = (struct tn_update_queue){.open = queue->open};
    return engine->error->status;
}

tn_status tn_updates_reach(tn_engine *engine, const tn_tensor *tensor) {
    for (; engine->updates.count && tensor && tn_body_of(tensor)->buffer; tensor = tn_body_of(tensor)->buffer->within)
        if (tn_body_of(tensor)->buffer->awaits_update) return tn_updates_run(engine);
    return TN_OK;
}

tn_status tn_updates_add(tn_engine *engine, const tn_update_target *target,
                         tn_tensor *const operands[TN_UPDATE_OPERANDS]) {
    struct tn_update_queue *queue = &engine->updates;
    if (queue->count && !queue->targets->mean != !target->mean) TN_TRY(tn_updates_run(engine));
    TN_TRY(tn_grow(engine->error, &queue->targets, queue->count, sizeof *target));
    queue->targets[queue->count++] = *target;
    for (int i = 0; i < TN_UPDATE_OPERANDS; i++) {
        tn_tensor *view = tn_view(engine, operands[i]);
        if (!view || tn_grow(engine->error, &queue->views, queue->view_count, sizeof(tn_tensor *)) != TN_OK) continue;
        tn_body_of(view)->buffer->awaits_update = true;
        queue->views[queue->view_count++] = tn_retain(view);
    }
    return queue->open ? engine->error->status : tn_updates_run(engine);
}
