// A plugin file, opened in this process. Whatever ABI version it was built for, its descriptor and tables are copied
// into this host's layout here, so that nothing beyond the loader deals with versions.
#pragma once

#include <stdio.h>

#include "host/config/options.h"
#include "host/loader/slots.h"

enum { TN_TABLE_KINDS = 13, TN_NAME_SIZE = 64 };

typedef struct tn_module {
    void *library;
    tn_plugin descriptor;
    tn_options options;
    tn_tables tables;
    const tn_table *old_tables[TN_TABLE_KINDS]; // by kind: the deprecated version that it was adapted from, or NULL
    FILE *file; // or NULL. dlopen knows a library by its inode, which must not pass to another file meanwhile
} tn_module;

// Runs the file's constructors, so probe it first. From then on the file may change or go. Close the module even if
// this fails.
tn_status tn_module_open(tn_arena *arena, const char *path, tn_module *module);
// The same for a short look, during which the file must stay as it is.
tn_status tn_module_inspect(tn_arena *arena, const char *path, tn_module *module);
// The same for a descriptor in the program itself.
tn_status tn_module_adopt(tn_arena *arena, const tn_plugin *given, tn_module *module);
void tn_module_close(tn_module *module);

bool tn_is_plugin_name(const char *name);

// Sets of tables are bit masks over the kinds.
uint32_t tn_module_tables(const tn_module *module);
// "step/1"
const char *tn_table_id(int kind);
// The kind of "step", or of "step/1" in any version; -1 if there is none.
int tn_table_kind(const char *id);
// In this host's version.
const tn_table *tn_module_table(const tn_module *module, int kind);
// The plugin's own table, if that is of a deprecated version, and otherwise NULL.
static inline const void *tn_module_old_table(const tn_module *module, const char *id) {
    return module->old_tables[tn_table_kind(id)];
}
// The set of the kinds named in "step|callback".
uint32_t tn_table_set(const char *names);
