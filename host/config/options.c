#include "host/config/options.h"

#include <inttypes.h>

#include "host/base/files.h"
#include "host/base/globs.h"
#include "host/base/steady_file.h"
#include "host/base/words.h"
#include "host/config/yaml_io.h"

int64_t tn_option_size(uint32_t type) {
    if (type < TN_OPTION_FLAG || type > TN_OPTION_INTEGERS) return 0;
    if (type >= TN_OPTION_NUMBERS) return sizeof(tn_list);
    return type >= TN_OPTION_TEXT ? sizeof(const char *) : sizeof(int64_t);
}

static tn_status refuse_key(tn_arena *arena, tn_options options, const tn_node *node, const char *path,
                            const char *others) {
    tn_guess guess = {.word = path};
    tn_guess_offer_list(&guess, others);
    const char *names = "";
    for (int64_t i = 0; i < options.count && names; i++) {
        tn_guess_offer(&guess, options.items[i].name);
        names = tn_arena_format(arena, "%s%s%s", names, i ? ", " : "", options.items[i].name);
    }
    if (!options.owner)
        return tn_refuse(arena->error, "%s: unknown key \"%s\"%s", node->origin.place, path, guess.hint);
    if (*guess.hint || !names)
        return tn_refuse(arena->error, "%s: %s has no option \"%s\"%s", node->origin.place, options.owner, path,
                         guess.hint);
    return tn_refuse(arena->error, "%s: %s has no option \"%s\" (it has %s)", node->origin.place, options.owner, path,
                     *names ? names : "none");
}

static tn_status check_keys(tn_arena *arena, tn_options options, const tn_node *map, const char *prefix,
                            const char *others) {
    for (const tn_node *child = map->first; child; child = child->next) {
        const char *path = tn_arena_format(arena, "%s%s", prefix, child->key);
        const char *inner = path ? tn_arena_format(arena, "%s.", path) : NULL, *nested = NULL;
        if (!inner) return TN_FAILED;
        if (strchr(child->key, '.'))
            return tn_refuse(arena->error, "%s: write \"%s\" as nested keys, {a: {b: ...}}", child->origin.place, path);
        bool known = tn_word_in(path, others);
        for (int64_t i = 0; i < options.count; i++) {
            known = known || strcmp(options.items[i].name, path) == 0;
            if (!nested && strncmp(options.items[i].name, inner, strlen(inner)) == 0) nested = options.items[i].name;
        }
        if (known || (nested && child->kind == TN_NODE_NULL)) continue;
        if (!nested) return refuse_key(arena, options, child, path, others);
        if (child->kind != TN_NODE_MAP)
            return tn_refuse(arena->error, "%s: %s must be a mapping, such as {%s: ...}", child->origin.place, path,
                             nested + strlen(inner));
        TN_TRY(check_keys(arena, options, child, inner, others));
    }
    return TN_OK;
}

tn_status tn_options_check_keys(tn_arena *arena, tn_options options, const tn_node *map, const char *others) {
    return check_keys(arena, options, map, "", others);
}

static tn_status refuse_value(tn_arena *arena, const tn_option *option, const tn_node *node, const char *wanted) {
    if (!wanted) return TN_FAILED;
    if (node->kind == TN_NODE_SCALAR)
        return tn_refuse(arena->error, "%s: %s must be %s, not \"%.200s\"%s", node->origin.place, option->name, wanted,
                         node->text, tn_node_comma_advice(node));
    return tn_refuse(arena->error, "%s: %s must be %s, not %s", node->origin.place, option->name, wanted,
                     node->kind == TN_NODE_MAP    ? "a mapping"
                     : node->kind == TN_NODE_LIST ? "a list"
                                                  : "null");
}

static tn_status refuse_range(tn_arena *arena, const tn_option *option, const tn_node *node) {
    const char *kind =
        option->type == TN_OPTION_INTEGER || option->type == TN_OPTION_INTEGERS ? "a whole number" : "a number";
    if (option->choices && !(kind = tn_arena_format(arena, "%s or %s", option->choices, kind))) return TN_FAILED;
    if (isfinite(option->maximum))
        kind = tn_arena_format(arena, "%s from %.15g to %.15g", kind, option->minimum, option->maximum);
    else if (isfinite(option->minimum))
        kind = tn_arena_format(arena, "%s, %.15g or more", kind, option->minimum);
    return refuse_value(arena, option, node, kind);
}

static bool in_range(const tn_option *option, double value) {
    return value >= option->minimum && value <= option->maximum;
}

static tn_status read_number(tn_arena *arena, const tn_option *option, const tn_node *node, double *value) {
    const bool fits = tn_node_number(node, value) && in_range(option, *value) &&
                      (option->type != TN_OPTION_INTEGERS || *value == floor(*value));
    return fits ? TN_OK : refuse_range(arena, option, node);
}

static tn_status read_integer(tn_arena *arena, const tn_option *option, const tn_node *node, int64_t *value) {
    *value = 0;
    if (node->text && tn_word_in(node->text, option->choices)) return TN_OK;
    return tn_node_integer(node, value) && in_range(option, (double)*value) ? TN_OK : refuse_range(arena, option, node);
}

static tn_status read_text(tn_arena *arena, const tn_option *option, const tn_node *node, const char **value) {
    *value = node->text;
    if (node->text && (!option->choices || tn_word_in(node->text, option->choices))) return TN_OK;
    return refuse_value(arena, option, node,
                        option->choices ? tn_arena_format(arena, "one of %s", option->choices) : "text");
}

const char *tn_option_path(tn_arena *arena, const tn_node *node) {
    if (!node->text || !*node->text)
        return tn_refuse_null(arena->error, "%s: %s must be a path", node->origin.place,
                              node->key ? node->key : "this");
    const char *path = tn_path_as_stored(arena, node->origin.base, node->text);
    if (!path) tn_locate(arena->error, "%s", node->origin.place);
    return path;
}

static tn_status refuse_path(tn_arena *arena, const tn_option *option, const tn_node *node, const char *path) {
    return tn_refuse(arena->error, "%s: %s: %s %s%s", node->origin.place, option->name, path,
                     tn_path_is_listed(path) ? "is a link to something that does not exist" : "does not exist",
                     strchr(node->text, '\\') ? "; folders are separated by /" : "");
}

static tn_status read_path(tn_arena *arena, const tn_option *option, const tn_node *node, const char **value) {
    if (!(*value = tn_option_path(arena, node))) return tn_failure(arena->error);
    return tn_path_exists(*value) ? tn_refuse_lfs_pointer(*value, arena->error)
                                  : refuse_path(arena, option, node, *value);
}

// Appends the files that a path or glob names to `found`, a list.
static tn_status expand(tn_arena *arena, const tn_option *option, const tn_node *node, tn_node *found) {
    const char *single[] = {tn_option_path(arena, node), NULL}, **paths = single;
    if (!*single) return tn_failure(arena->error);
    if (!tn_path_exists(*single)) {
        if (!strpbrk(node->text, "*?[")) return refuse_path(arena, option, node, *single);
        if (!(paths = tn_glob(arena, node->origin.base, node->text))) return tn_failure(arena->error);
    }
    if (!*paths)
        return tn_refuse(arena->error, "%s: %s: no file matches %s", node->origin.place, option->name, *single);
    for (; *paths; paths++) {
        TN_TRY(tn_refuse_lfs_pointer(*paths, arena->error));
        if (!tn_node_append(found, tn_node_scalar(arena, *paths, true, node->origin))) return TN_FAILED;
    }
    return TN_OK;
}

// The items of a list option, as the children of a node.
static const tn_node *items_of(tn_arena *arena, const tn_option *option, const tn_node *node) {
    const bool pairs = option->type == TN_OPTION_PAIRS;
    if (pairs != (node->kind == TN_NODE_MAP)) {
        (void)refuse_value(arena, option, node, pairs ? "a mapping" : "a value or a list"); // NULL stands for it
        return NULL;
    }
    tn_node *list = tn_node_new(arena, TN_NODE_LIST, node->origin);
    const bool single = node->kind == TN_NODE_SCALAR;
    for (const tn_node *item = single ? node : node->first; item && list; item = single ? NULL : item->next)
        if (option->type == TN_OPTION_PATHS ? expand(arena, option, item, list) != TN_OK
                                            : !tn_node_append(list, tn_node_copy(arena, item)))
            return NULL;
    return list;
}

static tn_status read_list(tn_arena *arena, const tn_option *option, const tn_node *node, tn_list *list) {
    const tn_node *items = items_of(arena, option, node);
    if (!items) return tn_failure(arena->error);
    if (!items->count && !option->fallback)
        return tn_refuse(arena->error, "%s: %s is empty", node->origin.place, option->name);
    const char **texts = tn_arena_allocate(arena, 2 * items->count, sizeof *texts);
    double *numbers = tn_arena_allocate(arena, items->count, sizeof *numbers);
    if (!texts || !numbers) return TN_FAILED;
    const char **keys = texts + items->count;
    *list = (tn_list){items->count, texts, keys, numbers};
    for (const tn_node *item = items->first; item; item = item->next) {
        *keys++ = item->key;
        TN_TRY(option->type == TN_OPTION_NUMBERS || option->type == TN_OPTION_INTEGERS
                   ? read_number(arena, option, item, numbers++)
                   : read_text(arena, option, item, texts++));
    }
    return TN_OK;
}

static tn_status read_option(tn_arena *arena, const tn_option *option, const tn_node *node, void *value) {
    bool flag;
    switch (option->type) {
    case TN_OPTION_FLAG:
        if (!tn_node_flag(node, &flag)) return refuse_value(arena, option, node, "true or false");
        *(int64_t *)value = flag;
        return TN_OK;
    case TN_OPTION_INTEGER: return read_integer(arena, option, node, value);
    case TN_OPTION_NUMBER: return read_number(arena, option, node, value);
    case TN_OPTION_TEXT: return read_text(arena, option, node, value);
    case TN_OPTION_PATH: return read_path(arena, option, node, value);
    default: return read_list(arena, option, node, value);
    }
}

static bool is_nullable(const tn_option *option) {
    return (option->type == TN_OPTION_INTEGER || option->type == TN_OPTION_NUMBER) &&
           tn_word_in("null", option->choices);
}

tn_status tn_options_read(tn_arena *arena, tn_options options, const tn_node *map, void *values) {
    for (const tn_option *option = options.items; option < options.items + options.count; option++) {
        const tn_node *node = tn_node_find(map, option->name);
        if (!node && tn_node_entry(map, option->name) && is_nullable(option)) continue;
        if (!node && !option->fallback)
            return tn_refuse(arena->error, "%s: %s needs \"%s\": %s", map->origin.place,
                             options.owner ? options.owner : "a run", option->name, option->help);
        if (!node && !*option->fallback) continue;
        if (!node &&
            !(node = tn_yaml_read_value(arena, option->fallback, (tn_origin){"its default", map->origin.base})))
            return tn_failure(arena->error);
        TN_TRY(read_option(arena, option, node, (char *)values + option->offset));
    }
    return TN_OK;
}

// The shortest text that reads back as the same number, with the point that YAML 1.1 readers need.
static tn_node *number_node(tn_arena *arena, double value, tn_origin origin) {
    char text[40];
    double back = NAN;
    for (int digits = 15; digits <= 17 && back != value; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strchr(text, ',')) *strchr(text, ',') = '.';
        tn_node_number(&(tn_node){TN_NODE_SCALAR, .text = text}, &back);
    }
    const int mantissa = (int)strcspn(text, "e");
    const char *point = strchr(text, '.') ? "" : ".0";
    return tn_node_scalar(arena, tn_arena_format(arena, "%.*s%s%s", mantissa, text, point, text + mantissa), false,
                          origin);
}

static tn_node *list_node(tn_arena *arena, const tn_option *option, const tn_list *list, tn_origin origin) {
    const bool pairs = option->type == TN_OPTION_PAIRS;
    tn_node *parent = tn_node_new(arena, pairs ? TN_NODE_MAP : TN_NODE_LIST, origin);
    for (int64_t i = 0; i < list->count; i++) {
        tn_node *item = option->type == TN_OPTION_NUMBERS ? number_node(arena, list->numbers[i], origin)
                        : option->type == TN_OPTION_INTEGERS
                            ? tn_node_scalar(arena, tn_arena_format(arena, "%.0f", list->numbers[i]), false, origin)
                            : tn_node_scalar(arena, list->texts[i], true, origin);
        if (!tn_node_append(parent, item)) return NULL;
        if (pairs) item->key = list->keys[i];
    }
    return parent;
}

static tn_node *option_node(tn_arena *arena, const tn_option *option, const void *value, tn_origin origin) {
    switch (option->type) {
    case TN_OPTION_FLAG: return tn_node_scalar(arena, *(const int64_t *)value ? "true" : "false", false, origin);
    case TN_OPTION_INTEGER:
        if (option->choices && *(const int64_t *)value == 0)
            return tn_node_scalar(arena, option->choices, !is_nullable(option), origin);
        return tn_node_scalar(arena, tn_arena_format(arena, "%" PRId64, *(const int64_t *)value), false, origin);
    case TN_OPTION_NUMBER:
        if (is_nullable(option) && *(const double *)value == 0) return tn_node_scalar(arena, "null", false, origin);
        return number_node(arena, *(const double *)value, origin);
    case TN_OPTION_TEXT:
    case TN_OPTION_PATH: return tn_node_scalar(arena, *(const char *const *)value, true, origin);
    default: return list_node(arena, option, value, origin);
    }
}

tn_status tn_options_write(tn_arena *arena, tn_options options, const void *values, tn_node *map) {
    static const char zeros[sizeof(int64_t)];
    for (const tn_option *option = options.items; option < options.items + options.count; option++) {
        const void *value = (const char *)values + option->offset;
        // Every type starts with a number, a pointer or a count.
        if (option->fallback && !*option->fallback && memcmp(value, zeros, sizeof zeros) == 0) continue;
        TN_TRY(tn_node_set(arena, map, option->name, option_node(arena, option, value, map->origin)));
    }
    return TN_OK;
}

tn_list tn_option_files(const tn_option *option, const void *values) {
    const void *value = (const char *)values + option->offset;
    if (option->type == TN_OPTION_PATHS) return *(const tn_list *)value;
    return (tn_list){option->type == TN_OPTION_PATH && *(const char *const *)value, .texts = value};
}
