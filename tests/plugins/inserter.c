// An extension that is no adapter. It adds a vector that learns to the outputs of one layer, and may skip another.
#include <tenter/extend.h>

typedef struct inserter {
    const char *layer, *skip;
    tn_tensor *shift;
} inserter;

static tn_status declare(tn_instance *self, const tn_extender *extender) {
    inserter *state = self->state;
    for (int64_t i = 0; state->layer && !state->shift && i < extender->count; i++) {
        const tn_submodule *first = extender->submodules[i];
        const tn_parameter_spec spec = {sizeof spec, .shape = {first->weight->count}};
        if (strncmp(first->name, state->layer, strlen(state->layer)) == 0)
            state->shift = extender->parameter(self, first, &spec, "%s.shift", state->layer);
    }
    return TN_OK;
}

static tn_status around_layer(tn_instance *self, const tn_wrapped *call, tn_tensor **y) {
    const inserter *state = self->state;
    *y = state->skip && strcmp(call->name, state->skip) == 0 ? call->x : call->proceed(self, call->x, NULL, NULL);
    if (state->layer && strcmp(call->name, state->layer) == 0) *y = tn_get_ops(self)->add(self, *y, state->shift);
    return TN_OK;
}

static const tn_option options[] = {
    TN_TEXT(inserter, layer, "", NULL, "a block that starts with a norm"),
    TN_TEXT(inserter, skip, "", NULL, "a block"),
};
static const tn_extend_table extend = {.table = TN_EXTEND_TABLE, .declare = declare, .around_layer = around_layer};
static const tn_table *const tables[] = {&extend.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "inserter",
    .state_size = sizeof(inserter),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
