// Ends the process in the way and at the place that its options name, on the last rank.
#include <stdlib.h>
#include <sys/mman.h>
#include <tenter/ops.h>
#include <tenter/own_op.h>

typedef struct wrecker {
    const char *how, *where;
} wrecker;

static int descend(const volatile char *above, int64_t depth) { // NOLINT(misc-no-recursion)
    volatile char frame[1024] = {*above};
    return depth ? descend(frame, depth - 1) + frame[0] : 0;
}

static tn_status wreck(tn_instance *self, const char *where) {
    const wrecker *options = self->state;
    static const char constant = 0;
    if (strcmp(options->where, where) != 0 || self->run->step != 3 ||
        self->run->world.rank != self->run->world.size - 1)
        return TN_OK;
    if (strcmp(options->how, "abort") == 0) abort();
    if (strcmp(options->how, "exit") == 0) exit(0);
    if (strcmp(options->how, "overflow") == 0) return descend(&constant, INT64_MAX);
    *(volatile char *)&constant = 1;
    return TN_OK;
}

static tn_status copy(tn_instance *self, const tn_kernel_call *call) {
    (void)self;
    memcpy(call->output.data, call->inputs[0].data, sizeof(float));
    return TN_OK;
}

static tn_status copy_back(tn_instance *self, const tn_kernel_call *call) {
    memcpy(call->input_gradients[0].data, call->output_gradient.data, sizeof(float));
    return wreck(self, "op");
}

enum { STRETCH = 1 << 16 }; // a multiple of any page's size

static tn_status protect(tn_instance *self, const tn_kernel_call *call) {
    (void)self;
    char *start = call->output.data;
    return mprotect(start + STRETCH - (uintptr_t)start % STRETCH, STRETCH, PROT_NONE);
}

// The host's own kernel is the first to touch the memory.
static void wreck_kernel(tn_instance *self, tn_tensor *input) {
    static const tn_own_op op = {sizeof op, "protect", protect, NULL, TN_F32, 0};
    tn_get_ops(self)->sum(self, tn_get_own_ops(self)->apply(self, &op, &input, 1, 1, (int64_t[]){STRETCH}, NULL, 0));
}

static tn_status after_criterion(tn_instance *self, tn_loss *loss) {
    if (strcmp(((const wrecker *)self->state)->where, "kernel") == 0) wreck_kernel(self, loss->sum);
    static const tn_own_op op = {sizeof op, "copy", copy, copy_back, TN_F32, 0};
    loss->sum = tn_get_own_ops(self)->apply(self, &op, &loss->sum, 1, 0, NULL, NULL, 0);
    return wreck(self, "step");
}

static tn_status on_checkpoint_save(tn_instance *self, const tn_checkpoint *checkpoint) {
    (void)checkpoint;
    return wreck(self, "save");
}

static const tn_option options[] = {
    TN_TEXT(wrecker, how, "write", "write|overflow|abort|exit", "in step 3"),
    TN_TEXT(wrecker, where, "step", "step|op|save|kernel",
            "after_criterion, its op's backward pass, on_checkpoint_save, or an op of the host"),
};
static const tn_step_table step = {.table = TN_STEP_TABLE, .after_criterion = after_criterion};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_checkpoint_save = on_checkpoint_save};
static const tn_table *const tables[] = {&step.table, &callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "wrecker",
    .state_size = sizeof(wrecker),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
