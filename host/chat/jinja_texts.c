// The filters, methods and functions that take or make strings.
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>
#include <utf8proc.h>

#include "host/base/scalar.h"
#include "host/chat/jinja_calls.h"
#include "host/chat/jinja_print.h"

enum { LEFT = 1, RIGHT = 2 };

static bool is_method(const tn_call *c) { return *c->builtin->name == '.'; }

// A filter prints its subject, and a method needs a string. So do the arguments before `end`, if they are given. The
// methods of a safe string escape theirs, which is not implemented.
static bool has_texts(const tn_call *c, int64_t end) {
    bool fits = !is_method(c) || (tn_is_text(c->in[0]) && !c->in[0].safe);
    for (int64_t i = 1; i < end; i++)
        fits &= tn_is_text(c->in[i]) || (i >= c->builtin->required && !tn_is_given(c->in[i]));
    if (!fits) tn_jinja_refuse_call(c);
    return fits;
}

static tn_value as_safe_as(tn_value subject, tn_value text) {
    text.safe = subject.safe && tn_is_text(text);
    return text;
}

// A count that may be left out, as -1.
static int64_t limit_of(const tn_call *c, tn_value limit) {
    if (tn_is_whole(limit)) return limit.number < 0 ? -1 : limit.number;
    if (is_method(c) ? limit.kind != TN_VALUE_ABSENT : tn_is_given(limit)) tn_jinja_refuse_call(c);
    return -1;
}

// ---- Parts of strings ----

static bool strips(tn_rendering *job, tn_value set, tn_slice character) {
    if (tn_is_text(set)) return tn_jinja_find(job, tn_as_slice(set), 0, character) >= 0;
    return tn_jinja_spend(job, 1) && tn_is_python_space(tn_next_character(character, &(int64_t){0}));
}

static tn_slice stripped(tn_rendering *job, tn_slice text, tn_value set, int sides) {
    while (sides & LEFT && text.bytes && strips(job, set, (tn_slice){text.at, tn_character_bytes(*text.at)}))
        text = tn_between(text, tn_character_bytes(*text.at), text.bytes);
    for (int64_t at = text.bytes; sides & RIGHT && at; text.bytes = at) {
        tn_previous_character(text, &at);
        if (!strips(job, set, tn_between(text, at, text.bytes))) break;
    }
    return text;
}

static tn_value strip(const tn_call *c) {
    if (!has_texts(c, 2)) return TN_UNDEFINED;
    if (c->in[0].safe && tn_is_given(c->in[1])) return tn_jinja_refuse_call(c);
    return as_safe_as(c->in[0],
                      tn_text_of(stripped(c->job, tn_jinja_text(c->job, c->in[0]), c->in[1], c->builtin->variant)));
}

static bool has_at(const tn_call *c, tn_value part) {
    if (!tn_is_text(part)) tn_jinja_refuse_call(c);
    return tn_jinja_spend(c->job, 1 + tn_as_slice(part).bytes / TN_STEP_COST) &&
           (c->builtin->variant == LEFT ? tn_starts_with : tn_ends_with)(tn_as_slice(c->in[0]), tn_as_slice(part));
}

static tn_value has_affix(const tn_call *c) {
    if (!has_texts(c, 1)) return TN_UNDEFINED;
    if (c->in[1].kind != TN_VALUE_TUPLE) return tn_flag_of(has_at(c, c->in[1]));
    for (int64_t i = 0; i < c->in[1].count; i++)
        if (has_at(c, c->in[1].items[i])) return tn_flag_of(true);
    return tn_flag_of(false);
}

static tn_value remove_affix(const tn_call *c) {
    if (!has_texts(c, 2) || !has_at(c, c->in[1])) return c->in[0];
    return tn_text_of(
        (tn_slice){c->in[0].at + (c->builtin->variant == LEFT ? c->in[1].count : 0), c->in[0].count - c->in[1].count});
}

// The first from that side, or -1.
static int64_t seek(tn_rendering *job, tn_slice text, tn_slice part, int side) {
    if (side == LEFT) return tn_jinja_find(job, text, 0, part);
    for (int64_t at = text.bytes - part.bytes; at >= 0 && tn_jinja_spend(job, 1 + part.bytes / TN_STEP_COST); at--)
        if (tn_starts_with(tn_between(text, at, text.bytes), part)) return at;
    return -1;
}

static tn_value find(const tn_call *c) {
    if (!has_texts(c, 2)) return TN_UNDEFINED;
    const int64_t at = seek(c->job, tn_as_slice(c->in[0]), tn_as_slice(c->in[1]), c->builtin->variant);
    return tn_integer_of(at < 0 ? -1 : tn_jinja_characters(c->job, (tn_slice){c->in[0].at, at}));
}

static tn_value count_parts(const tn_call *c) {
    if (!has_texts(c, 2) || !c->in[1].count) return tn_jinja_refuse_call(c);
    int64_t count = 0;
    for (int64_t at = 0; (at = tn_jinja_find(c->job, tn_as_slice(c->in[0]), at, tn_as_slice(c->in[1]))) >= 0; count++)
        at += c->in[1].count;
    return tn_integer_of(count);
}

// The next white space from that side, as a place and a length; the place is -1 if there is none.
static int64_t seek_space(tn_rendering *job, tn_slice text, int side, int64_t *bytes) {
    for (int64_t at = side == LEFT ? 0 : text.bytes;
         (side == LEFT ? at < text.bytes : at > 0) && tn_jinja_spend(job, 1);) {
        const int64_t from = at;
        if (!tn_is_python_space(side == LEFT ? tn_next_character(text, &at) : tn_previous_character(text, &at)))
            continue;
        *bytes = tn_max(at, from) - tn_min(at, from);
        return tn_min(at, from);
    }
    return -1;
}

// Gives the number of pieces, and stores them unless `pieces` is NULL.
static int64_t cut_up(const tn_call *c, tn_value *pieces, int64_t total) {
    const int side = c->builtin->variant;
    const bool by_space = !tn_is_given(c->in[1]);
    const int64_t limit = limit_of(c, c->in[2]);
    tn_slice rest = tn_as_slice(c->in[0]);
    for (int64_t count = 0;; count++) {
        if (by_space && !(rest = stripped(c->job, rest, TN_NONE, side)).bytes) return count;
        int64_t bytes = c->in[1].count, at = -1;
        if (count != limit)
            at = by_space ? seek_space(c->job, rest, side, &bytes) : seek(c->job, rest, tn_as_slice(c->in[1]), side);
        const tn_slice before = at < 0 ? rest : tn_between(rest, 0, at),
                       after = at < 0 ? rest : tn_between(rest, at + bytes, rest.bytes);
        if (pieces && count < total)
            pieces[side == LEFT ? count : total - 1 - count] = tn_text_of(side == LEFT ? before : after);
        if (at < 0) return count + 1;
        rest = side == LEFT ? after : before;
    }
}

static tn_value split(const tn_call *c) {
    if (!has_texts(c, 2) || (tn_is_text(c->in[1]) && !c->in[1].count)) return tn_jinja_refuse_call(c);
    const int64_t count = cut_up(c, NULL, 0);
    tn_value *pieces = tn_jinja_allocate(c->job, count, sizeof *pieces);
    if (pieces) cut_up(c, pieces, count);
    return tn_sequence_of(TN_VALUE_LIST, pieces, count);
}

static tn_value partition(const tn_call *c) {
    if (!has_texts(c, 2) || !c->in[1].count) return tn_jinja_refuse_call(c);
    const tn_slice text = tn_as_slice(c->in[0]);
    const int64_t at = seek(c->job, text, tn_as_slice(c->in[1]), c->builtin->variant);
    const int64_t start = at >= 0 ? at : c->builtin->variant == LEFT ? text.bytes : 0;
    const int64_t bounds[] = {0, start, at < 0 ? start : at + c->in[1].count, text.bytes};
    tn_value *pieces = tn_jinja_allocate(c->job, 3, sizeof *pieces);
    for (int i = 0; pieces && i < 3; i++) pieces[i] = tn_text_of(tn_between(text, bounds[i], bounds[i + 1]));
    return tn_sequence_of(TN_VALUE_TUPLE, pieces, 3);
}

// Takes the first line off `text`, and gives it without its end.
static tn_slice take_line(tn_slice *text) {
    int64_t end = 0, at = 0;
    for (; at < text->bytes; end = at) {
        const int32_t c = tn_next_character(*text, &at);
        at += c == '\r' && at < text->bytes && text->at[at] == '\n';
        if ((c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 || c == 0x2029) break;
    }
    const tn_slice line = tn_between(*text, 0, end);
    *text = tn_between(*text, at, text->bytes);
    return line;
}

static tn_value split_lines(const tn_call *c) {
    if (!has_texts(c, 1) || !tn_jinja_spend(c->job, c->in[0].count)) return TN_UNDEFINED;
    int64_t count = 0;
    for (tn_slice rest = tn_as_slice(c->in[0]); rest.bytes; count++) take_line(&rest);
    tn_value *lines = tn_jinja_allocate(c->job, count, sizeof *lines);
    tn_slice rest = tn_as_slice(c->in[0]);
    for (int64_t i = 0; lines && i < count; i++) lines[i] = tn_text_of(take_line(&rest));
    return tn_sequence_of(TN_VALUE_LIST, lines, count);
}

// ---- New strings ----

static tn_value replace(const tn_call *c) {
    if (is_method(c) && !has_texts(c, 3)) return TN_UNDEFINED;
    const tn_slice text = tn_jinja_text(c->job, c->in[0]), old = tn_jinja_text(c->job, c->in[1]),
                   new = tn_jinja_text(c->job, c->in[2]);
    const int64_t start = c->job->output.count;
    int64_t done = 0;
    for (int64_t left = limit_of(c, c->in[3]), at = 0; left-- && (at = tn_jinja_find(c->job, text, at, old)) >= 0;) {
        tn_jinja_write(c->job, tn_between(text, done, at));
        tn_jinja_write(c->job, new);
        done = at + old.bytes;
        at = old.bytes ? done : at + (at < text.bytes ? tn_character_bytes(text.at[at]) : 1);
    }
    tn_jinja_write(c->job, tn_between(text, done, text.bytes));
    return tn_jinja_cut(c->job, start);
}

static tn_slice spaces(tn_rendering *job, int64_t count) {
    char *text = tn_jinja_allocate(job, count = tn_max(count, 0), 1);
    return text ? (tn_slice){memset(text, ' ', (size_t)count), count} : tn_slice_of("");
}

// A width or a string.
static tn_slice indentation(const tn_call *c, tn_value given) {
    if (!tn_is_whole(given) && !tn_is_text(given)) tn_jinja_refuse_call(c);
    return tn_is_whole(given) ? spaces(c->job, given.number) : tn_as_slice(given);
}

static tn_value indent(const tn_call *c) {
    if (!tn_is_text(c->in[0]) || c->in[0].safe || c->in[1].safe) return tn_jinja_refuse_call(c);
    const tn_slice margin = indentation(c, c->in[1].kind == TN_VALUE_ABSENT ? tn_integer_of(4) : c->in[1]);
    tn_slice rest = tn_as_slice(tn_jinja_concatenate(c->job, tn_as_slice(c->in[0]), tn_slice_of("\n")));
    const int64_t start = c->job->output.count;
    for (bool first = true; rest.bytes; first = false) {
        const tn_slice line = take_line(&rest);
        if (!first) tn_jinja_write(c->job, tn_slice_of("\n"));
        if (first ? tn_jinja_is_true(c->in[2]) : line.bytes || tn_jinja_is_true(c->in[3]))
            tn_jinja_write(c->job, margin);
        tn_jinja_write(c->job, line);
    }
    return tn_jinja_cut(c->job, start);
}

// ---- Case ----

enum { LOWER, UPPER, CAPITALIZE, TITLE };
enum { SHARP_S = 0xdf, DOTTED_I = 0x130, SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };

static bool is_cased(int32_t character) {
    return utf8proc_category(character) >= UTF8PROC_CATEGORY_LU && utf8proc_category(character) <= UTF8PROC_CATEGORY_LT;
}

// Whether the nearest character on that side of `at` is cased, but for accents and the punctuation within words.
static bool borders_cased(tn_slice text, int64_t at, int side) {
    while (side == LEFT ? at > 0 : at < text.bytes) {
        const int32_t c = side == LEFT ? tn_previous_character(text, &at) : tn_next_character(text, &at);
        const utf8proc_category_t kind = utf8proc_category(c);
        if (kind != UTF8PROC_CATEGORY_MN && kind != UTF8PROC_CATEGORY_ME && kind != UTF8PROC_CATEGORY_CF &&
            kind != UTF8PROC_CATEGORY_LM && kind != UTF8PROC_CATEGORY_SK && c != '\'' && c != '.' && c != ':' &&
            c != 0xb7 && c != 0x2018 && c != 0x2019)
            return is_cased(c);
    }
    return false;
}

// utf8proc maps one character to one. Those that Unicode makes several are the ones that fold to several.
static void write_upper(tn_rendering *job, int32_t character, bool title) {
    int32_t folded[4];
    if (character == SHARP_S)
        tn_jinja_write(job, tn_slice_of(title ? "Ss" : "SS"));
    else if (utf8proc_category(character) != UTF8PROC_CATEGORY_LU &&
             utf8proc_decompose_char(character, folded, TN_COUNT(folded), UTF8PROC_CASEFOLD, NULL) > 1)
        tn_report(job->arena->error, TN_BAD_INPUT, "the upper case of U+%04X is not implemented", character);
    else
        tn_jinja_write_character(job, title ? utf8proc_totitle(character) : utf8proc_toupper(character));
}

static tn_value recased(tn_rendering *job, tn_slice text, int how, bool as_method) {
    const int64_t start = job->output.count;
    int32_t before = ' ';
    for (int64_t at = 0, next = 0; at < text.bytes && tn_jinja_spend(job, 4); at = next) {
        const int32_t character = tn_next_character(text, &next);
        // The filter `title` and the method disagree on where a word starts.
        const bool starts = how == TITLE && (as_method ? !is_cased(before)
                                                       : tn_is_python_space(before) ||
                                                             (before && before < 0x80 && strchr("-({[<", before)));
        if (how == UPPER || starts || (how == CAPITALIZE && !at))
            write_upper(job, character, how == CAPITALIZE || (starts && as_method));
        else if (character == DOTTED_I)
            tn_jinja_write(job, tn_slice_of("i\xcc\x87"));
        else if (character == SIGMA && borders_cased(text, at, LEFT) && !borders_cased(text, next, RIGHT))
            tn_jinja_write_character(job, FINAL_SIGMA);
        else
            tn_jinja_write_character(job, utf8proc_tolower(character));
        before = character;
    }
    return tn_jinja_cut(job, start);
}

tn_value tn_jinja_lower(tn_rendering *job, tn_slice text) { return recased(job, text, LOWER, false); }

static tn_value change_case(const tn_call *c) {
    if (!has_texts(c, 1)) return TN_UNDEFINED;
    const tn_value text = recased(c->job, tn_jinja_text(c->job, c->in[0]), c->builtin->variant, is_method(c));
    return c->builtin->variant == TITLE ? text : as_safe_as(c->in[0], text);
}

// ---- Conversions ----

enum { PLAIN, SAFE, ESCAPED };

static tn_value to_text(const tn_call *c) {
    tn_value text = as_safe_as(c->in[0], tn_text_of(tn_jinja_text(c->job, c->in[0])));
    if (c->builtin->variant == ESCAPED) {
        const int64_t start = c->job->output.count;
        tn_jinja_print_html(c->job, text);
        text = tn_jinja_cut(c->job, start);
    }
    text.safe |= c->builtin->variant != PLAIN && tn_is_text(text);
    return text;
}

// None if it spells no number. Python also reads other scripts' digits, 1_000 and "inf", which are refused.
static tn_value read_number(const tn_call *c) {
    const tn_slice text = stripped(c->job, tn_as_slice(c->in[0]), TN_NONE, LEFT | RIGHT);
    char *copy = tn_jinja_allocate(c->job, text.bytes + 1, 1), *end;
    if (!copy) return TN_UNDEFINED;
    memcpy(copy, text.at, (size_t)text.bytes);
    for (int64_t i = 0; i < text.bytes; i++)
        if (copy[i] == '_' || copy[i] & 0x80) return tn_jinja_refuse_call(c);
    errno = 0;
    const int64_t whole = strtoll(copy, &end, 10);
    if (c->builtin->variant && text.bytes && end == copy + text.bytes)
        return errno ? tn_jinja_refuse_call(c) : tn_integer_of(whole);
    const double real = strtod(copy, &end);
    if (!text.bytes || end != copy + text.bytes || strpbrk(copy, "xX")) return TN_NONE;
    return isfinite(real) ? tn_real_of(real) : tn_jinja_refuse_call(c);
}

// The variant says whether it is to be whole.
static tn_value to_number(const tn_call *c) {
    tn_value number = tn_is_text(c->in[0]) ? read_number(c) : c->in[0];
    if (number.kind == TN_VALUE_UNDEFINED) return tn_jinja_refuse_call(c);
    if (!tn_is_number(number) && c->in[1].kind != TN_VALUE_ABSENT) return c->in[1];
    if (!tn_is_number(number)) number = tn_integer_of(0);
    if (!c->builtin->variant) return tn_real_of(tn_as_real(number));
    if (tn_is_whole(number)) return tn_integer_of(number.number);
    return fabs(number.real) < 0x1p63 ? tn_integer_of((int64_t)number.real) : tn_jinja_refuse_call(c);
}

static tn_value with_sorted_keys(tn_rendering *job, tn_value value) {
    const bool map = value.kind == TN_VALUE_MAP;
    if ((!map && !tn_is_sequence(value)) || !tn_jinja_descend(job)) return value;
    const tn_value arguments[] = {value, tn_flag_of(true)};
    const tn_value list =
        map ? tn_jinja_call(job, tn_jinja_builtin("|", tn_slice_of("dictsort")), arguments, 2, TN_UNDEFINED) : value;
    tn_value *items = tn_jinja_allocate(job, list.count * (1 + map), sizeof *items);
    for (int64_t i = 0; items && i < list.count * (1 + map); i++)
        items[i] = with_sorted_keys(job, map ? list.items[i / 2].items[i % 2] : list.items[i]);
    job->depth--;
    return tn_sequence_of(value.kind, items, list.count);
}

static tn_value to_json(const tn_call *c) {
    const bool indents = tn_is_given(c->in[2]);
    tn_json_style style = {tn_jinja_is_true(c->in[1]), indents, indents ? indentation(c, c->in[2]) : tn_slice_of(""),
                           tn_slice_of(indents ? "," : ", "), tn_slice_of(": ")};
    const tn_value signs = c->in[3];
    if (tn_is_given(signs)) {
        if (!tn_is_sequence(signs) || signs.count != 2 || !tn_is_text(signs.items[0]) || !tn_is_text(signs.items[1]))
            return tn_jinja_refuse_call(c);
        style.comma = tn_as_slice(signs.items[0]);
        style.colon = tn_as_slice(signs.items[1]);
    }
    const tn_value value = tn_jinja_is_true(c->in[4]) ? with_sorted_keys(c->job, c->in[0]) : c->in[0];
    const int64_t start = c->job->output.count;
    tn_jinja_print_json(c->job, value, &style);
    return tn_jinja_cut(c->job, start);
}

// Only {} and {name}, with no conversion or width.
static tn_value format(const tn_call *c) {
    if (!has_texts(c, 1)) return TN_UNDEFINED;
    const tn_slice text = tn_as_slice(c->in[0]);
    const int64_t start = c->job->output.count;
    for (int64_t at = 0, next = 1; at < text.bytes && tn_jinja_spend(c->job, 1); at++) {
        const bool brace = text.at[at] == '{' || text.at[at] == '}';
        if (!brace || (at + 1 < text.bytes && text.at[at + 1] == text.at[at])) {
            tn_jinja_write(c->job, (tn_slice){text.at + at, 1});
            at += brace;
            continue;
        }
        const int64_t end = text.at[at] == '{' ? tn_jinja_find(c->job, text, at, tn_slice_of("}")) : -1;
        const tn_value *value = end == at + 1 && next < c->count ? &c->in[next++] : NULL;
        if (end > at + 1) value = tn_jinja_get(c->job, c->keywords, tn_text_of(tn_between(text, at + 1, end)));
        tn_jinja_print(c->job, value ? *value : tn_jinja_refuse_call(c));
        at = end;
    }
    return tn_jinja_cut(c->job, start);
}

// ---- transformers' functions ----

static tn_value raise_exception(const tn_call *c) {
    const tn_slice message = tn_jinja_text(c->job, c->in[0]);
    return tn_jinja_refuse(c->job, "it says: %.*s", TN_QUOTED(message));
}

// Gives false for a letter that is not implemented. Names are English, whatever the locale.
static bool write_date_field(tn_rendering *job, const struct tm *date, int letter, bool padded) {
    static const char *const months[] = {"January", "February", "March",     "April",   "May",      "June",
                                         "July",    "August",   "September", "October", "November", "December"};
    static const char *const days[] = {"Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"};
    static const char letters[] = "YymdHMS";
    const int numbers[] = {
        date->tm_year + 1900, (date->tm_year + 1900) % 100, date->tm_mon + 1, date->tm_mday, 0, 0, 0};
    const char *number = letter ? strchr(letters, letter) : NULL;
    const char *name = tolower(letter) == 'a'   ? days[date->tm_wday]
                       : tolower(letter) == 'b' ? months[date->tm_mon]
                                                : NULL;
    if (name) tn_jinja_write(job, islower(letter) ? (tn_slice){name, 3} : tn_slice_of(name));
    if (number && padded && numbers[number - letters] < 10) tn_jinja_write_character(job, '0');
    if (number) tn_jinja_print(job, tn_integer_of(numbers[number - letters]));
    if (letter == '%') tn_jinja_write_character(job, '%');
    return name || number || letter == '%';
}

// Of a date, YYYY-MM-DD, and a format. The time is midnight.
static tn_value format_date(const tn_call *c) {
    const tn_slice pattern = tn_as_slice(c->in[1]);
    char given[16] = {0};
    struct tm date = {0};
    if (tn_as_slice(c->in[0]).bytes == 10) memcpy(given, c->in[0].at, 10);
    const char *end = strptime(given, "%Y-%m-%d", &date);
    if (!end || *end) return tn_jinja_refuse(c->job, "strftime_now must be a date, such as \"2025-01-31\"");
    if (!tn_is_text(c->in[1])) return tn_jinja_refuse_call(c);
    const int64_t start = c->job->output.count;
    for (int64_t at = 0; at < pattern.bytes; at++) {
        if (pattern.at[at] != '%') {
            tn_jinja_write(c->job, tn_between(pattern, at, at + 1));
            continue;
        }
        const bool padded = !tn_starts_with(tn_between(pattern, at, pattern.bytes), tn_slice_of("%-"));
        at += padded ? 1 : 2;
        if (!write_date_field(c->job, &date, at < pattern.bytes ? (uint8_t)pattern.at[at] : 0, padded))
            return tn_jinja_refuse(c->job, "the date format \"%.*s\" is not implemented", TN_QUOTED(pattern));
    }
    return tn_jinja_cut(c->job, start);
}

const tn_builtin tn_jinja_text_builtins[] = {
    {"|trim", strip, LEFT | RIGHT, 1, "chars "},
    {".strip", strip, LEFT | RIGHT, 1, "- "},
    {".lstrip", strip, LEFT, 1, "- "},
    {".rstrip", strip, RIGHT, 1, "- "},
    {".startswith", has_affix, LEFT, 2, ""},
    {".endswith", has_affix, RIGHT, 2, ""},
    {".removeprefix", remove_affix, LEFT, 2, ""},
    {".removesuffix", remove_affix, RIGHT, 2, ""},
    {".find", find, LEFT, 2, ""},
    {".rfind", find, RIGHT, 2, ""},
    {".count", count_parts, 0, 2, ""},
    {".split", split, LEFT, 1, "sep maxsplit "},
    {".rsplit", split, RIGHT, 1, "sep maxsplit "},
    {".partition", partition, LEFT, 2, ""},
    {".rpartition", partition, RIGHT, 2, ""},
    {".splitlines", split_lines, 0, 1, ""},
    {"|replace", replace, 0, 3, "count "},
    {".replace", replace, 0, 3, "- "},
    {"|indent", indent, 0, 1, "width first blank "},
    {"|lower", change_case, LOWER, 1, ""},
    {".lower", change_case, LOWER, 1, ""},
    {"|upper", change_case, UPPER, 1, ""},
    {".upper", change_case, UPPER, 1, ""},
    {"|capitalize", change_case, CAPITALIZE, 1, ""},
    {".capitalize", change_case, CAPITALIZE, 1, ""},
    {"|title", change_case, TITLE, 1, ""},
    {".title", change_case, TITLE, 1, ""},
    {"|string", to_text, PLAIN, 1, ""},
    {"|safe", to_text, SAFE, 1, ""},
    {"|escape", to_text, ESCAPED, 1, ""},
    {"|e", to_text, ESCAPED, 1, ""},
    {"|int", to_number, true, 1, "default "},
    {"|float", to_number, false, 1, "default "},
    {"|tojson", to_json, 0, 1, "ensure_ascii indent separators sort_keys "},
    {".format", format, 0, 1, "*"},
    {"raise_exception", raise_exception, 0, 1, ""},
    {"strftime_now", format_date, 0, 2, ""},
    {0},
};
