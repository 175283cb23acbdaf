#include "host/formats/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "host/base/encoding.h"
#include "host/base/files.h"
#include "host/formats/json_scanner.h"

// The largest tokenizers have 35 MB and two million values.
enum { MOST_MIB = 128, MOST_VALUES = 5 * 1000 * 1000, DEEPEST = 64 };

// Writes what the scanner makes of the text, unless `out` is NULL, and gives its bytes; or -1 if it is too large.
static int64_t scan(tn_json_scanner scanner, const char *text, int64_t bytes, char *out, const char *path,
                    tn_error *error) {
    int64_t written = 0;
    for (int64_t at = 0; at < bytes;) {
        const tn_json_piece piece = tn_json_scan(&scanner, text + at, bytes - at);
        if (scanner.depth > DEEPEST || scanner.values > MOST_VALUES) {
            tn_report(error, TN_BAD_INPUT, "%s:%" PRId64 ": more than %d levels or %d values", path,
                      tn_line_at(text, at), DEEPEST, MOST_VALUES);
            return -1;
        }
        if (out) memcpy(out + written, piece.text, (size_t)piece.bytes);
        at += piece.taken;
        written += piece.bytes;
    }
    return written;
}

// With a terminator. `bytes` are the text's before, and the copy's after.
static char *strict_copy(tn_arena *arena, tn_json_scanner scanner, const char *text, int64_t *bytes, const char *path) {
    const int64_t needed = text ? scan(scanner, text, *bytes, NULL, path, arena->error) : -1;
    char *copy = needed < 0 ? NULL : tn_arena_allocate(arena, needed + 1, 1);
    if (copy) *bytes = scan(scanner, text, *bytes, copy, path, arena->error);
    return copy;
}

// In place. Gives the bytes that are left.
static size_t show_nul(char *text) {
    size_t bytes = 0;
    for (const char *at = text; *at; bytes++) {
        const bool nul = strncmp(at, TN_JSON_HIDDEN_NUL, strlen(TN_JSON_HIDDEN_NUL)) == 0;
        text[bytes] = (char)(nul ? 0 : *at);
        at += nul ? strlen(TN_JSON_HIDDEN_NUL) : 1;
    }
    return bytes;
}

// In all strings and keys. False if memory runs out.
static bool restore_nul(tn_arena *arena, json_t *value) {
    char *text;
    if (json_is_string(value) && strstr(json_string_value(value), TN_JSON_HIDDEN_NUL))
        return (text = tn_arena_format(arena, "%s", json_string_value(value))) &&
               !json_string_setn_nocheck(value, text, show_nul(text));
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!restore_nul(arena, json_array_get(value, i))) return false;
    // A key that is restored goes to the end, where the walk must not take it up again.
    void *entry = json_object_iter(value);
    for (size_t left = json_object_size(value); left; left--) {
        const char *key = json_object_iter_key(entry);
        json_t *member = json_object_iter_value(entry);
        entry = json_object_iter_next(value, entry);
        if (!restore_nul(arena, member)) return false;
        if (!strstr(key, TN_JSON_HIDDEN_NUL)) continue;
        if (!(text = tn_arena_format(arena, "%s", key)) ||
            json_object_setn_nocheck(value, text, show_nul(text), member))
            return false;
        json_object_del(value, key);
    }
    return true;
}

// Such as the 0,001 of "eps": 0,001, where a key should follow the comma.
static bool stopped_at_decimal_comma(const char *text, int64_t end) {
    while (end > 0 && text[end - 1] >= '0' && text[end - 1] <= '9') end--;
    return end >= 2 && text[end - 1] == ',' && text[end - 2] >= '0' && text[end - 2] <= '9';
}

static json_t *load(const char *text, int64_t bytes, const char *path, tn_error *error) {
    json_error_t problem;
    errno = 0; // Jansson may take running out of memory for a fault in the text
    json_t *value = json_loadb(text, (size_t)bytes, JSON_REJECT_DUPLICATES, &problem);
    if (!value && (errno == ENOMEM || !*problem.text || json_error_code(&problem) == json_error_out_of_memory))
        return tn_fail_null(error, "out of memory for %s", path);
    if (!value) {
        const bool comma = problem.position < bytes && stopped_at_decimal_comma(text, problem.position);
        return tn_refuse_null(error, "%s:%d: %s%s", path, problem.line, problem.text, comma ? TN_COMMA_ADVICE : "");
    }
    if (json_is_object(value)) return value;
    json_decref(value);
    return tn_refuse_null(error, "%s does not hold a JSON object", path);
}

json_t *tn_json_parse(const char *text, int64_t bytes, size_t flags, const char *path, tn_error *error) {
    tn_arena copies = {.error = error};
    const tn_json_scanner scanner = {.hides_nul = flags & JSON_ALLOW_NUL && memmem(text, (size_t)bytes, "\\u0000", 6),
                                     .huge_is_real = true};
    const char *strict = strict_copy(&copies, scanner, text, &bytes, path);
    json_t *value = strict ? load(strict, bytes, path, error) : NULL;
    if (scanner.hides_nul && !restore_nul(&copies, value)) {
        json_decref(value);
        value = tn_fail_null(error, "out of memory for %s", path);
    }
    tn_arena_free(&copies);
    return value;
}

char *tn_json_read_text(tn_arena *arena, const char *path, int64_t *bytes) {
    return strict_copy(arena, (tn_json_scanner){0}, tn_read_text(arena, path, MOST_MIB, bytes), bytes, path);
}

static json_t *read_with(size_t flags, const char *path, tn_error *error) {
    tn_arena file = {.error = error};
    int64_t bytes;
    const char *text = tn_read_text(&file, path, MOST_MIB, &bytes);
    json_t *value = text ? tn_json_parse(text, bytes, flags, path, error) : NULL;
    tn_arena_free(&file);
    return value;
}

json_t *tn_json_read(tn_arena *arena, const char *path) { return read_with(0, path, arena->error); }
json_t *tn_json_read_with_nul(tn_arena *arena, const char *path) {
    return read_with(JSON_ALLOW_NUL, path, arena->error);
}

bool tn_json_integer(const json_t *value, int64_t *integer) {
    const double number = json_real_value(value);
    if (json_is_string(value))
        return tn_node_integer(&(tn_node){TN_NODE_SCALAR, .text = json_string_value(value)}, integer);
    *integer = fabs(number) > 0 && fabs(number) <= 0x1p53 ? (int64_t)number : json_integer_value(value);
    return json_is_number(value) && (json_is_integer(value) || (double)*integer == number);
}

// Not json_dumps, which takes running out of memory in a key for success.
char *tn_json_dump(const json_t *value, size_t flags) {
    const size_t length = value ? json_dumpb(value, NULL, 0, flags) : 0;
    char *text = length ? calloc(length + 1, 1) : NULL;
    if (text && json_dumpb(value, text, length, flags) == length) return text;
    free(text);
    return NULL;
}

typedef struct document {
    const json_t *value;
    int digits;
} document;

// A failure to write shows on the stream.
static tn_status write_document(FILE *stream, const void *content, tn_error *error) {
    const document *it = content;
    if (json_dumpf(it->value, stream, JSON_INDENT(2) | JSON_REAL_PRECISION(it->digits)) != 0 && !ferror(stream))
        return tn_fail(error, "out of memory");
    fputc('\n', stream);
    return TN_OK;
}

static tn_status write_with(tn_arena *arena, const char *path, json_t *value, int digits) {
    const tn_status status = value ? tn_write_file(arena, path, write_document, &(document){value, digits})
                                   : tn_fail(arena->error, "out of memory");
    json_decref(value);
    return status;
}

tn_status tn_json_write(tn_arena *arena, const char *path, json_t *value) { return write_with(arena, path, value, 15); }
tn_status tn_json_write_exactly(tn_arena *arena, const char *path, json_t *value) {
    return write_with(arena, path, value, 17);
}

tn_node *tn_json_to_node(tn_arena *arena, json_t *value, tn_origin origin) {
    if (json_is_string(value)) return tn_node_scalar(arena, json_string_value(value), true, origin);
    if (!json_is_object(value) && !json_is_array(value)) {
        char text[64] = "";
        json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY);
        return tn_node_scalar(arena, text, false, origin);
    }
    tn_node *parent = tn_node_new(arena, json_is_object(value) ? TN_NODE_MAP : TN_NODE_LIST, origin);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!tn_node_append(parent, tn_json_to_node(arena, json_array_get(value, i), origin))) return NULL;
    for (void *entry = json_object_iter(value); entry; entry = json_object_iter_next(value, entry)) {
        tn_node *child = tn_node_append(parent, tn_json_to_node(arena, json_object_iter_value(entry), origin));
        if (!child || !(child->key = tn_arena_format(arena, "%s", json_object_iter_key(entry)))) return NULL;
    }
    return parent;
}

static json_t *from_scalar(const tn_node *node) {
    int64_t integer;
    double number;
    bool flag;
    if (node->quoted) return json_string(node->text);
    if (!strpbrk(node->text, ".eE") && tn_node_integer(node, &integer)) return json_integer(integer);
    if (tn_node_number(node, &number)) return json_real(number);
    return tn_node_flag(node, &flag) ? json_boolean(flag) : json_string(node->text);
}

json_t *tn_json_from_node(const tn_node *node) {
    if (node->kind == TN_NODE_NULL) return json_null();
    if (node->kind == TN_NODE_SCALAR) return from_scalar(node);
    json_t *parent = node->kind == TN_NODE_MAP ? json_object() : json_array();
    for (const tn_node *child = node->first; child; child = child->next) {
        json_t *value = tn_json_from_node(child);
        if (node->kind == TN_NODE_MAP ? json_object_set_new(parent, child->key, value)
                                      : json_array_append_new(parent, value)) {
            json_decref(parent);
            return NULL;
        }
    }
    return parent;
}
