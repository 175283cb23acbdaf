// What host/loader/old_tables.c would be if "lr/1" had replaced an "lr/0".
#include "host/loader/old_tables.h"

#include "host/plugins/instances.h"
#include "tests/abi/elder.h"

static tn_status rate_from_factor(tn_instance *self, const tn_lr_request *request, double *rate) {
    const elder_table *old = tn_module_old_table(&tn_instance_of(self)->module, "lr");
    *rate = request->peak * old->factor(self, request->updates);
    return TN_OK;
}

static void adapt_lr(const tn_table *old, tn_table *current) {
    if (((const elder_table *)old)->factor) ((tn_lr_table *)current)->rate = rate_from_factor;
}

const tn_old_table tn_old_tables[] = {{ELDER_TABLE, adapt_lr}, {{0, NULL}, NULL}};
