#include "host/chat/jinja_value.h"

#include <inttypes.h>

bool tn_jinja_spend(tn_rendering *job, int64_t cost) {
    if ((job->budget -= cost) < 0)
        tn_report(job->arena->error, TN_BAD_INPUT, "it takes too many steps or too much memory");
    return job->arena->error->status == TN_OK;
}

void *tn_jinja_allocate(tn_rendering *job, int64_t count, int64_t size) {
    return tn_jinja_spend(job, count * size + TN_ALLOCATION_COST) ? tn_arena_allocate(job->arena, count, size) : NULL;
}

static void bind(tn_rendering *job, tn_binding **first, tn_slice name, tn_value value) {
    tn_binding *binding = tn_jinja_allocate(job, 1, sizeof *binding);
    if (!binding) return;
    *binding = (tn_binding){name, value, *first};
    *first = binding;
}

void tn_jinja_define(tn_rendering *job, tn_slice name, tn_value value) { bind(job, &job->variables, name, value); }

tn_value tn_jinja_object(tn_rendering *job, tn_value_kind kind) {
    tn_binding *head = tn_jinja_allocate(job, 1, sizeof *head);
    return head ? (tn_value){kind, .members = head} : TN_UNDEFINED;
}

static tn_binding *find(tn_rendering *job, const tn_binding *binding, tn_slice name) {
    while (binding && tn_jinja_spend(job, 1 + name.bytes / TN_STEP_COST) && !tn_same(binding->name, name))
        binding = binding->next;
    return (tn_binding *)binding;
}

void tn_jinja_put(tn_rendering *job, tn_value map, tn_slice name, tn_value value) {
    if (!map.members) return;
    tn_binding *member = find(job, map.members->next, name);
    if (member)
        member->value = value;
    else
        bind(job, &map.members->next, name, value);
}

const tn_value *tn_jinja_look_up(tn_rendering *job, const tn_binding *first, tn_slice name) {
    const tn_binding *binding = find(job, first, name);
    return binding ? &binding->value : NULL;
}

tn_value tn_jinja_items(tn_rendering *job, tn_value value) {
    static const tn_value nothing;
    if (value.used && *value.used)
        tn_report(job->arena->error, TN_BAD_INPUT, "it uses one result of selectattr or rejectattr twice");
    if (value.used) *value.used = true;
    if (value.items) return tn_sequence_of(TN_VALUE_LIST, value.items, value.number);
    if (value.kind != TN_VALUE_UNDEFINED)
        tn_report(job->arena->error, TN_BAD_INPUT, "going through anything but a list is not implemented");
    return (tn_value){TN_VALUE_LIST, .items = &nothing};
}

bool tn_jinja_is_true(tn_value value) {
    if (value.kind == TN_VALUE_MAP) return value.members->next;
    return value.number || value.text.bytes || value.members || value.used;
}

tn_slice tn_jinja_text(tn_rendering *job, tn_value value) {
    const char *text = "";
    switch (value.kind) {
    case TN_VALUE_TEXT: return value.text;
    case TN_VALUE_UNDEFINED: break;
    case TN_VALUE_NONE: text = "None"; break;
    case TN_VALUE_FLAG: text = value.number ? "True" : "False"; break;
    case TN_VALUE_INTEGER:
        text = tn_jinja_spend(job, TN_ALLOCATION_COST) ? tn_arena_format(job->arena, "%" PRId64, value.number) : NULL;
        break;
    default: tn_report(job->arena->error, TN_BAD_INPUT, "printing a list or a mapping is not implemented");
    }
    return tn_slice_of(text ? text : "");
}
