// The filters, methods and functions that take or make lists and mappings.
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/chat/jinja_calls.h"
#include "host/chat/jinja_print.h"

enum { LONGEST_RANGE = 100000 }; // as in Jinja2's sandbox

static tn_value *room_for(const tn_call *c, int64_t count) {
    return tn_jinja_allocate(c->job, count, sizeof(tn_value));
}

// What a filter's `attribute` names in an item: "a.0.b" is item["a"][0]["b"]. `fallback` may be none.
static tn_value follow(tn_rendering *job, tn_value item, tn_value path, tn_value fallback) {
    if (!tn_is_given(path)) return item;
    const tn_slice text = tn_as_slice(path);
    for (int64_t at = 0, end; at <= text.bytes && tn_jinja_spend(job, TN_STEP_COST); at = end + 1) {
        int64_t index = 0, digit = at;
        for (end = at; end < text.bytes && text.at[end] != '.' && tn_jinja_spend(job, 1); end++)
            if (digit == end && end < at + 18 && text.at[end] >= '0' && text.at[end] <= '9')
                index = 10 * index + text.at[digit++] - '0';
        const tn_value key = digit == end && end > at ? tn_integer_of(index) : tn_text_of(tn_between(text, at, end));
        item = tn_jinja_item(job, item, tn_is_text(path) ? key : path);
        if (item.kind == TN_VALUE_UNDEFINED && tn_is_given(fallback)) item = fallback;
    }
    return item;
}

// ---- One value from many ----

static tn_value length(const tn_call *c) {
    const tn_value value = c->in[0];
    if (tn_is_text(value)) return tn_integer_of(tn_jinja_characters(c->job, tn_as_slice(value)));
    if (value.kind == TN_VALUE_UNDEFINED || (value.kind > TN_VALUE_TEXT && value.kind <= TN_VALUE_MAP))
        return tn_integer_of(value.count);
    return tn_jinja_refuse_call(c);
}

// The variant says whether it is the last.
static tn_value pick_end(const tn_call *c) {
    if (c->builtin->variant && (c->in[0].kind == TN_VALUE_GENERATOR || c->in[0].safe)) return tn_jinja_refuse_call(c);
    const tn_value list = tn_jinja_items(c->job, c->in[0]);
    return list.count ? list.items[c->builtin->variant ? list.count - 1 : 0] : TN_UNDEFINED;
}

static tn_value or_default(const tn_call *c) {
    if (c->in[0].kind != TN_VALUE_UNDEFINED && (!tn_jinja_is_true(c->in[2]) || tn_jinja_is_true(c->in[0])))
        return c->in[0];
    return c->in[1].kind == TN_VALUE_ABSENT ? tn_word_of("") : c->in[1];
}

// The variant says whether it is the method, whose subject is the separator and whose items must be strings.
static tn_value join(const tn_call *c) {
    const bool method = c->builtin->variant;
    const tn_value list = tn_jinja_items(c->job, c->in[method]), between = c->in[!method];
    if (method && (!tn_is_text(between) || between.safe)) return tn_jinja_refuse_call(c);
    const tn_slice separator = between.kind == TN_VALUE_ABSENT ? tn_slice_of("") : tn_jinja_text(c->job, between);
    const int64_t start = c->job->output.count;
    for (int64_t i = 0; i < list.count && tn_jinja_spend(c->job, 4); i++) {
        if (method && !tn_is_text(list.items[i])) return tn_jinja_refuse_call(c);
        if (i) tn_jinja_write(c->job, separator);
        tn_jinja_print(c->job, method ? list.items[i] : follow(c->job, list.items[i], c->in[2], TN_NONE));
    }
    return tn_jinja_cut(c->job, start);
}

// Python's way of adding up floats depends on its version.
static tn_value sum(const tn_call *c) {
    const tn_value list = tn_jinja_items(c->job, c->in[0]);
    const tn_builtin *plus = tn_jinja_builtin("", tn_slice_of("+"));
    tn_value pair[] = {c->in[2].kind == TN_VALUE_ABSENT ? tn_integer_of(0) : c->in[2], TN_UNDEFINED};
    if (tn_is_text(pair[0])) return tn_jinja_refuse_call(c);
    for (int64_t i = 0; i < list.count && tn_jinja_spend(c->job, TN_STEP_COST); i++) {
        pair[1] = follow(c->job, list.items[i], c->in[1], TN_NONE);
        if ((pair[0] = tn_jinja_call(c->job, plus, pair, 2, TN_UNDEFINED)).kind == TN_VALUE_REAL)
            return tn_jinja_refuse_call(c);
    }
    return pair[0];
}

// ---- Selecting and mapping ----

static tn_value to_list(const tn_call *c) { return tn_jinja_items(c->job, c->in[0]); }

static tn_value reverse(const tn_call *c) {
    const tn_value arguments[] = {tn_is_text(c->in[0]) ? c->in[0] : to_list(c), TN_NONE, TN_NONE, tn_integer_of(-1)};
    const tn_value reversed =
        tn_jinja_call(c->job, tn_jinja_builtin("", tn_slice_of("[:]")), arguments, 4, TN_UNDEFINED);
    return tn_is_text(c->in[0]) || c->in[0].kind == TN_VALUE_GENERATOR ? reversed
                                                                       : tn_jinja_generator(c->job, reversed);
}

// A test or filter that an argument names, with those after it as its own.
typedef struct named_call {
    const tn_builtin *builtin;
    tn_value *in;
    int64_t count;
} named_call;

static named_call find_named(const tn_call *c, const char *sign, int64_t at) {
    const named_call named = {tn_jinja_builtin(sign, tn_as_slice(c->in[at])), room_for(c, c->count - at),
                              c->count - at};
    if (!named.builtin)
        tn_report(c->job->arena->error, TN_BAD_INPUT, "\"%.*s\" is not implemented", TN_QUOTED(tn_as_slice(c->in[at])));
    if (named.in) memcpy(named.in, c->in + at, (size_t)named.count * sizeof *named.in);
    return named;
}

static tn_value apply(const tn_call *c, named_call named, tn_value item) {
    if (!named.builtin || !named.in || !tn_jinja_descend(c->job)) return TN_UNDEFINED;
    named.in[0] = item;
    const tn_value result = tn_jinja_call(c->job, named.builtin, named.in, named.count, c->keywords);
    c->job->depth--;
    return result;
}

// These filters take anything false for an empty list.
static tn_value items_if_true(const tn_call *c) {
    return tn_jinja_items(c->job, tn_jinja_is_true(c->in[0]) ? c->in[0] : TN_UNDEFINED);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static tn_value select_items(const tn_call *c) {
    const int64_t test = c->builtin->required;
    const tn_value list = items_if_true(c), path = c->builtin->variant & BY_ATTRIBUTE ? c->in[1] : TN_NONE;
    const named_call named = test < c->count ? find_named(c, "?", test) : (named_call){0};
    tn_value *kept = room_for(c, list.count);
    int64_t count = 0;
    for (int64_t i = 0; kept && i < list.count; i++) {
        const tn_value subject = follow(c->job, list.items[i], path, TN_NONE);
        if (tn_jinja_is_true(test < c->count ? apply(c, named, subject) : subject) != (c->builtin->variant & REJECTS))
            kept[count++] = list.items[i];
    }
    return tn_jinja_generator(c->job, tn_sequence_of(TN_VALUE_LIST, kept, count));
}

static tn_value map_items(const tn_call *c) {
    const tn_value *path = tn_jinja_get(c->job, c->keywords, tn_word_of("attribute"));
    const tn_value *fallback = tn_jinja_get(c->job, c->keywords, tn_word_of("default"));
    if (c->count == 1 && (!path || c->keywords.count != 1 + (fallback != NULL))) return tn_jinja_refuse_call(c);
    const tn_value list = items_if_true(c);
    const named_call named = c->count > 1 ? find_named(c, "|", 1) : (named_call){0};
    tn_value *results = room_for(c, list.count);
    for (int64_t i = 0; results && i < list.count; i++)
        results[i] = c->count == 1 && path ? follow(c->job, list.items[i], *path, fallback ? *fallback : TN_NONE)
                                           : apply(c, named, list.items[i]);
    return tn_jinja_generator(c->job, tn_sequence_of(TN_VALUE_LIST, results, list.count));
}

// ---- Sorting ----

typedef struct keyed {
    tn_value key, item;
} keyed;

static keyed *with_keys(const tn_call *c, tn_value list, tn_value case_sensitive, tn_value path) {
    if (memchr(tn_as_slice(path).at, ',', (size_t)tn_as_slice(path).bytes)) tn_jinja_refuse_call(c);
    keyed *all = tn_jinja_allocate(c->job, list.count, sizeof *all);
    for (int64_t i = 0; all && i < list.count; i++) {
        const tn_value key = follow(c->job, list.items[i], path, TN_NONE);
        all[i] = (keyed){tn_is_text(key) && !tn_jinja_is_true(case_sensitive) ? tn_jinja_lower(c->job, tn_as_slice(key))
                                                                              : key,
                         list.items[i]};
    }
    return all;
}

// It is stable, as Python's sort is and qsort is not.
static void merge_sort(tn_rendering *job, keyed *all, keyed *spare, int64_t count, int direction) {
    if (count < 2 || !tn_jinja_spend(job, count * TN_STEP_COST)) return;
    const int64_t half = count / 2;
    merge_sort(job, all, spare, half, direction);
    merge_sort(job, all + half, spare, count - half, direction);
    memcpy(spare, all, (size_t)half * sizeof *all);
    for (int64_t left = 0, right = half, to = 0; left < half; to++)
        all[to] = right < count && direction * tn_jinja_order(job, all[right].key, spare[left].key) < 0 ? all[right++]
                                                                                                        : spare[left++];
}

static tn_value sorted(const tn_call *c, tn_value list, tn_value reversed, tn_value case_sensitive, tn_value path) {
    if (reversed.kind != TN_VALUE_ABSENT && !tn_is_whole(reversed)) return tn_jinja_refuse_call(c);
    keyed *all = with_keys(c, list, case_sensitive, path),
          *spare = tn_jinja_allocate(c->job, list.count / 2, sizeof *spare);
    tn_value *items = room_for(c, list.count);
    if (!all || !spare || !items) return TN_UNDEFINED;
    merge_sort(c->job, all, spare, list.count, reversed.number ? -1 : 1);
    for (int64_t i = 0; i < list.count; i++) items[i] = all[i].item;
    return tn_sequence_of(TN_VALUE_LIST, items, list.count);
}

static tn_value sort(const tn_call *c) { return sorted(c, to_list(c), c->in[1], c->in[2], c->in[3]); }

// The variant says whether it is the largest.
static tn_value extreme(const tn_call *c) {
    const tn_value list = sorted(c, to_list(c), tn_flag_of(c->builtin->variant), c->in[1], c->in[2]);
    return list.count ? list.items[0] : TN_UNDEFINED;
}

static tn_value unique(const tn_call *c) {
    const tn_value list = to_list(c);
    const keyed *all = with_keys(c, list, c->in[1], c->in[2]);
    tn_value seen = tn_jinja_map(c->job, list.count), *kept = room_for(c, list.count);
    for (int64_t i = 0; all && kept && i < list.count; i++) {
        kept[seen.count] = all[i].item;
        tn_jinja_put(c->job, &seen, all[i].key, TN_NONE);
    }
    return tn_jinja_generator(c->job, tn_sequence_of(TN_VALUE_LIST, kept, seen.count));
}

// ---- Mappings ----

enum { KEYS, VALUES, PAIRS };

static tn_value view(const tn_call *c) {
    const tn_value map = c->in[0];
    if (map.kind != TN_VALUE_MAP) return tn_jinja_refuse_call(c);
    const int part = c->builtin->variant;
    tn_value *items = room_for(c, map.count);
    for (int64_t i = 0; items && i < map.count; i++)
        items[i] = part == PAIRS ? tn_sequence_of(TN_VALUE_TUPLE, map.items + 2 * i, 2) : map.items[2 * i + part];
    return tn_sequence_of(TN_VALUE_VIEW, items, map.count);
}

static tn_value pairs(const tn_call *c) {
    return tn_jinja_generator(c->job, tn_jinja_items(c->job, c->in[0].kind == TN_VALUE_UNDEFINED ? c->in[0] : view(c)));
}

static tn_value sort_pairs(const tn_call *c) {
    const bool by_value = tn_spells(tn_as_slice(c->in[2]), "value");
    if (c->in[2].kind != TN_VALUE_ABSENT && !by_value && !tn_spells(tn_as_slice(c->in[2]), "key"))
        return tn_jinja_refuse_call(c);
    return sorted(c, view(c), c->in[3], c->in[1], tn_integer_of(by_value));
}

static tn_value get(const tn_call *c) {
    if (c->in[0].kind != TN_VALUE_MAP) return tn_jinja_refuse_call(c);
    const tn_value *value = tn_jinja_get(c->job, c->in[0], c->in[1]);
    return value ? *value : c->in[2].kind == TN_VALUE_ABSENT ? TN_NONE : c->in[2];
}

// From a mapping or pairs, and then keywords.
static tn_value make_map(const tn_call *c) {
    if (c->count > 1 || (c->count && c->in[0].kind == TN_VALUE_UNDEFINED)) return tn_jinja_refuse_call(c);
    const tn_value given = !c->count ? TN_UNDEFINED : c->in[0].kind == TN_VALUE_MAP ? view(c) : to_list(c);
    tn_value map = tn_jinja_map(c->job, given.count + c->keywords.count);
    for (int64_t i = 0; i < given.count; i++) {
        if (!tn_is_sequence(given.items[i]) || given.items[i].count != 2) return tn_jinja_refuse_call(c);
        tn_jinja_put(c->job, &map, given.items[i].items[0], given.items[i].items[1]);
    }
    for (int64_t i = 0; i < c->keywords.count; i++)
        tn_jinja_put(c->job, &map, c->keywords.items[2 * i], c->keywords.items[2 * i + 1]);
    return map;
}

static tn_value make_namespace(const tn_call *c) {
    const tn_value map = make_map(c);
    tn_scope *scope = tn_jinja_allocate(c->job, 1, sizeof *scope);
    if (!scope) return TN_UNDEFINED;
    for (int64_t i = 0; i < map.count; i++)
        if (tn_is_text(map.items[2 * i]))
            tn_jinja_bind(c->job, scope, tn_as_slice(map.items[2 * i]), map.items[2 * i + 1]);
    return (tn_value){TN_VALUE_NAMESPACE, .scope = scope};
}

static tn_value make_range(const tn_call *c) {
    int64_t numbers[] = {0, 0, 1};
    for (int i = 0; i < 3 && c->in[i].kind != TN_VALUE_ABSENT; i++) {
        if (!tn_is_whole(c->in[i]) || c->in[i].number > INT32_MAX || c->in[i].number < -INT32_MAX)
            return tn_jinja_refuse_call(c);
        numbers[c->in[1].kind == TN_VALUE_ABSENT ? 1 : i] = c->in[i].number;
    }
    const int64_t start = numbers[0], step = numbers[2];
    const int64_t count = step ? tn_max((numbers[1] - start + step - (step > 0 ? 1 : -1)) / step, 0) : 0;
    if (!step || count > LONGEST_RANGE) return tn_jinja_refuse_call(c);
    tn_value *items = room_for(c, count);
    for (int64_t i = 0; items && i < count; i++) items[i] = tn_integer_of(start + i * step);
    return tn_sequence_of(TN_VALUE_RANGE, items, count);
}

static tn_value cycle(const tn_call *c) {
    if (c->in[0].kind != TN_VALUE_LOOP || c->keywords.count) return tn_jinja_refuse_call(c);
    return c->in[1 + c->in[0].number % (c->count - 1)];
}

const tn_builtin tn_jinja_list_builtins[] = {
    {"|length", length, 0, 1, ""},
    {"|count", length, 0, 1, ""},
    {"|first", pick_end, false, 1, ""},
    {"|last", pick_end, true, 1, ""},
    {"|default", or_default, 0, 1, "default_value boolean "},
    {"|d", or_default, 0, 1, "default_value boolean "},
    {"|join", join, false, 1, "d attribute "},
    {".join", join, true, 2, ""},
    {"|sum", sum, 0, 1, "attribute start "},
    {"|list", to_list, 0, 1, ""},
    {"|reverse", reverse, 0, 1, ""},
    {"|select", select_items, 0, 1, "*"},
    {"|reject", select_items, REJECTS, 1, "*"},
    {"|selectattr", select_items, BY_ATTRIBUTE, 2, "*"},
    {"|rejectattr", select_items, REJECTS | BY_ATTRIBUTE, 2, "*"},
    {"|map", map_items, 0, 1, "*"},
    {"|sort", sort, 0, 1, "reverse case_sensitive attribute "},
    {"|min", extreme, false, 1, "case_sensitive attribute "},
    {"|max", extreme, true, 1, "case_sensitive attribute "},
    {"|unique", unique, 0, 1, "case_sensitive attribute "},
    {".keys", view, KEYS, 1, ""},
    {".values", view, VALUES, 1, ""},
    {".items", view, PAIRS, 1, ""},
    {"|items", pairs, PAIRS, 1, ""},
    {"|dictsort", sort_pairs, PAIRS, 1, "case_sensitive by reverse "},
    {".get", get, 0, 2, "- "},
    {"dict", make_map, PAIRS, 0, "*"},
    {"namespace", make_namespace, PAIRS, 0, "*"},
    {"range", make_range, 0, 1, "- - "},
    {".cycle", cycle, 0, 2, "*"},
    {0},
};
