// For a plugin that learns only from its options which hooks it has, as one that runs a script does. Since ABI 1.1.
#ifndef TENTER_HOOKS_H
#define TENTER_HOOKS_H

#include "plugin.h"

typedef struct tn_hook_services {
    uint64_t size;
    // In `create`, with the flag TN_ADDS_HOOKS: adds an instance after this one, which is also destroyed before it.
    // `plugin` has no options, and only process, step, callback and reward tables. Its name is the instance's id, and
    // `state` its self->state; both must last as long as it does. `ranks` is as a run file would give it, or NULL. It
    // gives way to this instance's own. All ranks must add the same hooks.
    tn_status (*add)(tn_instance *self, const tn_plugin *plugin, void *state, const char *ranks);
    // 1 if the run file gives this instance `ranks`. Its hooks may then not take part in the training.
    int32_t (*limited)(tn_instance *self);
} tn_hook_services;

static inline const tn_hook_services *tn_get_hooks(tn_instance *self) {
    return (const tn_hook_services *)self->host->service(self, "hooks/1");
}

#endif
