// "hooks/1": instances that a plugin adds beside its own.
#include "host/plugins/lifetime.h"
#include "host/services/services.h"

static tn_status add(tn_instance *self, const tn_plugin *plugin, void *state, const char *ranks) {
    const tn_plugin_instance *owner = tn_instance_of(self);
    if (!plugin || !owner->hook || !(owner->module.descriptor.flags & TN_ADDS_HOOKS) ||
        strcmp(owner->caller.slot, "create") != 0)
        return tn_fail(owner->arena.error, "`add` needs a descriptor, in `create` of a hook that has TN_ADDS_HOOKS");
    return tn_instance_attach(owner->home, &(tn_attachment){plugin, state, ranks, owner});
}

static int32_t has_ranks(tn_instance *self) { return tn_instance_of(self)->choice.ranks != NULL; }

const tn_hook_services tn_hook_service_table = {sizeof tn_hook_service_table, add, has_ranks};
