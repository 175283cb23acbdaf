// A stranger's hook that looks for each checkpoint when the next step starts, as one that uploads them would.
#include <stdio.h>
#include <string.h>
#include <tenter/plugin.h>
#include <unistd.h>

typedef struct archiver {
    char due[4096];
} archiver;

static tn_status on_checkpoint_save(tn_instance *self, const tn_checkpoint *checkpoint) {
    archiver *state = self->state;
    const int length = (int)(strlen(checkpoint->folder) - strlen(".partial"));
    snprintf(state->due, sizeof state->due, "%.*s", length, checkpoint->folder);
    return TN_OK;
}

static tn_status on_batch_start(tn_instance *self) {
    const archiver *state = self->state;
    return self->host->add_metric(self, "found", TN_MEAN, access(state->due, F_OK) == 0, 1);
}

static const tn_callback_table callback = {
    .table = TN_CALLBACK_TABLE, .on_batch_start = on_batch_start, .on_checkpoint_save = on_checkpoint_save};
static const tn_table *const tables[] = {&callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "archiver",
    .state_size = sizeof(archiver),
    .tables = TN_ARRAY(tables),
};
