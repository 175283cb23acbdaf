#include "host/chat/jinja_value.h"

#include <utf8proc.h>

#include "host/base/scalar.h"

// ---- Memory and texts ----

static char *take(tn_rendering *job, int64_t bytes, int64_t alignment) {
    if (!tn_jinja_spend(job, bytes)) return NULL;
    int64_t padding = (int64_t)(-(uintptr_t)job->free & (uintptr_t)(alignment - 1));
    if (!job->free || padding + bytes > job->free_bytes) {
        const int64_t size = tn_max(bytes, job->block_bytes);
        if (!tn_jinja_spend(job, job->free_bytes) || !(job->free = tn_arena_allocate(job->arena, size, 1))) return NULL;
        job->free_bytes = size;
        padding = 0;
    }
    job->free += padding + bytes;
    job->free_bytes -= padding + bytes;
    return job->free - bytes;
}

void *tn_jinja_allocate(tn_rendering *job, int64_t count, int64_t size) {
    int64_t bytes;
    return take(job, __builtin_mul_overflow(count, size, &bytes) ? INT64_MAX : bytes, _Alignof(tn_value));
}

void tn_jinja_write(tn_rendering *job, tn_slice text) {
    if (tn_jinja_spend(job, text.bytes + 1)) (void)tn_pile_write(&job->output, text, job->arena->error); // it stays
}

void tn_jinja_write_character(tn_rendering *job, int32_t character) {
    char room[4];
    tn_jinja_write(job, (tn_slice){room, utf8proc_encode_char(character, (uint8_t *)room)});
}

tn_value tn_jinja_cut(tn_rendering *job, int64_t start) {
    const tn_slice text = tn_between(tn_pile_text(&job->output), start, job->output.count);
    job->output.count = start;
    return tn_jinja_concatenate(job, tn_slice_of(""), text);
}

// The newest text grows where it is, so a chain of + copies each part once.
tn_value tn_jinja_concatenate(tn_rendering *job, tn_slice a, tn_slice b) {
    const bool grows = a.bytes && a.at + a.bytes == job->free && b.bytes <= job->free_bytes;
    char *text = take(job, grows ? b.bytes : a.bytes + b.bytes, 1);
    if (!text) return TN_UNDEFINED;
    if (!grows) memcpy(text, a.at, (size_t)a.bytes);
    memcpy(grows ? text : text + a.bytes, b.at, (size_t)b.bytes);
    return tn_text_of((tn_slice){grows ? a.at : text, a.bytes + b.bytes});
}

int64_t tn_jinja_find(tn_rendering *job, tn_slice text, int64_t from, tn_slice part) {
    if (!part.bytes) return from <= text.bytes && tn_jinja_spend(job, 1) ? from : -1;
    for (int64_t at = from, last = text.bytes - part.bytes; at <= last; at++) {
        const char *next = memchr(text.at + at, *part.at, (size_t)(last - at + 1));
        const int64_t place = next ? next - text.at : last;
        if (!tn_jinja_spend(job, 1 + (place - at + part.bytes) / TN_STEP_COST)) break;
        if (tn_starts_with(tn_between(text, at = place, text.bytes), part)) return at;
    }
    return -1;
}

int64_t tn_jinja_characters(tn_rendering *job, tn_slice text) {
    int64_t count = 0;
    if (!tn_jinja_spend(job, text.bytes / 4)) return 0;
    for (int64_t i = 0; i < text.bytes; i++) count += (text.at[i] & 0xc0) != 0x80;
    return count;
}

// ---- Scopes and maps ----

const tn_value *tn_jinja_look_up(tn_rendering *job, const tn_scope *scope, tn_slice name) {
    const tn_binding *binding = scope->first;
    int64_t passed = 1;
    for (; binding && !tn_same(binding->name, name); binding = binding->next) passed++;
    return tn_jinja_spend(job, passed * (1 + name.bytes / TN_STEP_COST)) && binding ? &binding->value : NULL;
}

void tn_jinja_bind(tn_rendering *job, tn_scope *scope, tn_slice name, tn_value value) {
    tn_value *old = (tn_value *)tn_jinja_look_up(job, scope, name);
    tn_binding *binding = old ? NULL : tn_jinja_allocate(job, 1, sizeof *binding);
    if (old) *old = value;
    if (!binding) return;
    *binding = (tn_binding){name, value, scope->first};
    scope->first = binding;
}

tn_value tn_jinja_map(tn_rendering *job, int64_t room) {
    return tn_sequence_of(TN_VALUE_MAP, tn_jinja_allocate(job, room, 2 * sizeof(tn_value)), 0);
}

const tn_value *tn_jinja_get(tn_rendering *job, tn_value map, tn_value key) {
    if (key.kind > TN_VALUE_TEXT)
        tn_report(job->arena->error, TN_BAD_INPUT, "%s as a key is not implemented", tn_jinja_kind_name(key));
    for (int64_t i = 0; map.kind == TN_VALUE_MAP && i < map.count && tn_jinja_spend(job, 1); i++)
        if (tn_jinja_equal(job, map.items[2 * i], key)) return &map.items[2 * i + 1];
    return NULL;
}

void tn_jinja_put(tn_rendering *job, tn_value *map, tn_value key, tn_value value) {
    tn_value *old = (tn_value *)tn_jinja_get(job, *map, key);
    if (old) *old = value;
    if (old || map->kind != TN_VALUE_MAP) return;
    tn_value *pair = (tn_value *)map->items + 2 * map->count++;
    pair[0] = key;
    pair[1] = value;
}

// ---- Iteration ----

static tn_value list_characters(tn_rendering *job, tn_slice text) {
    const int64_t count = tn_jinja_characters(job, text);
    tn_value *items = tn_jinja_allocate(job, count, sizeof *items);
    for (int64_t i = 0, at = 0; items && i < count; at += items[i++].count)
        items[i] = tn_text_of((tn_slice){text.at + at, tn_character_bytes(text.at[at])});
    return tn_sequence_of(TN_VALUE_LIST, items, count);
}

static tn_value list_keys(tn_rendering *job, tn_value map) {
    tn_value *keys = tn_jinja_allocate(job, map.count, sizeof *keys);
    for (int64_t i = 0; keys && i < map.count; i++) keys[i] = map.items[2 * i];
    return tn_sequence_of(TN_VALUE_LIST, keys, map.count);
}

tn_value tn_jinja_items(tn_rendering *job, tn_value value) {
    static const tn_value nothing;
    if (tn_is_sequence(value) || value.kind == TN_VALUE_VIEW)
        return tn_sequence_of(TN_VALUE_LIST, value.items, value.count);
    if (tn_is_text(value)) return list_characters(job, tn_as_slice(value));
    if (value.kind == TN_VALUE_MAP) return list_keys(job, value);
    if (value.kind == TN_VALUE_UNDEFINED) return tn_sequence_of(TN_VALUE_LIST, &nothing, 0);
    if (value.kind != TN_VALUE_GENERATOR) return tn_jinja_refuse(job, "it loops over %s", tn_jinja_kind_name(value));
    const tn_value list = *value.list;
    *value.list = TN_UNDEFINED;
    return list.items ? list : tn_jinja_refuse(job, "it uses one result of a filter such as selectattr twice");
}

tn_value tn_jinja_generator(tn_rendering *job, tn_value list) {
    tn_value *kept = tn_jinja_allocate(job, 1, sizeof *kept);
    if (!kept) return TN_UNDEFINED;
    *kept = list;
    return (tn_value){TN_VALUE_GENERATOR, .list = kept};
}

// ---- Comparison ----

bool tn_jinja_is_true(tn_value value) {
    return value.kind == TN_VALUE_REAL ? value.real != 0 : value.kind > TN_VALUE_MAP || value.number;
}

// A long double holds any integer and any real exactly.
static long double exactly(tn_value number) { return tn_is_whole(number) ? (long double)number.number : number.real; }

static bool have_equal_items(tn_rendering *job, tn_value a, tn_value b) {
    for (int64_t i = 0; i < a.count; i++) {
        const bool map = a.kind == TN_VALUE_MAP;
        const tn_value *other = map ? tn_jinja_get(job, b, a.items[2 * i]) : &b.items[i];
        if (!other || !tn_jinja_spend(job, TN_STEP_COST) || !tn_jinja_equal(job, a.items[map ? 2 * i + 1 : i], *other))
            return false;
    }
    return true;
}

bool tn_jinja_equal(tn_rendering *job, tn_value a, tn_value b) {
    if (tn_is_number(a) && tn_is_number(b)) return exactly(a) == exactly(b);
    if (a.kind != b.kind || a.number != b.number) return false;
    if (tn_is_text(a)) return tn_jinja_spend(job, a.count / TN_STEP_COST) && tn_same(tn_as_slice(a), tn_as_slice(b));
    if (a.kind == TN_VALUE_VIEW || a.kind == TN_VALUE_FUNCTION)
        tn_report(job->arena->error, TN_BAD_INPUT, "comparing %s is not implemented", tn_jinja_kind_name(a));
    if (!tn_is_sequence(a) && a.kind != TN_VALUE_MAP) return a.at == b.at;
    if (!tn_jinja_descend(job)) return false;
    const bool same = have_equal_items(job, a, b);
    job->depth--;
    return same;
}

static int order_items(tn_rendering *job, tn_value a, tn_value b) {
    for (int64_t i = 0; i < a.count && i < b.count && tn_jinja_spend(job, TN_STEP_COST); i++)
        if (!tn_jinja_equal(job, a.items[i], b.items[i])) return tn_jinja_order(job, a.items[i], b.items[i]);
    return 0;
}

int tn_jinja_order(tn_rendering *job, tn_value a, tn_value b) {
    if (tn_is_number(a) && tn_is_number(b)) return (exactly(a) > exactly(b)) - (exactly(a) < exactly(b));
    if (a.kind != b.kind || a.kind < TN_VALUE_TEXT || a.kind > TN_VALUE_TUPLE)
        tn_report(job->arena->error, TN_BAD_INPUT, "it orders %s and %s", tn_jinja_kind_name(a), tn_jinja_kind_name(b));
    if (!tn_jinja_spend(job, 0) || !tn_jinja_spend(job, tn_min(a.count, b.count)) || !tn_jinja_descend(job)) return 0;
    // UTF-8 sorts as its code points do.
    const int order = tn_is_text(a) ? memcmp(a.at, b.at, (size_t)tn_min(a.count, b.count)) : order_items(job, a, b);
    job->depth--;
    return order ? order : (a.count > b.count) - (a.count < b.count);
}

const char *tn_jinja_kind_name(tn_value value) {
    static const char *const names[] = {
        "an undefined value", "nothing", "none",        "a boolean", "an integer",       "a float",
        "a string",           "a list",  "a tuple",     "a range",   "a mapping's view", "a mapping",
        "a generator",        "a loop",  "a namespace", "a macro",   "a function"};
    return names[value.kind];
}
