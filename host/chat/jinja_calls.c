#include "host/chat/jinja_calls.h"

#include <ctype.h>

#include "host/base/scalar.h"

typedef struct call {
    tn_rendering *job;
    tn_slice name;
    const tn_value *in;
    int count;
    tn_value keywords;
} call;

static tn_value refuse(const call *c) {
    const bool signed_word = c->name.bytes > 1 && strchr(".|?", *c->name.at);
    tn_report(c->job->arena->error, TN_BAD_INPUT, "this use of \"%.*s\" is not implemented",
              TN_QUOTED(tn_between(c->name, signed_word, c->name.bytes)));
    return TN_UNDEFINED;
}

static bool is(const call *c, const char *name) { return tn_spells(c->name, name); }
static bool is_number(tn_value value) { return value.kind == TN_VALUE_FLAG || value.kind == TN_VALUE_INTEGER; }
static bool both(const call *c, tn_value_kind kind) { return c->in[0].kind == kind && c->in[1].kind == kind; }

static bool is_sequence(tn_value value) { return value.items && !value.used; }
static bool is_none(tn_value value) { return value.kind == TN_VALUE_NONE; }

static bool equal(tn_rendering *job, tn_value a, tn_value b);

static bool has_members_of(tn_rendering *job, tn_value whole, tn_value part, bool with_values) {
    for (const tn_binding *own = part.members->next; own; own = own->next) {
        const tn_value *other = tn_jinja_look_up(job, whole.members->next, own->name);
        if (!other || (with_values && !equal(job, *other, own->value))) return false;
    }
    return true;
}

static bool have_equal_contents(tn_rendering *job, tn_value a, tn_value b) {
    if (a.kind == TN_VALUE_TEXT) return tn_same(a.text, b.text);
    if (a.kind == TN_VALUE_MAP && a.members && b.members)
        return has_members_of(job, a, b, true) && has_members_of(job, b, a, false);
    for (int64_t i = 0; is_sequence(a) && i < a.number; i++)
        if (!equal(job, a.items[i], b.items[i])) return false;
    return a.members == b.members && a.used == b.used;
}

static bool equal(tn_rendering *job, tn_value a, tn_value b) {
    if (a.number != b.number || (a.kind != b.kind && !(is_number(a) && is_number(b)))) return false;
    if (job->depth == TN_JINJA_DEPTH) tn_report(job->arena->error, TN_BAD_INPUT, "it is nested too deeply");
    job->depth++;
    const bool same = tn_jinja_spend(job, 1 + tn_min(a.text.bytes, b.text.bytes)) && have_equal_contents(job, a, b);
    job->depth--;
    return same;
}

static tn_value compare(const call *c) {
    if (is(c, "==") || is(c, "!=")) return tn_flag_of(equal(c->job, c->in[0], c->in[1]) == is(c, "=="));
    if (!is_number(c->in[0]) || !is_number(c->in[1])) return refuse(c);
    const int64_t a = c->in[0].number, b = c->in[1].number;
    return tn_flag_of(a == b ? c->name.bytes == 2 : (a < b) == (*c->name.at == '<'));
}

static tn_value join(tn_rendering *job, tn_slice a, tn_slice b) {
    char *text = tn_jinja_allocate(job, a.bytes + b.bytes, 1);
    if (!text) return TN_UNDEFINED;
    memcpy(text, a.at, (size_t)a.bytes);
    memcpy(text + a.bytes, b.at, (size_t)b.bytes);
    return tn_text_of((tn_slice){text, a.bytes + b.bytes});
}

static tn_value calculate(const call *c) {
    const tn_value a = c->in[0], b = c->in[1];
    if (is(c, "~") || (is(c, "+") && both(c, TN_VALUE_TEXT)))
        return join(c->job, tn_jinja_text(c->job, a), tn_jinja_text(c->job, b));
    if (is(c, "+") && (both(c, TN_VALUE_LIST) || both(c, TN_VALUE_TUPLE))) {
        tn_value *items = tn_jinja_allocate(c->job, a.number + b.number, sizeof *items);
        for (int64_t i = 0; items && i < a.number + b.number; i++)
            items[i] = i < a.number ? a.items[i] : b.items[i - a.number];
        return tn_sequence_of(a.kind, items, a.number + b.number);
    }
    const bool small = tn_max(a.number, b.number) <= INT32_MAX && tn_min(a.number, b.number) >= INT32_MIN;
    if (!is_number(a) || !is_number(b) || !small || (is(c, "%") && b.number <= 0)) return refuse(c);
    if (is(c, "%")) return tn_integer_of((a.number % b.number + b.number) % b.number);
    return tn_integer_of(is(c, "+") ? a.number + b.number : is(c, "-") ? a.number - b.number : a.number * b.number);
}

static const tn_value *member(tn_rendering *job, tn_value map, tn_value key) {
    return map.members && key.kind == TN_VALUE_TEXT ? tn_jinja_look_up(job, map.members->next, key.text) : NULL;
}

static tn_value contains(const call *c) {
    const tn_value part = c->in[0], whole = c->in[1];
    bool found = false;
    if (both(c, TN_VALUE_TEXT))
        found = tn_jinja_spend(c->job, whole.text.bytes * (1 + part.text.bytes / 64)) &&
                tn_find(whole.text, 0, part.text) >= 0;
    else if (whole.kind == TN_VALUE_MAP && !part.items && !part.members)
        found = member(c->job, whole, part);
    else if (!is_sequence(whole) && whole.kind != TN_VALUE_UNDEFINED)
        return refuse(c);
    for (int64_t i = 0; i < whole.number && tn_jinja_spend(c->job, 1); i++)
        found |= equal(c->job, part, whole.items[i]);
    return tn_flag_of(found == is(c, "in"));
}

// Python's, which `x.name` finds before a member, and `x['name']` after one.
static bool is_attribute(tn_value of, tn_value name) {
    static const char numbers[] = " as_integer_ratio bit_count bit_length conjugate denominator from_bytes imag "
                                  "is_integer numerator real to_bytes ";
    static const char *const names[TN_VALUE_LOOP + 1] = {
        [TN_VALUE_FLAG] = numbers,
        [TN_VALUE_INTEGER] = numbers,
        [TN_VALUE_TEXT] = " capitalize casefold center count encode endswith expandtabs find format format_map index "
                          "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable "
                          "isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix "
                          "removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines "
                          "startswith strip swapcase title translate upper zfill ",
        [TN_VALUE_LIST] = " copy count index ",
        [TN_VALUE_TUPLE] = " count index ",
        [TN_VALUE_RANGE] = " count index start step stop ",
        [TN_VALUE_GENERATOR] = " close send throw ",
        [TN_VALUE_MAP] = " clear copy fromkeys get items keys pop popitem setdefault update values ",
        [TN_VALUE_LOOP] = " changed cycle "};
    for (const char *at = names[of.kind]; at && at[1] && name.text.bytes; at = strchr(at + 1, ' '))
        if (tn_same(name.text, (tn_slice){at + 1, (int64_t)strcspn(at + 1, " ")})) return true;
    return false;
}

static tn_value item(const call *c) {
    const tn_value whole = c->in[0], key = c->in[1];
    if (whole.kind == TN_VALUE_UNDEFINED || (whole.kind == TN_VALUE_TEXT && is_number(key))) return refuse(c);
    if (is_sequence(whole) && is_number(key)) {
        const int64_t at = key.number < 0 ? key.number + whole.number : key.number;
        return at >= 0 && at < whole.number ? whole.items[at] : TN_UNDEFINED;
    }
    const tn_value *found = member(c->job, whole, key);
    const bool hidden =
        whole.kind == TN_VALUE_NAMESPACE && tn_starts_with(key.text, tn_slice_of("_")); // by the sandbox
    if (hidden || ((!found || is(c, ".")) && is_attribute(whole, key)))
        return refuse(&(call){c->job, .name = key.text});
    return found ? *found : TN_UNDEFINED;
}

static tn_value get(const call *c) {
    if (c->in[0].kind != TN_VALUE_MAP || c->in[1].items || c->in[1].members) return refuse(c);
    const tn_value *found = member(c->job, c->in[0], c->in[1]);
    return found ? *found : c->count == 3 ? c->in[2] : (tn_value){.kind = TN_VALUE_NONE};
}

static tn_value first_or_last(const call *c) {
    if (c->in[0].used && is(c, "|last")) return refuse(c);
    const tn_value list = tn_jinja_items(c->job, c->in[0]);
    return list.number ? list.items[is(c, "|last") ? list.number - 1 : 0] : TN_UNDEFINED;
}

static int64_t bound(tn_value given, int64_t fallback, int64_t count) {
    if (!is_number(given)) return fallback;
    return given.number < 0 ? tn_max(given.number + count, 0) : tn_min(given.number, count);
}

// [a:b], or [::-1].
static tn_value slice(const call *c) {
    const tn_value list = c->in[0];
    const bool reversed = c->in[3].number == -1 && is_none(c->in[1]) && is_none(c->in[2]);
    for (int i = 1; i < c->count; i++)
        if (!is_number(c->in[i]) && !is_none(c->in[i])) return refuse(c);
    if (!is_sequence(list) || (is_number(c->in[3]) && !reversed)) return refuse(c);
    const int64_t start = bound(c->in[1], 0, list.number), end = bound(c->in[2], list.number, list.number);
    if (!reversed) return tn_sequence_of(list.kind, list.items + start, tn_max(end - start, 0));
    tn_value *items = tn_jinja_allocate(c->job, list.number, sizeof *items);
    for (int64_t i = 0; items && i < list.number; i++) items[i] = list.items[list.number - 1 - i];
    return tn_sequence_of(list.kind, items, list.number);
}

static tn_value length(const call *c) {
    const tn_value of = c->in[0];
    if (is_sequence(of) || of.kind == TN_VALUE_UNDEFINED) return tn_integer_of(of.number);
    if (of.kind != TN_VALUE_TEXT || !tn_jinja_spend(c->job, of.text.bytes)) return refuse(c);
    int64_t count = 0;
    for (int64_t at = 0; at < of.text.bytes; at += tn_character_bytes(of.text.at[at])) count++;
    return tn_integer_of(count);
}

// Without a set of characters, it is Python's white space.
static bool is_stripped(const call *c, int32_t character) {
    const tn_slice set = c->in[1].text;
    if (!tn_jinja_spend(c->job, 1 + set.bytes)) return false;
    for (int64_t at = 0; at < set.bytes;)
        if (tn_next_character(set, &at) == character) return true;
    return c->in[1].kind != TN_VALUE_TEXT && tn_is_python_space(character);
}

static tn_value strip(const call *c) {
    if (!is(c, "|trim") && c->in[0].kind != TN_VALUE_TEXT) return refuse(c);
    if (c->count == 2 && c->in[1].kind != TN_VALUE_TEXT && !is_none(c->in[1])) return refuse(c);
    const tn_slice text = tn_jinja_text(c->job, c->in[0]);
    int64_t start = 0, end = text.bytes;
    for (int64_t at = start; !is(c, ".rstrip") && at < end && is_stripped(c, tn_next_character(text, &at));) start = at;
    for (int64_t at = end; !is(c, ".lstrip") && at > start && is_stripped(c, tn_previous_character(text, &at));)
        end = at;
    return tn_text_of(tn_between(text, start, end));
}

static tn_value has_affix(const call *c) {
    if (!both(c, TN_VALUE_TEXT) || !tn_jinja_spend(c->job, c->in[1].text.bytes)) return refuse(c);
    return tn_flag_of((is(c, ".startswith") ? tn_starts_with : tn_ends_with)(c->in[0].text, c->in[1].text));
}

// Jinja would test each item only when it is taken, so namespaces, which may have changed by then, are refused.
static tn_value select_by_member(const call *c) {
    const tn_value list = tn_jinja_items(c->job, c->in[0]);
    const tn_slice name = tn_jinja_text(c->job, c->in[1]), test = tn_jinja_text(c->job, c->in[2]);
    if (!(tn_spells(test, "equalto") || tn_spells(test, "eq") || tn_spells(test, "==")) || !name.bytes ||
        isdigit((uint8_t)*name.at) || !tn_jinja_spend(c->job, name.bytes) || memchr(name.at, '.', (size_t)name.bytes))
        return refuse(c);
    tn_value *items = tn_jinja_allocate(c->job, list.number, sizeof *items);
    bool *used = tn_jinja_allocate(c->job, 1, sizeof *used);
    int64_t count = 0;
    for (int64_t i = 0; used && i < list.number && tn_jinja_spend(c->job, TN_STEP_COST); i++) {
        if (list.items[i].kind == TN_VALUE_NAMESPACE) return refuse(c);
        const tn_value found = item(&(call){c->job, c->name, .in = (tn_value[]){list.items[i], c->in[1]}});
        if (equal(c->job, found, c->in[3]) == is(c, "|selectattr")) items[count++] = list.items[i];
    }
    return used ? (tn_value){TN_VALUE_GENERATOR, count, .items = items, .used = used} : TN_UNDEFINED;
}

static tn_value join_items(const call *c) {
    const tn_value list = tn_jinja_items(c->job, c->in[0]);
    const tn_slice between = tn_jinja_text(c->job, c->in[1]);
    tn_slice whole = tn_slice_of("");
    for (int64_t i = 0; i < list.number && tn_jinja_spend(c->job, 1); i++) {
        if (i) whole = tn_jinja_text(c->job, join(c->job, whole, between));
        whole = tn_jinja_text(c->job, join(c->job, whole, tn_jinja_text(c->job, list.items[i])));
    }
    return tn_text_of(whole);
}

static tn_value range(const call *c) {
    const int64_t start = c->count == 2 ? c->in[0].number : 0, end = c->in[c->count - 1].number;
    if (!is_number(c->in[0]) || !is_number(c->in[c->count - 1]) || tn_max(start, end) > INT32_MAX ||
        tn_min(start, end) < INT32_MIN)
        return refuse(c);
    tn_value *items = tn_jinja_allocate(c->job, tn_max(end - start, 0), sizeof *items);
    for (int64_t i = start; items && i < end; i++) items[i - start] = tn_integer_of(i);
    return tn_sequence_of(TN_VALUE_RANGE, items, tn_max(end - start, 0));
}

static tn_value raise_exception(const call *c) {
    tn_report(c->job->arena->error, TN_BAD_INPUT, "it says: %.*s", TN_QUOTED(tn_jinja_text(c->job, c->in[0])));
    return TN_UNDEFINED;
}

static tn_value negate(const call *c) { return tn_flag_of(!tn_jinja_is_true(c->in[0])); }
static tn_value as_text(const call *c) { return tn_text_of(tn_jinja_text(c->job, c->in[0])); }
static tn_value as_list(const call *c) { return tn_jinja_items(c->job, c->in[0]); }

static tn_value new_namespace(const call *c) {
    if (c->count && c->in[0].kind != TN_VALUE_MAP) return refuse(c);
    const tn_value made = tn_jinja_object(c->job, TN_VALUE_NAMESPACE), sources[] = {c->in[0], c->keywords};
    for (int64_t i = 0; i < TN_COUNT(sources); i++)
        for (const tn_binding *given = sources[i].members; given && (given = given->next);)
            tn_jinja_put(c->job, made, given->name, given->value);
    return made;
}

static tn_value or_default(const call *c) {
    return c->in[tn_jinja_is_true(c->in[2]) ? !tn_jinja_is_true(c->in[0]) : c->in[0].kind == TN_VALUE_UNDEFINED];
}

static tn_value test(const call *c) {
    enum {
        SEQUENCES = 1 << TN_VALUE_UNDEFINED | 1 << TN_VALUE_TEXT | 1 << TN_VALUE_LIST | 1 << TN_VALUE_TUPLE |
                    1 << TN_VALUE_RANGE | 1 << TN_VALUE_MAP
    };
    static const struct {
        const char *name;
        unsigned kinds;
    } tests[] = {{"?defined", ~(1U << TN_VALUE_UNDEFINED)},
                 {"?undefined", 1 << TN_VALUE_UNDEFINED},
                 {"?none", 1 << TN_VALUE_NONE},
                 {"?boolean", 1 << TN_VALUE_FLAG},
                 {"?number", 1 << TN_VALUE_FLAG | 1 << TN_VALUE_INTEGER},
                 {"?string", 1 << TN_VALUE_TEXT},
                 {"?mapping", 1 << TN_VALUE_MAP},
                 {"?iterable", SEQUENCES | 1 << TN_VALUE_GENERATOR | 1 << TN_VALUE_LOOP},
                 {"?sequence", SEQUENCES}};
    if (is(c, "?true") || is(c, "?false"))
        return tn_flag_of(c->in[0].kind == TN_VALUE_FLAG && c->in[0].number == is(c, "?true"));
    for (int64_t i = 0; i < TN_COUNT(tests); i++)
        if (is(c, tests[i].name)) return tn_flag_of(tests[i].kinds >> c->in[0].kind & 1);
    return refuse(c);
}

static const struct function {
    const char *name;
    int fewest, most; // operands
    tn_value (*run)(const call *c);
    const char *keywords[TN_JINJA_OPERANDS]; // the names by which operands may be given
} functions[] = {
    {".", 2, 2, .run = item},
    {"[]", 2, 2, .run = item},
    {"+", 2, 2, .run = calculate},
    {"==", 2, 2, .run = compare},
    {"!=", 2, 2, .run = compare},
    {"not", 1, 1, .run = negate},
    {"<", 2, 2, .run = compare},
    {"<=", 2, 2, .run = compare},
    {">", 2, 2, .run = compare},
    {">=", 2, 2, .run = compare},
    {"-", 2, 2, .run = calculate},
    {"*", 2, 2, .run = calculate},
    {"%", 2, 2, .run = calculate},
    {"~", 2, 2, .run = calculate},
    {"in", 2, 2, .run = contains},
    {"not in", 2, 2, .run = contains},
    {"[:]", 3, 4, .run = slice},
    {"|default", 2, 3, .run = or_default, {NULL, "default_value", "boolean"}},
    {"|first", 1, 1, .run = first_or_last},
    {"|join", 1, 2, .run = join_items, {NULL, "d"}},
    {"|last", 1, 1, .run = first_or_last},
    {"|length", 1, 1, .run = length},
    {"|list", 1, 1, .run = as_list},
    {"|rejectattr", 4, 4, .run = select_by_member},
    {"|selectattr", 4, 4, .run = select_by_member},
    {"|string", 1, 1, .run = as_text},
    {"|trim", 1, 2, .run = strip, {NULL, "chars"}},
    {".endswith", 2, 2, .run = has_affix},
    {".startswith", 2, 2, .run = has_affix},
    {".get", 2, 3, .run = get},
    {".strip", 1, 2, .run = strip},
    {".lstrip", 1, 2, .run = strip},
    {".rstrip", 1, 2, .run = strip},
    {"namespace", 0, 1, .run = new_namespace},
    {"raise_exception", 1, 1, .run = raise_exception},
    {"range", 1, 2, .run = range},
};

// Moves keyword arguments to their places after the other operands. False if one has no place there.
static bool place_keywords(call *c, const struct function *function, tn_value *operands) {
    for (const tn_binding *left = c->keywords.members; left && (left = left->next);) {
        const char *name = c->count < function->most ? function->keywords[c->count] : NULL;
        const tn_value *value = name ? member(c->job, c->keywords, tn_text_of(tn_slice_of(name))) : NULL;
        if (!value) return false;
        operands[c->count++] = *value;
    }
    return true;
}

tn_value tn_jinja_call(tn_rendering *job, tn_slice name, tn_value operands[TN_JINJA_OPERANDS], int count,
                       tn_value keywords) {
    call c = {job, name, operands, count, keywords};
    if (!tn_jinja_spend(job, 0)) return TN_UNDEFINED;
    if (*name.at == '?' && count == 1 && !keywords.members) return test(&c);
    for (const struct function *function = functions; function < functions + TN_COUNT(functions); function++)
        if (is(&c, function->name) && (function->run == new_namespace || place_keywords(&c, function, operands)) &&
            c.count >= function->fewest && c.count <= function->most)
            return function->run(&c);
    return refuse(&c);
}
