#include "host/chat/jinja_print.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

static void say(tn_rendering *job, const char *text) { tn_jinja_write(job, tn_slice_of(text)); }

TN_PRINTF(2, 3) static void say_short(tn_rendering *job, const char *format, ...) {
    char text[48];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (tn_jinja_spend(job, TN_STEP_COST)) say(job, text);
}

// The fewest digits that read back the same, with an exponent outside 1e-4 to 1e16. Every real here is finite.
static void print_real(tn_rendering *job, double real) {
    static const char zeros[] = "0000000000000000";
    char text[32] = "0e0", digits[32] = {0};
    for (int precision = 0; precision < 17 && tn_jinja_spend(job, 64); precision++)
        if (snprintf(text, sizeof text, "%.*e", precision, real) > 0 && strtod(text, NULL) == real) break;
    if (!tn_jinja_spend(job, 0)) return;
    int count = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
        if (isdigit((uint8_t)*at)) digits[count++] = *at;
    const int exponent = (int)strtol(at + 1, NULL, 10), whole = exponent + 1;
    if (*text == '-') say(job, "-");
    if (exponent < -4 || exponent >= 16)
        say_short(job, "%c%s%s%s", *digits, count > 1 ? "." : "", digits + 1, at);
    else if (whole <= 0)
        say_short(job, "0.%.*s%s", -whole, zeros, digits);
    else if (whole >= count)
        say_short(job, "%s%.*s.0", digits, whole - count, zeros);
    else
        say_short(job, "%.*s.%s", whole, digits, digits + whole);
}

static bool is_printable(int32_t character) {
    return utf8proc_category(character) != UTF8PROC_CATEGORY_CN && utf8proc_category(character) < UTF8PROC_CATEGORY_ZS;
}

static void print_escaped(tn_rendering *job, int32_t character, const tn_json_style *json) {
    const char *controls = json ? "\n\r\t\b\f" : "\n\r\t";
    const char *control = character && character < ' ' ? strchr(controls, character) : NULL;
    if (control)
        say_short(job, "\\%c", "nrtbf"[control - controls]);
    else if (character >= ' ' && character < 0x7f)
        say_short(job, "\\%c", character);
    else if (json ? !json->ascii && character >= ' ' : is_printable(character))
        tn_jinja_write_character(job, character);
    else if (json && character > 0xffff)
        say_short(job, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10), 0xdc00 + (character & 0x3ff));
    else if (character > 0xffff)
        say_short(job, "\\U%08x", character);
    else
        say_short(job, json || character > 0xff ? "\\u%04x" : "\\x%02x", character);
}

static void print_quoted(tn_rendering *job, tn_slice text, const tn_json_style *json) {
    const bool doubled =
        json || (memchr(text.at, '\'', (size_t)text.bytes) && !memchr(text.at, '"', (size_t)text.bytes));
    const char *quote = doubled ? "\"" : "'";
    say(job, quote);
    int64_t plain = 0;
    for (int64_t at = 0; at < text.bytes;) {
        const uint8_t byte = (uint8_t)text.at[at];
        if (byte >= ' ' && byte < 0x7f && byte != '\\' && byte != (uint8_t)*quote) {
            at++;
            continue;
        }
        tn_jinja_write(job, tn_between(text, plain, at));
        print_escaped(job, tn_next_character(text, &at), json);
        plain = at;
    }
    tn_jinja_write(job, tn_between(text, plain, text.bytes));
    say(job, quote);
}

// As repr, or as JSON if there is a style.
static void print_nested(tn_rendering *job, tn_value value, const tn_json_style *json, int level);

static void start_line(tn_rendering *job, const tn_json_style *json, int level) {
    if (!json || !json->indents) return;
    say(job, "\n");
    for (int i = 0; i < level; i++) tn_jinja_write(job, json->indent);
}

static void print_key(tn_rendering *job, tn_value key, const tn_json_style *json) {
    const char *quote = json && !tn_is_text(key) ? "\"" : "";
    say(job, quote);
    print_nested(job, key, json, 0);
    say(job, quote);
    tn_jinja_write(job, json ? json->colon : tn_slice_of(": "));
}

static void print_items(tn_rendering *job, tn_value value, const tn_json_style *json, int level) {
    const bool map = value.kind == TN_VALUE_MAP, tuple = value.kind == TN_VALUE_TUPLE && !json;
    say(job, map ? "{" : tuple ? "(" : "[");
    for (int64_t i = 0; i < value.count && tn_jinja_spend(job, 1); i++) {
        if (i) tn_jinja_write(job, json ? json->comma : tn_slice_of(", "));
        start_line(job, json, level + 1);
        if (map) print_key(job, value.items[2 * i], json);
        print_nested(job, value.items[map ? 2 * i + 1 : i], json, level + 1);
    }
    if (value.count) start_line(job, json, level);
    say(job, map ? "}" : !tuple ? "]" : value.count == 1 ? ",)" : ")");
}

static void print_nested(tn_rendering *job, tn_value value, const tn_json_style *json, int level) {
    if (!tn_jinja_descend(job)) return;
    if (value.kind == TN_VALUE_NONE)
        say(job, json ? "null" : "None");
    else if (value.kind == TN_VALUE_FLAG)
        say(job, json ? (value.number ? "true" : "false") : (value.number ? "True" : "False"));
    else if (value.kind == TN_VALUE_INTEGER)
        say_short(job, "%" PRId64, value.number);
    else if (value.kind == TN_VALUE_REAL)
        print_real(job, value.real);
    else if (tn_is_text(value) && (json || !value.safe))
        print_quoted(job, tn_as_slice(value), json);
    else if (value.kind == TN_VALUE_LIST || value.kind == TN_VALUE_TUPLE || value.kind == TN_VALUE_MAP)
        print_items(job, value, json, level);
    else if (value.kind == TN_VALUE_UNDEFINED && !json)
        say(job, "Undefined");
    else
        tn_report(job->arena->error, TN_BAD_INPUT, json ? "it gives %s to tojson" : "printing %s is not implemented",
                  value.safe ? "a safe string in a list" : tn_jinja_kind_name(value));
    job->depth--;
}

void tn_jinja_print(tn_rendering *job, tn_value value) {
    if (tn_is_text(value))
        tn_jinja_write(job, tn_as_slice(value));
    else if (value.kind != TN_VALUE_UNDEFINED)
        print_nested(job, value, NULL, 0);
}

void tn_jinja_print_json(tn_rendering *job, tn_value value, const tn_json_style *style) {
    print_nested(job, value, style, 0);
}

void tn_jinja_print_html(tn_rendering *job, tn_value text) {
    static const char signs[] = "&<>'\"", *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    for (int64_t i = 0; i < tn_as_slice(text).bytes; i++) {
        const char *sign = text.at[i] && !text.safe ? strchr(signs, text.at[i]) : NULL;
        tn_jinja_write(job, sign ? tn_slice_of(entities[sign - signs]) : (tn_slice){text.at + i, 1});
    }
}

tn_slice tn_jinja_text(tn_rendering *job, tn_value value) {
    if (tn_is_text(value)) return tn_as_slice(value);
    const int64_t start = job->output.count;
    tn_jinja_print(job, value);
    return tn_as_slice(tn_jinja_cut(job, start));
}
