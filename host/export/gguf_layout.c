#include "host/export/gguf_layout.h"

#include "host/base/console.h"
#include "host/base/versioned.h"
#include "host/engine/values.h"
#include "host/plugins/call.h"

#include <inttypes.h>

typedef struct listed_rule {
    tn_gguf_rule rule;
    struct listed_rule *next;
} listed_rule;

typedef struct describing {
    tn_gguf *file;
    const char *architecture;
    listed_rule *rules;
} describing;

tn_gguf_tensor *tn_gguf_find(const tn_gguf *file, const char *name) {
    tn_gguf_entry *entry = file->entries;
    while (entry && strcmp(entry->name, name) != 0) entry = entry->next;
    return (tn_gguf_tensor *)entry;
}

static tn_gguf_tensor *append(tn_gguf *file, const char *name, tn_tensor shape) {
    if (!name) return NULL;
    if (tn_gguf_find(file, name)) return tn_fail_null(file->arena->error, "two tensors are called %s in GGUF", name);
    tn_gguf_tensor *tensor = tn_arena_allocate(file->arena, 1, sizeof *tensor);
    if (!tensor) return NULL;
    tn_gguf_entry **end = &file->entries;
    while (*end) end = &(*end)->next;
    tensor->entry = (tn_gguf_entry){name, shape, TN_GGML_F32, NULL};
    *end = &tensor->entry;
    return tensor;
}

// ---- The builder ----

static tn_status status_of(tn_instance *self) { return tn_engine_of(self)->error->status; }

// NULL after a failure.
static describing *describing_of(tn_instance *self) {
    describing *it = tn_call_context(self, TN_SLOT(describe_gguf));
    if (!it) tn_report(tn_engine_of(self)->error, TN_FAILED, "the builder can be used only during `describe_gguf`");
    return status_of(self) == TN_OK ? it : NULL;
}

static const char *copy_of(const describing *it, const char *text) {
    if (!text) return tn_fail_null(it->file->arena->error, "the GGUF builder was given NULL for a text");
    return tn_arena_format(it->file->arena, "%s", text);
}

static const char *full_key(const describing *it, const char *key) {
    if (!it->architecture || !key)
        return tn_fail_null(it->file->arena->error, "a GGUF key needs a name, and the architecture before it");
    return tn_arena_format(it->file->arena, "%s.%s", it->architecture, key);
}

static tn_status set_architecture(tn_instance *self, const char *name) {
    describing *it = describing_of(self);
    if (it) tn_gguf_put_text(it->file, "general.architecture", it->architecture = copy_of(it, name));
    return status_of(self);
}

static tn_status add_integer(tn_instance *self, const char *key, int64_t value) {
    const describing *it = describing_of(self);
    if (it) tn_gguf_put_integer(it->file, full_key(it, key), value);
    return status_of(self);
}

static tn_status add_number(tn_instance *self, const char *key, double value) {
    const describing *it = describing_of(self);
    if (it) tn_gguf_put_number(it->file, full_key(it, key), value);
    return status_of(self);
}

static tn_status add_flag(tn_instance *self, const char *key, int64_t value) {
    const describing *it = describing_of(self);
    if (it) tn_gguf_put_flag(it->file, full_key(it, key), value != 0);
    return status_of(self);
}

static tn_status add_text(tn_instance *self, const char *key, const char *value) {
    const describing *it = describing_of(self);
    if (it) tn_gguf_put_text(it->file, full_key(it, key), copy_of(it, value));
    return status_of(self);
}

static tn_status add_rule(tn_instance *self, const tn_gguf_rule *given) {
    describing *it = describing_of(self);
    listed_rule *listed = it ? tn_arena_allocate(it->file->arena, 1, sizeof *listed) : NULL, **end;
    if (!listed) return status_of(self);
    TN_TRY(TN_COPY_IN(it->file->arena->error, tn_gguf_rule, row_count, &listed->rule, given));
    listed->rule.from = copy_of(it, listed->rule.from);
    listed->rule.to = copy_of(it, listed->rule.to);
    if (given->rows) {
        int64_t *rows = tn_arena_allocate(it->file->arena, given->row_count, sizeof *rows);
        if (rows) listed->rule.rows = memcpy(rows, given->rows, (size_t)given->row_count * sizeof *rows);
    }
    for (end = &it->rules; *end;) end = &(*end)->next;
    *end = listed;
    return status_of(self);
}

static tn_status add_constant(tn_instance *self, const char *name, tn_tensor *given) {
    const describing *it = describing_of(self);
    if (!it) return status_of(self);
    const float *values = given ? tn_read(tn_engine_of(self), given, TN_F32) : NULL;
    if (!values) return tn_fail(it->file->arena->error, "a GGUF constant needs a tensor");
    tn_gguf_tensor *tensor = append(it->file, copy_of(it, name), *given);
    float *copy = tn_arena_allocate(it->file->arena, given->count, sizeof *copy);
    if (tensor && copy) tensor->constant = memcpy(copy, values, (size_t)given->count * sizeof *copy);
    return status_of(self);
}

// ---- From rules to tensors ----

static bool matches(const char *pattern, const char *name) {
    for (; *pattern; pattern++) {
        if (*pattern != '*' && *pattern != *name) return false;
        name += *pattern == '*' ? strcspn(name, ".") : 1;
    }
    return !*name;
}

// The rule matches `name`.
static const char *renamed(tn_arena *arena, const tn_gguf_rule *rule, const char *name) {
    char *result = tn_arena_allocate(arena, (int64_t)(strlen(rule->to) + strlen(name) + 1), 1), *end = result;
    for (const char *to = rule->to, *from = rule->from; result && *to; to++) {
        if (*to != '*') {
            *end++ = *to;
            continue;
        }
        const size_t literal = strcspn(from, "*");
        if (!from[literal]) return tn_fail_null(arena->error, "%s has more stars than %s", rule->to, rule->from);
        from += literal + 1;
        for (name += literal; *name && *name != '.';) *end++ = *name++;
    }
    return result;
}

static tn_status shape_after(const tn_gguf_rule *rule, const tn_stored *stored, tn_tensor *shape, tn_error *error) {
    *shape = stored->tensor;
    if (rule->flags & TN_GGUF_TRANSPOSED && shape->rank > 2)
        return tn_fail(error, "%s is not a matrix, and cannot be transposed for GGUF", stored->name);
    if (rule->flags & TN_GGUF_TRANSPOSED && shape->rank == 2) {
        shape->shape[0] = stored->tensor.shape[1];
        shape->shape[1] = stored->tensor.shape[0];
    }
    if (!rule->rows) return TN_OK;
    bool inside = shape->rank > 0 && rule->row_count > 0;
    for (int64_t i = 0; i < rule->row_count; i++) inside &= rule->rows[i] >= 0 && rule->rows[i] < shape->shape[0];
    if (!inside) return tn_fail(error, "the GGUF rule asks for rows that %s does not have", stored->name);
    shape->count = shape->count / shape->shape[0] * rule->row_count;
    shape->shape[0] = rule->row_count;
    return TN_OK;
}

static tn_status add_part(tn_arena *arena, tn_gguf_tensor *tensor, const tn_stored *stored) {
    tn_gguf_part **end = &tensor->parts;
    while (*end) end = &(*end)->next;
    if (!(*end = tn_arena_allocate(arena, 1, sizeof **end))) return TN_FAILED;
    (*end)->tensor = stored;
    return TN_OK;
}

// The first axis of a stack counts its parts so far.
static tn_gguf_tensor *grow_stack(tn_gguf *file, const char *name, const tn_gguf_rule *rule, const tn_stored *stored,
                                  tn_tensor shape) {
    tn_gguf_tensor *stack = tn_gguf_find(file, name);
    if (!stack) {
        tn_tensor empty = {shape.dtype, .rank = shape.rank + 1};
        if (empty.rank > TN_MAX_RANK) return tn_fail_null(file->arena->error, "%s has too many axes", name);
        memcpy(empty.shape + 1, shape.shape, (size_t)shape.rank * sizeof *shape.shape);
        if (!(stack = append(file, name, empty))) return NULL;
    } else if (stack->rule.from != rule->from ||
               memcmp(stack->parts->tensor->tensor.shape, stored->tensor.shape, sizeof shape.shape) != 0) {
        return tn_fail_null(file->arena->error, "the parts of %s in GGUF differ in their rules or shapes", name);
    }
    stack->entry.tensor.shape[0]++;
    stack->entry.tensor.count += shape.count;
    return stack;
}

static tn_gguf_type type_for(const tn_gguf_rule *rule, const tn_tensor *shape, tn_gguf_type wanted) {
    if (shape->rank < 2 || rule->flags & TN_GGUF_FP32) return TN_GGML_F32;
    return tn_gguf_is_quantized(wanted) && shape->shape[shape->rank - 1] % TN_GGUF_BLOCK != 0 ? TN_GGML_F16 : wanted;
}

static tn_status apply(const describing *it, const tn_gguf_rule *rule, const tn_stored *stored, tn_gguf_type type) {
    tn_arena *arena = it->file->arena;
    const char *name = renamed(arena, rule, stored->name);
    tn_tensor shape;
    TN_TRY(name ? shape_after(rule, stored, &shape, arena->error) : TN_FAILED);
    tn_gguf_tensor *tensor =
        rule->flags & TN_GGUF_STACKED ? grow_stack(it->file, name, rule, stored, shape) : append(it->file, name, shape);
    if (!tensor) return tn_failure(arena->error);
    tensor->rule = *rule;
    tensor->entry.type = type_for(rule, &shape, type);
    return add_part(arena, tensor, stored);
}

static tn_status place(const describing *it, const char *plugin, const tn_stored *stored, tn_gguf_type type) {
    bool named = false;
    for (const listed_rule *listed = it->rules; listed; listed = listed->next) {
        if (!matches(listed->rule.from, stored->name)) continue;
        TN_TRY(apply(it, &listed->rule, stored, type));
        named = true;
        if (!listed->rule.rows) break;
    }
    return named ? TN_OK
                 : tn_refuse(it->file->arena->error, "model %s has no name in GGUF for %s", plugin, stored->name);
}

static void warn_of_ragged_rows(const tn_gguf *file) {
    int64_t count = 0;
    for (const tn_gguf_entry *entry = file->entries; entry; entry = entry->next) count += entry->type == TN_GGML_F16;
    if (count)
        tn_say("warning: the rows of %" PRId64 " matrices are not a multiple of %d long, so those are stored in fp16",
               count, TN_GGUF_BLOCK);
}

tn_status tn_gguf_lay_out(tn_gguf *file, const tn_export_feed *feed, tn_gguf_type type) {
    static const tn_gguf_builder builder = {sizeof builder, set_architecture, add_integer, add_number,
                                            add_flag,       add_text,         add_rule,    add_constant};
    tn_plugin_instance *instance = feed->model->instance;
    const char *plugin = instance->choice.name;
    describing it = {.file = file};
    if (!instance->module.tables.model.describe_gguf)
        return tn_refuse(file->arena->error,
                         "model %s cannot be written as GGUF, since its plugin has no describe_gguf; export a folder",
                         plugin);
    TN_TRY(tn_task_need_causal_lm(&feed->model->task, "a GGUF file", file->arena->error));
    TN_TRY(TN_CALL_WITH(instance, NULL, &it, model, describe_gguf, &builder));
    if (!it.architecture) return tn_fail(file->arena->error, "model %s names no GGUF architecture", plugin);
    for (const tn_stored *stored = feed->tensors; stored; stored = stored->next)
        TN_TRY(place(&it, plugin, stored, type));
    if (tn_gguf_is_quantized(type)) warn_of_ragged_rows(file);
    return TN_OK;
}
