#include "host/chat/jinja_calls.h"

#include "host/base/scalar.h"

typedef struct call {
    tn_rendering *job;
    tn_slice name;
    const tn_value *in;
    int count;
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

static bool equal(tn_rendering *job, tn_value a, tn_value b);

// Such as two messages. Members that are mappings themselves are not looked into.
static bool has_members_of(tn_rendering *job, tn_value whole, tn_value part) {
    for (const tn_binding *own = part.members->next; own; own = own->next) {
        const tn_value other = tn_jinja_look_up(job, whole.members->next, own->name);
        if (other.members ? other.members != own->value.members : !equal(job, other, own->value)) return false;
    }
    return true;
}

// A list with items is equal only to itself.
static bool equal(tn_rendering *job, tn_value a, tn_value b) {
    if (a.members && b.members) return has_members_of(job, a, b) && has_members_of(job, b, a);
    if (a.kind == TN_VALUE_TEXT && b.kind == TN_VALUE_TEXT)
        return tn_jinja_spend(job, 1 + tn_min(a.text.bytes, b.text.bytes)) && tn_same(a.text, b.text);
    return (a.kind == b.kind || (is_number(a) && is_number(b))) && a.number == b.number && a.members == b.members &&
           (a.items == b.items || !a.number);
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
    if (is(c, "+") && both(c, TN_VALUE_LIST)) {
        tn_value *items = tn_jinja_allocate(c->job, a.number + b.number, sizeof *items);
        for (int64_t i = 0; items && i < a.number + b.number; i++)
            items[i] = i < a.number ? a.items[i] : b.items[i - a.number];
        return tn_list_of(items, a.number + b.number);
    }
    const bool small = tn_max(a.number, b.number) <= INT32_MAX && tn_min(a.number, b.number) >= INT32_MIN;
    if (!is_number(a) || !is_number(b) || !small || (is(c, "%") && b.number <= 0)) return refuse(c);
    if (is(c, "%")) return tn_integer_of((a.number % b.number + b.number) % b.number);
    return tn_integer_of(is(c, "+") ? a.number + b.number : is(c, "-") ? a.number - b.number : a.number * b.number);
}

static tn_value member(tn_rendering *job, tn_value map, tn_value key) {
    return map.members && key.kind == TN_VALUE_TEXT ? tn_jinja_look_up(job, map.members->next, key.text) : TN_UNDEFINED;
}

static tn_value contains(const call *c) {
    const tn_value part = c->in[0], whole = c->in[1];
    bool found = member(c->job, whole, part).kind != TN_VALUE_UNDEFINED;
    for (int64_t i = 0; whole.items && i < whole.number && tn_jinja_spend(c->job, 1); i++)
        found |= equal(c->job, part, whole.items[i]);
    if (both(c, TN_VALUE_TEXT) && tn_jinja_spend(c->job, whole.text.bytes * (1 + part.text.bytes / 64)))
        found = tn_find(whole.text, 0, part.text) >= 0;
    return tn_flag_of(found == is(c, "in"));
}

static tn_value item(const call *c) {
    const tn_value whole = c->in[0];
    const bool end = *c->name.at == '|';
    if (whole.kind == TN_VALUE_UNDEFINED || (whole.kind == TN_VALUE_TEXT && (end || is_number(c->in[1]))))
        return refuse(c);
    if (whole.kind == TN_VALUE_LIST && (end || is_number(c->in[1]))) {
        const int64_t index = end ? -is(c, "|last") : c->in[1].number, at = index < 0 ? index + whole.number : index;
        return at >= 0 && at < whole.number ? whole.items[at] : TN_UNDEFINED;
    }
    const tn_value found = member(c->job, whole, c->in[1]);
    if (found.kind != TN_VALUE_UNDEFINED || !is(c, ".get")) return found;
    return c->count == 3 ? c->in[2] : (tn_value){.kind = TN_VALUE_NONE};
}

static int64_t bound(tn_value given, int64_t fallback, int64_t count) {
    if (!is_number(given)) return fallback;
    return given.number < 0 ? tn_max(given.number + count, 0) : tn_min(given.number, count);
}

// [a:b], or [::-1].
static tn_value slice(const call *c) {
    const tn_value list = c->in[0];
    const bool reversed = c->in[3].number == -1 && both(&(call){.in = c->in + 1}, TN_VALUE_UNDEFINED);
    if (list.kind != TN_VALUE_LIST || (is_number(c->in[3]) && !reversed)) return refuse(c);
    const int64_t start = bound(c->in[1], 0, list.number), end = bound(c->in[2], list.number, list.number);
    if (!reversed) return tn_list_of(list.items + start, tn_max(end - start, 0));
    tn_value *items = tn_jinja_allocate(c->job, list.number, sizeof *items);
    for (int64_t i = 0; items && i < list.number; i++) items[i] = list.items[list.number - 1 - i];
    return tn_list_of(items, list.number);
}

static tn_value length(const call *c) {
    const tn_value of = c->in[0];
    if (of.kind == TN_VALUE_LIST || of.kind == TN_VALUE_UNDEFINED) return tn_integer_of(of.number);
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
    return c->count == 1 && (tn_is_space(character) || (character >= 0x1c && character <= 0x1f));
}

static tn_value strip(const call *c) {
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

static tn_value select_by_member(const call *c) {
    const tn_value list = c->in[0];
    if (list.kind != TN_VALUE_LIST || c->in[2].kind != TN_VALUE_TEXT ||
        !(tn_spells(c->in[2].text, "equalto") || tn_spells(c->in[2].text, "eq") || tn_spells(c->in[2].text, "==")))
        return refuse(c);
    tn_value *items = tn_jinja_allocate(c->job, list.number, sizeof *items);
    int64_t count = 0;
    for (int64_t i = 0; items && i < list.number; i++)
        if (equal(c->job, member(c->job, list.items[i], c->in[1]), c->in[3]) == is(c, "|selectattr"))
            items[count++] = list.items[i];
    return tn_list_of(items, count);
}

static tn_value join_items(const call *c) {
    const tn_value list = c->in[0];
    if (list.kind != TN_VALUE_LIST) return refuse(c);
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
    if (tn_max(start, end) > INT32_MAX || tn_min(start, end) < INT32_MIN) return refuse(c);
    tn_value *items = tn_jinja_allocate(c->job, tn_max(end - start, 0), sizeof *items);
    for (int64_t i = start; items && i < end; i++) items[i - start] = tn_integer_of(i);
    return tn_list_of(items, tn_max(end - start, 0));
}

static tn_value raise_exception(const call *c) {
    tn_report(c->job->arena->error, TN_BAD_INPUT, "it says: %.*s", TN_QUOTED(tn_jinja_text(c->job, c->in[0])));
    return TN_UNDEFINED;
}

static tn_value negate(const call *c) { return tn_flag_of(!tn_jinja_is_true(c->in[0])); }
static tn_value as_text(const call *c) { return tn_text_of(tn_jinja_text(c->job, c->in[0])); }
static tn_value as_list(const call *c) { return c->in[0].kind == TN_VALUE_LIST ? c->in[0] : refuse(c); }
static tn_value new_namespace(const call *c) { return c->count ? c->in[0] : tn_jinja_map(c->job); }

static tn_value or_default(const call *c) {
    return c->in[tn_jinja_is_true(c->in[2]) ? !tn_jinja_is_true(c->in[0]) : c->in[0].kind == TN_VALUE_UNDEFINED];
}

static tn_value test(const call *c) {
    enum { SEQUENCES = 1 << TN_VALUE_UNDEFINED | 1 << TN_VALUE_TEXT | 1 << TN_VALUE_LIST | 1 << TN_VALUE_MAP };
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
                 {"?iterable", SEQUENCES},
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
} functions[] = {
    {"[]", 2, 2, item},
    {"+", 2, 2, calculate},
    {"==", 2, 2, compare},
    {"!=", 2, 2, compare},
    {"not", 1, 1, negate},
    {"<", 2, 2, compare},
    {"<=", 2, 2, compare},
    {">", 2, 2, compare},
    {">=", 2, 2, compare},
    {"-", 2, 2, calculate},
    {"*", 2, 2, calculate},
    {"%", 2, 2, calculate},
    {"~", 2, 2, calculate},
    {"in", 2, 2, contains},
    {"not in", 2, 2, contains},
    {"[:]", 3, 4, slice},
    {"|default", 2, 3, or_default},
    {"|first", 1, 1, item},
    {"|join", 1, 2, join_items},
    {"|last", 1, 1, item},
    {"|length", 1, 1, length},
    {"|list", 1, 1, as_list},
    {"|rejectattr", 4, 4, select_by_member},
    {"|selectattr", 4, 4, select_by_member},
    {"|string", 1, 1, as_text},
    {"|trim", 1, 2, strip},
    {".endswith", 2, 2, has_affix},
    {".startswith", 2, 2, has_affix},
    {".get", 2, 3, item},
    {".strip", 1, 2, strip},
    {".lstrip", 1, 2, strip},
    {".rstrip", 1, 2, strip},
    {"namespace", 0, 1, new_namespace},
    {"raise_exception", 1, 1, raise_exception},
    {"range", 1, 2, range},
};

tn_value tn_jinja_call(tn_rendering *job, tn_slice name, const tn_value operands[TN_JINJA_OPERANDS], int count) {
    const call c = {job, name, operands, count};
    if (!tn_jinja_spend(job, 0)) return TN_UNDEFINED;
    if (*name.at == '?' && count == 1) return test(&c);
    for (const struct function *function = functions; function < functions + TN_COUNT(functions); function++)
        if (is(&c, function->name) && count >= function->fewest && count <= function->most) return function->run(&c);
    return refuse(&c);
}
