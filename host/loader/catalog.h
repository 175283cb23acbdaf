// Every plugin file on a search path, in order, with what each one is or why it does not load.
//
// The first file with a given name wins, even if it is broken, so a run never falls back to another plugin in silence.
// Building the catalog runs no plugin's code in this process, and a file that anyone may write to is not run at all.
#pragma once

#include "host/loader/probe.h"
#include "host/loader/search_path.h"

typedef struct tn_catalog {
    const tn_folder *folders;
    tn_found *found;
    int64_t count;
} tn_catalog;

// Free the catalog even if this fails.
tn_status tn_catalog_read(tn_arena *arena, const tn_folder *folders, tn_catalog *catalog);
void tn_catalog_free(tn_catalog *catalog);

// The first plugin of that name, which must load and have one of `tables` ("step|callback").
const tn_found *tn_catalog_find(tn_arena *arena, const tn_catalog *catalog, const char *name, const char *tables);
// The name of the plugin for a model type: the type itself, unless only another plugin serves it. Refuses a
// type that none has, with a list of those that there are.
const char *tn_catalog_model_plugin(tn_arena *arena, const tn_catalog *catalog, const char *model_type);
