#include "host/formats/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "host/base/encoding.h"
#include "host/base/files.h"

// A value takes Jansson up to a hundred times its bytes, so values are counted first. The largest tokenizers have 35 MB
// and two million.
enum { MOST_MIB = 128, MOST_VALUES = 5 * 1000 * 1000, DEEPEST = 64 };

// The next byte after `at` that is in no string.
static int64_t step_over(const char *text, int64_t bytes, int64_t at) {
    if (text[at] == '"')
        for (at++; at < bytes && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    return at + 1;
}

static tn_status check_size(const char *text, int64_t bytes, const char *path, tn_error *error) {
    for (int64_t at = 0, depth = 0, values = 0; at < bytes; at = step_over(text, bytes, at)) {
        const bool opens = text[at] == '[' || text[at] == '{';
        depth += opens - (text[at] == ']' || text[at] == '}');
        values += opens || text[at] == ',';
        if (depth > DEEPEST || values > MOST_VALUES)
            return tn_refuse(error, "%s:%" PRId64 ": more than %d levels or %d values", path, tn_line_at(text, at),
                             DEEPEST, MOST_VALUES);
    }
    return TN_OK;
}

// Such as the 0,001 of "eps": 0,001, where a key should follow the comma.
static bool stopped_at_decimal_comma(const char *text, int64_t end) {
    while (end > 0 && text[end - 1] >= '0' && text[end - 1] <= '9') end--;
    return end >= 2 && text[end - 1] == ',' && text[end - 2] >= '0' && text[end - 2] <= '9';
}

json_t *tn_json_parse(const char *text, int64_t bytes, size_t flags, const char *path, tn_error *error) {
    if (check_size(text, bytes, path, error) != TN_OK) return NULL;
    json_error_t problem;
    errno = 0; // Jansson may take running out of memory for a fault in the text
    json_t *value = json_loadb(text, (size_t)bytes, JSON_REJECT_DUPLICATES | flags, &problem);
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

char *tn_json_read_text(tn_arena *arena, const char *path, int64_t *bytes) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    char *text = tn_read_text(arena, path, MOST_MIB, bytes);
    for (int64_t at = 0; text && at < *bytes; at = step_over(text, *bytes, at))
        for (size_t i = 0; i < sizeof words / sizeof *words; i++)
            if (text[at] == *words[i][0] && strncmp(text + at, words[i][0], strlen(words[i][0])) == 0)
                memcpy(text + at, words[i][1], strlen(words[i][1]));
    return text;
}

json_t *tn_json_read(tn_arena *arena, const char *path) {
    tn_arena file = {.error = arena->error};
    int64_t bytes;
    const char *text = tn_json_read_text(&file, path, &bytes);
    json_t *value = text ? tn_json_parse(text, bytes, 0, path, arena->error) : NULL;
    tn_arena_free(&file);
    return value;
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
