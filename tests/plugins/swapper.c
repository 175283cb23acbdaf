// Takes the labels out of the batch in every way there is, and puts back the tensor that it got at first.
#include <tenter/plugin.h>

static tn_status process(tn_instance *self, tn_batch *batch) {
    const tn_host *host = self->host;
    tn_tensor *labels = host->require(self, batch, "labels");
    host->set_field(self, batch, "labels", host->new_tensor(self, labels->dtype, labels->rank, labels->shape));
    host->set_field(self, batch, "labels", labels);
    host->set_field(self, batch, "labels", NULL);
    return host->set_field(self, batch, "labels", labels);
}

static const tn_process_table table = {.table = TN_PROCESS_TABLE, .process = process};
static const tn_table *const tables[] = {&table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {.abi = TN_ABI, .name = "swapper", .tables = TN_ARRAY(tables)};
