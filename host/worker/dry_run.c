#include "host/worker/dry_run.h"

#include "host/plugins/call.h"
#include "host/plugins/lifetime.h"

// About what distillation's term takes: the logits whole, two more tensors of their size, and the gradients of all.
static tn_status use_logits(tn_instance *self, tn_loss *loss) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *term = ops->multiply(self, ops->softmax(self, loss->outputs), loss->outputs);
    loss->sum = ops->add(self, loss->sum, ops->sum(self, term));
    return TN_OK;
}

static bool is_missed(const tn_plugin_instance *instance, const tn_instances *called) {
    const tn_plugin_instance *same = tn_instance_with_key(called, instance->key);
    TN_EACH_SLOT(slot)
        if (slot->flags & TN_HOOK && slot->flags & TN_SEES_LOGITS && !instance->muted &&
            tn_slot_is_filled(slot, &instance->module.tables) && !(same && tn_instance_fires(same, slot)))
            return true;
    return false;
}

tn_status tn_dry_run_estimate_hooks(tn_worker *dry, const tn_instances *all) {
    static const tn_step_table step = {.table = TN_STEP_TABLE, .after_criterion = use_logits};
    static const tn_table *const tables[] = {&step.table};
    static const tn_plugin estimate = {
        .abi = TN_ABI, .name = "estimate-of-hooks", .flags = TN_MAY_REHEARSE, .tables = TN_ARRAY(tables)};
    TN_EACH(instance, all)
        if (is_missed(instance, &dry->instances))
            return tn_instance_attach(&dry->instances, &(tn_attachment){.plugin = &estimate});
    return TN_OK;
}
