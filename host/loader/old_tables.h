// Versions of tables that a newer one has replaced. The loader adapts each to the current version, so that nothing else
// in the host knows of them, and --plugins marks them as deprecated.
#pragma once

#include <tenter/plugin.h>

typedef struct tn_old_table {
    tn_table table; // its id, and the largest size that it grew to
    // Fills the slots of `current`, the zeroed table of the same kind. `old` has table.size bytes. A slot whose
    // signature has changed gets a function of the host's, which finds `old` again with tn_module_old_table.
    void (*adapt)(const tn_table *old, tn_table *current);
} tn_old_table;

// Of one kind, the newest first. The last has no id.
extern const tn_old_table tn_old_tables[];
