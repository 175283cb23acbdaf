#include "host/engine/engine.h"

#include <stdlib.h>

void *tn_scope_own(tn_engine *engine, void *item, void (*release)(void *item)) {
    if (!item) return NULL;
    if (tn_grow(engine->error, &engine->owned, engine->owned_count, sizeof *engine->owned) != TN_OK) {
        release(item);
        return NULL;
    }
    engine->owned[engine->owned_count++] = (tn_owned){item, release};
    return item;
}

void *tn_scope_allocate(tn_engine *engine, int64_t count, int64_t size) {
    return tn_scope_own(engine, tn_allocate(engine->error, count, size), free);
}

static void release_from(tn_engine *engine, tn_scope scope) {
    while (engine->owned_count > scope) {
        const tn_owned owned = engine->owned[--engine->owned_count];
        owned.release(owned.item);
    }
}

tn_status tn_scope_close(tn_engine *engine, tn_scope scope) {
    release_from(engine, scope);
    return engine->error->status;
}

void tn_engine_clear(tn_engine *engine) {
    release_from(engine, 0);
    free(engine->owned);
    if (engine->rotary_tables.item) engine->rotary_tables.release(engine->rotary_tables.item);
    if (engine->weights_to_move.item) engine->weights_to_move.release(engine->weights_to_move.item);
    engine->owned = NULL;
    engine->edits = NULL;
    engine->rotary_tables.item = engine->weights_to_move.item = NULL;
}
