#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <yaml.h>

#include "host/base/encoding.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/config/yaml_io.h"

// Far above any real file, and low enough that nesting and aliases cannot exhaust the stack or memory. They hold for
// the tree with its aliases expanded.
enum { DEEPEST = 32, MOST_VALUES = 250000, MOST_MIB = 16 };

typedef struct extent {
    int64_t values, bytes;
    int depth;
} extent;

// An entry of a tsearch tree: an anchor, or a key of a map.
typedef struct named {
    const char *name;
    const tn_node *node;
    extent size;
} named;

typedef struct reader {
    tn_arena *arena;
    const char *text;
    yaml_parser_t parser;
    yaml_event_t event;
    yaml_mark_t number_end; // of the last event, if that was a plain scalar that ends in a digit
    bool after_comma;       // whether this event is digits that follow such a scalar and a bare comma
    tn_origin origin;
    bool numbered; // whether places carry a line
    size_t line;
    const char *place; // of that line
    void *anchors;
    extent total;
} reader;

static int by_name(const void *a, const void *b) { return strcmp(((const named *)a)->name, ((const named *)b)->name); }
static void leave_to_arena(void *entry) { (void)entry; }

// The tree's entry of that name, which is added without a node if there is none.
static named *entry_of(reader *in, void **tree, const char *name) {
    named *added = name ? tn_arena_allocate(in->arena, 1, sizeof *added) : NULL;
    if (!added) return NULL;
    added->name = name;
    named **found = tsearch(added, tree, by_name);
    return found ? *found : tn_fail_null(in->arena->error, "out of memory");
}

static tn_origin origin_at(reader *in, size_t line) {
    if (in->numbered && (!in->place || line != in->line))
        in->place = tn_arena_format(in->arena, "%s:%zu", in->origin.place, line + 1);
    in->line = line;
    return (tn_origin){in->place ? in->place : in->origin.place, in->origin.base};
}

// libyaml's marks count characters.
static char byte_at(const reader *in, yaml_mark_t mark) {
    const char *at = in->text;
    for (size_t i = 0; i < mark.index && *at; i++)
        for (at++; (*at & 0xc0) == 0x80;) at++;
    return *at;
}

static void report_problem(reader *in) {
    const yaml_parser_t *parser = &in->parser;
    tn_error *error = in->arena->error;
    if (!parser->problem) {
        tn_report(error, TN_FAILED, "out of memory");
    } else if (parser->error == YAML_READER_ERROR) {
        const int64_t line = tn_line_at(in->text, (int64_t)parser->problem_offset);
        tn_report(error, TN_BAD_INPUT, "%s: %s", origin_at(in, (size_t)line - 1).place, parser->problem);
    } else {
        const char *place = origin_at(in, parser->problem_mark.line).place;
        if (byte_at(in, parser->problem_mark) == '\t')
            tn_report(error, TN_BAD_INPUT, "%s: YAML does not allow a tab here; indent with spaces", place);
        else if (parser->context && parser->context_mark.line != parser->problem_mark.line)
            tn_report(error, TN_BAD_INPUT, "%s: %s %s that starts on line %zu", place, parser->problem, parser->context,
                      parser->context_mark.line + 1);
        else
            tn_report(error, TN_BAD_INPUT, "%s: %s", place, parser->problem);
    }
}

static bool advance(reader *in) {
    yaml_event_t *event = &in->event;
    yaml_event_delete(event);
    if (!yaml_parser_parse(&in->parser, event)) return report_problem(in), false;
    const bool plain = event->type == YAML_SCALAR_EVENT && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    const char *text = plain ? (const char *)event->data.scalar.value : "";
    const bool numeric = *text && !text[strspn(text, "0123456789+-eE")];
    in->after_comma = numeric && strchr("0123456789", *text) && in->number_end.column &&
                      event->start_mark.line == in->number_end.line &&
                      event->start_mark.column == in->number_end.column + 1;
    in->number_end = numeric && strchr("0123456789", text[strlen(text) - 1]) ? event->end_mark : (yaml_mark_t){0};
    return true;
}

static bool grow(reader *in, extent more, int depth, tn_origin origin) {
    extent *total = &in->total;
    *total = (extent){total->values + more.values, total->bytes + more.bytes, (int)tn_max(total->depth, depth)};
    if (depth <= DEEPEST && total->values <= MOST_VALUES && total->bytes <= (int64_t)MOST_MIB << 20) return true;
    tn_report(in->arena->error, TN_BAD_INPUT, "%s: %smore than %d levels, %d values or %d MiB", origin.place,
              in->event.type == YAML_ALIAS_EVENT ? "aliases expand to " : "", DEEPEST, MOST_VALUES, MOST_MIB);
    return false;
}

static tn_node *read_node(reader *in, int depth);

// Between brackets, a comma ends a value, so 0,5 would be read as 0 and 5.
static tn_node *refuse_comma(reader *in, const tn_node *before, const tn_node *after) {
    return tn_refuse_null(in->arena->error, "%s: \"%.40s,%.40s\" would be read as two values" TN_COMMA_ADVICE,
                          after->origin.place, before->text, after->text);
}

static tn_node *read_items(reader *in, tn_node *list, int depth) {
    while (list && advance(in)) {
        if (in->event.type == YAML_SEQUENCE_END_EVENT) return list;
        const bool after_comma = in->after_comma;
        tn_node *item = read_node(in, depth + 1);
        // [0,5] is also how JSON spells two numbers, but nothing spells one as 001.
        if (item && after_comma && item->text[0] == '0' && item->text[1]) return refuse_comma(in, list->last, item);
        if (!tn_node_append(list, item)) return NULL;
    }
    return NULL;
}

// `<<: *defaults`, or a list of them: what the map does not give itself comes from the first of those that does.
static tn_node *merge(reader *in, tn_node *map, const tn_node *sources, void **keys) {
    const bool single = sources->kind != TN_NODE_LIST;
    for (const tn_node *source = single ? sources : sources->first; source; source = single ? NULL : source->next) {
        if (source->kind != TN_NODE_MAP)
            return tn_refuse_null(in->arena->error, "%s: << takes mappings", sources->origin.place);
        for (const tn_node *child = source->first; child; child = child->next) {
            named *entry = entry_of(in, keys, child->key);
            if (!entry || (!entry->node && !(entry->node = tn_node_append(map, tn_node_copy(in->arena, child)))))
                return NULL;
        }
    }
    return map;
}

static tn_node *read_entries(reader *in, tn_node *map, int depth, void **keys) {
    named merged = {0};
    while (map && advance(in)) {
        if (in->event.type == YAML_MAPPING_END_EVENT) return merged.node ? merge(in, map, merged.node, keys) : map;
        const bool after_comma = in->after_comma;
        const tn_node *key = read_node(in, depth + 1);
        if (!key) return NULL;
        if (!key->text) return tn_refuse_null(in->arena->error, "%s: a key must be a word", key->origin.place);
        named *entry = !key->quoted && strcmp(key->text, "<<") == 0 ? &merged : entry_of(in, keys, key->text);
        if (entry && entry->node)
            return tn_refuse_null(in->arena->error, "%s: \"%.200s\" is given twice (first at %s)", key->origin.place,
                                  key->text, entry->node->origin.place);
        tn_node *value = entry && advance(in) ? read_node(in, depth + 1) : NULL;
        if (!value) return NULL;
        if (after_comma && value->kind == TN_NODE_NULL && map->last && map->last->text)
            return refuse_comma(in, map->last, key);
        value->key = key->text;
        value->origin = key->origin;
        entry->node = entry == &merged ? value : tn_node_append(map, value);
    }
    return NULL;
}

static tn_node *read_map(reader *in, tn_node *map, int depth) {
    void *keys = NULL;
    map = read_entries(in, map, depth, &keys);
    tdestroy(keys, leave_to_arena);
    return map;
}

static tn_node *read_alias(reader *in, tn_origin origin, int depth) {
    const named wanted = {.name = (const char *)in->event.data.alias.anchor};
    named *const *found = tfind(&wanted, &in->anchors, by_name);
    if (!found)
        return tn_refuse_null(in->arena->error, "%s: there is no anchor &%s (quote a value that starts with *)",
                              origin.place, wanted.name);
    if (!grow(in, (*found)->size, depth + (*found)->size.depth, origin)) return NULL;
    tn_node *copy = tn_node_copy(in->arena, (*found)->node);
    if (copy) copy->key = NULL;
    return copy;
}

static tn_node *read_scalar(reader *in, tn_origin origin, const char *tag) {
    const char *text = (const char *)in->event.data.scalar.value;
    if (strlen(text) != in->event.data.scalar.length)
        return tn_refuse_null(in->arena->error, "%s: in double quotes, \\0 is a NUL; use single quotes", origin.place);
    const bool quoted = tag ? strcmp(tag, YAML_STR_TAG) == 0 : in->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    return tn_node_scalar(in->arena, text, quoted, origin);
}

static tn_node *read_node(reader *in, int depth) {
    const yaml_event_t *event = &in->event;
    const tn_origin origin = origin_at(in, event->start_mark.line);
    if (event->type == YAML_ALIAS_EVENT) return read_alias(in, origin, depth);
    const bool scalar = event->type == YAML_SCALAR_EVENT, list = event->type == YAML_SEQUENCE_START_EVENT;
#define PROPERTY(name)                                      \
    (const char *)(scalar ? event->data.scalar.name         \
                   : list ? event->data.sequence_start.name \
                          : event->data.mapping_start.name)
    const char *label = PROPERTY(anchor), *tag = PROPERTY(tag);
#undef PROPERTY
    if (tag && (strncmp(tag, "tag:yaml.org,2002:", strlen("tag:yaml.org,2002:")) != 0 ||
                !tn_word_in(tag + strlen("tag:yaml.org,2002:"), "str|int|float|bool|null|map|seq|python/tuple")))
        return tn_refuse_null(in->arena->error, "%s: the tag %.200s is not implemented", origin.place, tag);
    const char *name = label ? tn_arena_format(in->arena, "%s", label) : NULL;
    const extent before = in->total;
    in->total.depth = depth;
    if (!grow(in, (extent){1, scalar ? (int64_t)event->data.scalar.length : 0, 0}, depth, origin)) return NULL;
    tn_node *node = scalar ? read_scalar(in, origin, tag)
                    : list ? read_items(in, tn_node_new(in->arena, TN_NODE_LIST, origin), depth)
                           : read_map(in, tn_node_new(in->arena, TN_NODE_MAP, origin), depth);
    const extent size = {in->total.values - before.values, in->total.bytes - before.bytes, in->total.depth - depth};
    named *anchor = node ? entry_of(in, &in->anchors, name) : NULL;
    if (anchor) *anchor = (named){name, node, size};
    in->total.depth = (int)tn_max(in->total.depth, before.depth);
    return node;
}

static tn_node *read_document(reader *in) {
    for (int i = 0; i < 2; i++) // the start of the stream, and of the document
        if (!advance(in)) return NULL;
    if (in->event.type == YAML_STREAM_END_EVENT) return tn_node_new(in->arena, TN_NODE_NULL, in->origin);
    tn_node *root = advance(in) ? read_node(in, 0) : NULL;
    for (int i = 0; i < 2; i++) // and their ends
        if (!root || !advance(in)) return NULL;
    if (in->event.type == YAML_STREAM_END_EVENT) return root;
    return tn_refuse_null(in->arena->error, "%s: a second document starts here",
                          origin_at(in, in->event.start_mark.line).place);
}

static tn_node *read_text(reader in) {
    if (!yaml_parser_initialize(&in.parser)) return tn_fail_null(in.arena->error, "out of memory");
    yaml_parser_set_encoding(&in.parser, YAML_UTF8_ENCODING);
    yaml_parser_set_input_string(&in.parser, (const unsigned char *)in.text, strlen(in.text));
    tn_node *root = read_document(&in);
    tdestroy(in.anchors, leave_to_arena);
    yaml_event_delete(&in.event);
    yaml_parser_delete(&in.parser);
    return in.arena->error->status == TN_OK ? root : NULL;
}

// The code unit of the escape \uXXXX at `at`, or 0.
static unsigned long escaped_unit(const char *at) {
    char digits[5] = "";
    if (at[0] != '\\' || at[1] != 'u' || strspn(strncpy(digits, at + 2, 4), "0123456789abcdefABCDEF") != 4) return 0;
    return strtoul(digits, NULL, 16);
}

// JSON spells a character beyond U+FFFF as two escapes, which libyaml refuses. They become YAML's one.
static void join_surrogates(char *text) {
    const char *from = text + strspn(text, " \t\n");
    if (*from != '{' || from[1 + strspn(from + 1, " \t\n")] != '"') return;
    for (from = text; *from;) {
        const unsigned long high = escaped_unit(from), low = high >> 10 == 0xd800 >> 10 ? escaped_unit(from + 6) : 0;
        if (low >> 10 == 0xdc00 >> 10) {
            text += sprintf(text, "\\U%08lX", 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)));
            from += 12;
        } else if ((*text++ = *from++) == '\\' && *from) {
            *text++ = *from++;
        }
    }
    *text = '\0';
}

tn_node *tn_yaml_read_file(tn_arena *arena, const char *path) {
    char *text = tn_read_text(arena, path, MOST_MIB, &(int64_t){0});
    const tn_origin origin = {tn_arena_format(arena, "%s", path),
                              tn_path_folder(arena, tn_path_absolute(arena, NULL, path))};
    if (!text || !origin.place || !origin.base) return NULL;
    join_surrogates(text);
    tn_node *root = read_text((reader){arena, text, .origin = origin, .numbered = true});
    if (root) root->origin = origin;
    return root;
}

tn_node *tn_yaml_read_value(tn_arena *arena, const char *text, tn_origin origin) {
    if (!text || !*text || !strchr("[{\"'", *text)) return tn_node_scalar(arena, text, false, origin);
    return read_text((reader){arena, text, .origin = origin});
}
