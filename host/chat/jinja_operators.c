// Operators, subscripts and tests.
#include <math.h>

#include "host/base/scalar.h"
#include "host/chat/jinja_calls.h"
#include "host/chat/jinja_print.h"

// ---- Arithmetic ----

static tn_value calculate_whole(const tn_call *c, int64_t a, int64_t b) {
    int64_t result = 1;
    bool fails = false;
    switch (c->builtin->variant) {
    case '+': fails = __builtin_add_overflow(a, b, &result); break;
    case '-': fails = __builtin_sub_overflow(a, b, &result); break;
    case '*': fails = __builtin_mul_overflow(a, b, &result); break;
    case '^':
        fails = a < 0 || b < 0 || b > 64; // with a negative base, Jinja2 gives constants another sign than variables
        for (int64_t i = 0; i < b && !fails; i++) fails = __builtin_mul_overflow(result, a, &result);
        break;
    default:
        if ((fails = !b || a == INT64_MIN)) break;
        const bool lower = a % b && (a < 0) != (b < 0); // Python rounds down
        result = c->builtin->variant == '%' ? a % b + lower * b : a / b - lower;
    }
    return fails ? tn_jinja_refuse_call(c) : tn_integer_of(result);
}

static tn_value calculate_real(const tn_call *c, double a, double b) {
    const int sign = c->builtin->variant;
    const double result = sign == '+'             ? a + b
                          : sign == '-'           ? a - b
                          : sign == '*'           ? a * b
                          : sign == '/' && b != 0 ? a / b
                                                  : NAN;
    return isfinite(result) ? tn_real_of(result) : tn_jinja_refuse_call(c);
}

static tn_value repeat(const tn_call *c, tn_value what, int64_t times) {
    times = what.count ? tn_max(times, 0) : 0;
    if (!tn_jinja_spend(c->job, times)) return TN_UNDEFINED;
    if (tn_is_text(what)) {
        const int64_t start = c->job->output.count;
        for (int64_t i = 0; i < times; i++) tn_jinja_write(c->job, tn_as_slice(what));
        return tn_jinja_cut(c->job, start);
    }
    tn_value *items = tn_jinja_allocate(c->job, times, what.count * (int64_t)sizeof *items);
    for (int64_t i = 0; items && i < times * what.count; i++) items[i] = what.items[i % what.count];
    return tn_sequence_of(what.kind, items, items ? times * what.count : 0);
}

static tn_value add_sequences(tn_rendering *job, tn_value a, tn_value b) {
    if (tn_is_text(a) && !a.safe && !b.safe) return tn_jinja_concatenate(job, tn_as_slice(a), tn_as_slice(b));
    if (tn_is_text(a)) {
        const int64_t start = job->output.count;
        tn_jinja_print_html(job, a);
        tn_jinja_print_html(job, b);
        tn_value sum = tn_jinja_cut(job, start);
        sum.safe = tn_is_text(sum);
        return sum;
    }
    tn_value *items = tn_jinja_allocate(job, a.count + b.count, sizeof *items);
    for (int64_t i = 0; items && i < a.count + b.count; i++) items[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    return tn_sequence_of(a.kind, items, a.count + b.count);
}

static bool joins(tn_value value) { return value.kind >= TN_VALUE_TEXT && value.kind <= TN_VALUE_TUPLE; }

static tn_value calculate(const tn_call *c) {
    const tn_value a = c->in[0], b = c->in[1];
    const int sign = c->builtin->variant;
    if (sign == '+' && a.kind == b.kind && joins(a)) return add_sequences(c->job, a, b);
    if (tn_is_whole(a) && tn_is_whole(b) && sign != '/') return calculate_whole(c, a.number, b.number);
    if (tn_is_number(a) && tn_is_number(b)) return calculate_real(c, tn_as_real(a), tn_as_real(b));
    if (sign == '*' && joins(a) && !a.safe && tn_is_whole(b)) return repeat(c, a, b.number);
    if (sign == '*' && joins(b) && !b.safe && tn_is_whole(a)) return repeat(c, b, a.number);
    return tn_jinja_refuse_call(c);
}

// The variant is the factor, or 0 for abs.
static tn_value set_sign(const tn_call *c) {
    const tn_value a = c->in[0];
    if (!tn_is_number(a) || (tn_is_whole(a) && a.number == INT64_MIN)) return tn_jinja_refuse_call(c);
    const int factor = c->builtin->variant ? c->builtin->variant : signbit(tn_as_real(a)) ? -1 : 1;
    return tn_is_whole(a) ? tn_integer_of(factor * a.number) : tn_real_of(factor * a.real);
}

static tn_value concatenate(const tn_call *c) {
    const tn_slice left = tn_jinja_text(c->job, c->in[0]);
    return tn_jinja_concatenate(c->job, left, tn_jinja_text(c->job, c->in[1]));
}

// ---- Comparisons and tests ----

enum { LESS = 1, EQUAL = 2, GREATER = 4 };

static tn_value equal(const tn_call *c) {
    return tn_flag_of(tn_jinja_equal(c->job, c->in[0], c->in[1]) == c->builtin->variant);
}

static tn_value compare(const tn_call *c) {
    const int order = tn_jinja_order(c->job, c->in[0], c->in[1]);
    return tn_flag_of(c->builtin->variant & (order < 0 ? LESS : order ? GREATER : EQUAL));
}

static tn_value contains(const tn_call *c) {
    const tn_value part = c->in[0], whole = c->in[1];
    if (whole.kind == TN_VALUE_MAP) return tn_flag_of(tn_jinja_get(c->job, whole, part));
    if (tn_is_text(whole) && tn_is_text(part))
        return tn_flag_of(tn_jinja_find(c->job, tn_as_slice(whole), 0, tn_as_slice(part)) >= 0);
    if (whole.kind != TN_VALUE_UNDEFINED && whole.kind <= TN_VALUE_TEXT) return tn_jinja_refuse_call(c);
    if (whole.kind == TN_VALUE_VIEW && part.kind > TN_VALUE_TEXT) return tn_jinja_refuse_call(c);
    const tn_value list = tn_jinja_items(c->job, whole);
    for (int64_t i = 0; i < list.count && tn_jinja_spend(c->job, 4); i++)
        if (tn_jinja_equal(c->job, list.items[i], part)) return tn_flag_of(true);
    return tn_flag_of(false);
}

static tn_value negate(const tn_call *c) { return tn_flag_of(!tn_jinja_is_true(c->in[0])); }
static tn_value has_kind(const tn_call *c) { return tn_flag_of(c->builtin->variant & 1 << c->in[0].kind); }

static tn_value is_flag(const tn_call *c) {
    return tn_flag_of(c->in[0].kind == TN_VALUE_FLAG && c->in[0].number == c->builtin->variant);
}

// Which equal numbers, strings and lists are one object is Python's own affair.
static tn_value is_same(const tn_call *c) {
    const tn_value a = c->in[0], b = c->in[1];
    if (a.kind != b.kind) return tn_flag_of(false);
    if (a.kind == TN_VALUE_NONE || a.kind == TN_VALUE_FLAG) return tn_flag_of(a.number == b.number);
    if (a.kind == TN_VALUE_MAP && a.count) return tn_flag_of(a.items == b.items && a.count == b.count);
    return tn_jinja_refuse_call(c);
}

// The variant is the remainder.
static tn_value divides(const tn_call *c) {
    const tn_value by = c->count > 1 ? c->in[1] : tn_integer_of(2);
    if (!tn_is_whole(c->in[0]) || !tn_is_whole(by) || by.number < 1) return tn_jinja_refuse_call(c);
    return tn_flag_of((c->in[0].number % by.number != 0) == c->builtin->variant);
}

// ---- Attributes, items and slices ----

static bool lists(const char *words, tn_slice word) {
    for (const char *end; (end = strchr(words, ' ')); words = end + 1)
        if (tn_same((tn_slice){words, end - words}, word)) return true;
    return false;
}

static tn_value describe_loop(tn_rendering *job, tn_value loop, tn_slice name) {
    const int64_t at = loop.number, count = loop.list->count;
    if (tn_spells(name, "index0")) return tn_integer_of(at);
    if (tn_spells(name, "first")) return tn_flag_of(at == 0);
    if (tn_spells(name, "last")) return tn_flag_of(at + 1 == count);
    if (tn_spells(name, "index")) return tn_integer_of(at + 1);
    if (tn_spells(name, "previtem")) return at > 0 ? loop.list->items[at - 1] : TN_UNDEFINED;
    if (tn_spells(name, "nextitem")) return at + 1 < count ? loop.list->items[at + 1] : TN_UNDEFINED;
    if (tn_spells(name, "length")) return tn_integer_of(count);
    if (tn_spells(name, "revindex0")) return tn_integer_of(count - at - 1);
    if (tn_spells(name, "revindex")) return tn_integer_of(count - at);
    if (lists("depth depth0 ", name)) return tn_integer_of(tn_spells(name, "depth")); // only recursive loops go deeper
    return lists("cycle changed ", name) ? tn_jinja_refuse(job, "this use of a loop is not implemented") : TN_UNDEFINED;
}

// Whether Python's object has the attribute. The sandbox makes those that would change it undefined.
static bool find_attribute(tn_rendering *job, tn_value subject, tn_slice name, tn_value *found) {
    static const char text_methods[] =
        "capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha "
        "isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower "
        "lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip "
        "split "
        "splitlines startswith strip swapcase title translate upper zfill ";
    static const char other_attributes[] =
        "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag is_integer numerator "
        "real to_bytes start stop step count index isdisjoint mapping close send throw ";
    const tn_value *member = subject.kind == TN_VALUE_NAMESPACE ? tn_jinja_look_up(job, subject.scope, name) : NULL;
    const char *methods = "";
    *found = TN_UNDEFINED;
    switch (subject.kind) {
    case TN_VALUE_NONE:
    case TN_VALUE_FUNCTION: return false;
    case TN_VALUE_LOOP: *found = describe_loop(job, subject, name); return true;
    case TN_VALUE_NAMESPACE: *found = member && !tn_starts_with(name, tn_slice_of("_")) ? *member : *found; return true;
    case TN_VALUE_TEXT: methods = text_methods; break;
    case TN_VALUE_LIST: methods = "count index copy "; break;
    case TN_VALUE_TUPLE: methods = "count index "; break;
    case TN_VALUE_MAP:
        if (lists("update pop popitem clear setdefault ", name)) return true;
        methods = "items keys values get copy fromkeys ";
        break;
    default:
        if (subject.kind == TN_VALUE_MACRO || lists(other_attributes, name))
            tn_report(job->arena->error, TN_BAD_INPUT, "\"%.*s\" of %s is not implemented", TN_QUOTED(name),
                      tn_jinja_kind_name(subject));
    }
    if (lists(methods, name)) found->kind = TN_VALUE_FUNCTION;
    return found->kind == TN_VALUE_FUNCTION;
}

static tn_value refuse_undefined(tn_rendering *job, tn_value key) {
    const tn_slice name = tn_jinja_text(job, key);
    return tn_jinja_refuse(job, "it asks for \"%.*s\" of an undefined value", TN_QUOTED(name));
}

// a.b tries the attribute first, and a["b"] the item.
static tn_value get_attribute(const tn_call *c) {
    tn_value found;
    if (c->in[0].kind == TN_VALUE_UNDEFINED) return refuse_undefined(c->job, c->in[1]);
    if (find_attribute(c->job, c->in[0], tn_as_slice(c->in[1]), &found)) return found;
    const tn_value *item = tn_jinja_get(c->job, c->in[0], c->in[1]);
    return item ? *item : TN_UNDEFINED;
}

// Where the character `index` starts. A negative one counts from the end. -1 if it is beyond either end.
static int64_t place_of(tn_rendering *job, tn_slice text, int64_t index) {
    int64_t at = index < 0 ? text.bytes : 0;
    for (; index > 0 && at < text.bytes && tn_jinja_spend(job, 1); index--) at += tn_character_bytes(text.at[at]);
    for (; index < 0 && at > 0 && tn_jinja_spend(job, 1); index++) tn_previous_character(text, &at);
    return index ? -1 : at;
}

tn_value tn_jinja_item(tn_rendering *job, tn_value subject, tn_value key) {
    if (subject.kind == TN_VALUE_UNDEFINED) return refuse_undefined(job, key);
    const tn_value *item = subject.kind == TN_VALUE_MAP ? tn_jinja_get(job, subject, key) : NULL;
    if (item) return *item;
    tn_value found = TN_UNDEFINED;
    if (tn_is_text(key)) find_attribute(job, subject, tn_as_slice(key), &found);
    if (!tn_is_whole(key)) return found;
    if (tn_is_sequence(subject) && key.number < subject.count && key.number >= -subject.count)
        return subject.items[key.number < 0 ? key.number + subject.count : key.number];
    const int64_t at = tn_is_text(subject) ? place_of(job, tn_as_slice(subject), key.number) : -1;
    if (at < 0 || at == subject.count) return TN_UNDEFINED;
    subject.at += at;
    subject.count = tn_character_bytes(*subject.at);
    return subject;
}

static tn_value get_item(const tn_call *c) { return tn_jinja_item(c->job, c->in[0], c->in[1]); }

static int64_t bound_of(tn_value bound, int64_t count, int64_t step, bool is_start) {
    const int64_t lowest = step < 0 ? -1 : 0, highest = count + lowest;
    if (!tn_is_given(bound)) return is_start == (step > 0) ? lowest : highest;
    return tn_max(lowest, tn_min(bound.number < 0 ? bound.number + count : bound.number, highest));
}

static tn_value slice_items(const tn_call *c, tn_value list, int64_t step) {
    const int64_t start = bound_of(c->in[1], list.count, step, true), end = bound_of(c->in[2], list.count, step, false);
    const int64_t count = tn_max((end - start + step - (step > 0 ? 1 : -1)) / step, 0);
    if (step == 1) return tn_sequence_of(list.kind, list.items + start, count);
    tn_value *items = tn_jinja_allocate(c->job, count, sizeof *items);
    for (int64_t i = 0; items && i < count; i++) items[i] = list.items[start + i * step];
    return tn_sequence_of(list.kind, items, count);
}

static tn_value slice_text(const tn_call *c, int64_t step) {
    const tn_slice text = tn_as_slice(c->in[0]);
    if (step != 1) {
        const tn_value all = tn_jinja_items(c->job, c->in[0]), some = all.items ? slice_items(c, all, step) : all;
        const int64_t start = c->job->output.count;
        for (int64_t i = 0; some.items && i < some.count; i++) tn_jinja_print(c->job, some.items[i]);
        return tn_jinja_cut(c->job, start);
    }
    int64_t places[] = {0, text.bytes};
    for (int i = 0; i < 2; i++)
        if (tn_is_given(c->in[i + 1]) && (places[i] = place_of(c->job, text, c->in[i + 1].number)) < 0)
            places[i] = c->in[i + 1].number < 0 ? 0 : text.bytes;
    return tn_text_of(tn_between(text, places[0], tn_max(places[0], places[1])));
}

static tn_value get_slice(const tn_call *c) {
    for (int i = 1; i < 4; i++)
        if (tn_is_given(c->in[i]) && !tn_is_whole(c->in[i])) return tn_jinja_refuse_call(c);
    const int64_t step = tn_is_given(c->in[3]) ? tn_max(-INT32_MAX, tn_min(c->in[3].number, INT32_MAX)) : 1;
    if (step && tn_is_text(c->in[0]) && !c->in[0].safe) return slice_text(c, step);
    return step && tn_is_sequence(c->in[0]) ? slice_items(c, c->in[0], step) : tn_jinja_refuse_call(c);
}

#define KIND(name) (1 << TN_VALUE_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(TEXT) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(MAP))

const tn_builtin tn_jinja_operators[] = {
    {".", get_attribute, 0, 2, ""},
    {"[]", get_item, 0, 2, ""},
    {"[:]", get_slice, 0, 3, "- "},
    {"+", calculate, '+', 2, ""},
    {"-", calculate, '-', 2, ""},
    {"*", calculate, '*', 2, ""},
    {"/", calculate, '/', 2, ""},
    {"//", calculate, '\\', 2, ""},
    {"%", calculate, '%', 2, ""},
    {"**", calculate, '^', 2, ""},
    {"unary -", set_sign, -1, 1, ""},
    {"unary +", set_sign, 1, 1, ""},
    {"|abs", set_sign, 0, 1, ""},
    {"~", concatenate, 0, 2, ""},
    {"not", negate, 0, 1, ""},
    {"?==", equal, true, 2, ""},
    {"?eq", equal, true, 2, ""},
    {"?equalto", equal, true, 2, ""},
    {"?!=", equal, false, 2, ""},
    {"?ne", equal, false, 2, ""},
    {"?<", compare, LESS, 2, ""},
    {"?lt", compare, LESS, 2, ""},
    {"?lessthan", compare, LESS, 2, ""},
    {"?<=", compare, LESS | EQUAL, 2, ""},
    {"?le", compare, LESS | EQUAL, 2, ""},
    {"?>", compare, GREATER, 2, ""},
    {"?gt", compare, GREATER, 2, ""},
    {"?greaterthan", compare, GREATER, 2, ""},
    {"?>=", compare, GREATER | EQUAL, 2, ""},
    {"?ge", compare, GREATER | EQUAL, 2, ""},
    {"?in", contains, 0, 2, ""},
    {"?defined", has_kind, ~KIND(UNDEFINED), 1, ""},
    {"?undefined", has_kind, KIND(UNDEFINED), 1, ""},
    {"?none", has_kind, KIND(NONE), 1, ""},
    {"?boolean", has_kind, KIND(FLAG), 1, ""},
    {"?integer", has_kind, KIND(INTEGER), 1, ""},
    {"?float", has_kind, KIND(REAL), 1, ""},
    {"?number", has_kind, KIND(FLAG) | KIND(INTEGER) | KIND(REAL), 1, ""},
    {"?string", has_kind, KIND(TEXT), 1, ""},
    {"?mapping", has_kind, KIND(MAP), 1, ""},
    {"?sequence", has_kind, SEQUENCES, 1, ""},
    {"?iterable", has_kind, SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP), 1, ""},
    {"?callable", has_kind, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION), 1, ""},
    {"?true", is_flag, true, 1, ""},
    {"?false", is_flag, false, 1, ""},
    {"?sameas", is_same, 0, 2, ""},
    {"?even", divides, 0, 1, ""},
    {"?odd", divides, 1, 1, ""},
    {"?divisibleby", divides, 0, 2, ""},
    {0},
};
