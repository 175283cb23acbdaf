// A process hook that may run ahead. It prints the step and epoch that it sees, and the end of each step.
#include <stdio.h>
#include <tenter/plugin.h>

typedef struct forerunner {
    int64_t fails_at;
} forerunner;

static tn_status process(tn_instance *self, tn_batch *batch) {
    (void)batch;
    printf("process %d %d\n", (int)self->run->step, (int)self->run->epoch);
    const int fails = self->run->step == ((const forerunner *)self->state)->fails_at;
    return fails ? self->host->fail(self, TN_FAILED, "this batch will not do") : TN_OK;
}

static tn_status on_batch_end(tn_instance *self, const tn_figures *figures) {
    (void)figures;
    printf("end %d %d\n", (int)self->run->step, (int)self->run->epoch);
    return TN_OK;
}

static const tn_option options[] = {TN_INTEGER(forerunner, fails_at, "0", 0, 100, "a step")};
static const tn_process_table process_table = {.table = TN_PROCESS_TABLE, .process = process};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_batch_end = on_batch_end};
static const tn_table *const tables[] = {&process_table.table, &callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "forerunner",
    .flags = TN_MAY_RUN_AHEAD,
    .state_size = sizeof(forerunner),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
