// Making instances and destroying them. One that fails to start stays in its list, and is destroyed with the others.
#pragma once

#include "host/plugins/instances.h"

#define TN_ATTACHED_TABLES "process|step|callback|reward" // that a hook may have if it is part of the program
#define TN_HOOK_TABLES TN_ATTACHED_TABLES "|extend|sampler"

// A hook that is part of the program, or of another plugin.
typedef struct tn_attachment {
    const tn_plugin *plugin;
    void *state;
    const char *ranks;               // as YAML, or NULL
    const tn_plugin_instance *owner; // that adds it, or NULL
} tn_attachment;

// Opens the plugin, which must have one of `tables` ("step|callback"). `role` is its key, or NULL for a hook.
tn_plugin_instance *tn_instance_open(tn_instances *instances, const tn_choice *choice, const char *tables,
                                     const char *role);
// Reads its options from `options`, and runs `create`.
tn_status tn_instance_create(tn_plugin_instance *instance, const tn_node *options);
// Both, refusing an option that the plugin does not have.
tn_plugin_instance *tn_instance_start(tn_instances *instances, const tn_choice *choice, const char *tables,
                                      const char *role);
// The same for a hook that has no file.
tn_status tn_instance_attach(tn_instances *instances, const tn_attachment *hook);
// The same for a plugin in a role.
tn_plugin_instance *tn_instance_built_in(tn_instances *instances, const tn_plugin *plugin, const tn_choice *choice,
                                         void *state);
// The same for a new instance of another list's hook, with the same options.
tn_status tn_instance_copy(tn_instances *instances, const tn_plugin_instance *hook);
// Destroys them all, and leaves the list empty.
void tn_instances_free(tn_instances *instances);
