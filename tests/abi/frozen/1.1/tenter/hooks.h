// For a plugin that learns only from its options which hooks it has, as one that runs a script does. Since ABI 1.1.
#ifndef TENTER_HOOKS_H
#define TENTER_HOOKS_H

#include "plugin.h"

typedef struct tn_hook_services {
    uint64_t size;
    // In `create`, with the flag TN_ADDS_HOOKS: adds a hook, whose instance comes after this one and is destroyed
    // before it. All ranks must add the same hooks.
    //   plugin   has no options, and only process, step, callback and reward tables. Its name is the new instance's id
    //   state    becomes that instance's self->state. It and `plugin` must last as long as the instance
    //   ranks    on which the hook runs, as a run file would give them, or NULL for all. If the run file gives this
    //            instance `ranks`, those count instead
    tn_status (*add)(tn_instance *self, const tn_plugin *plugin, void *state, const char *ranks);
    // 1 if the run file gives this instance `ranks`. Its hooks may then observe the run, but not change it.
    int32_t (*has_ranks)(tn_instance *self);
} tn_hook_services;

static inline const tn_hook_services *tn_get_hooks(tn_instance *self) {
    return (const tn_hook_services *)self->host->service(self, "hooks/1");
}

#endif
