#include "host/config/node.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <strings.h>

#include "host/base/words.h"

tn_node *tn_node_new(tn_arena *arena, tn_node_kind kind, tn_origin origin) {
    tn_node *node = tn_arena_allocate(arena, 1, sizeof *node);
    if (node) *node = (tn_node){.kind = kind, .origin = origin};
    return node;
}

tn_node *tn_node_scalar(tn_arena *arena, const char *text, bool quoted, tn_origin origin) {
    if (!text) return NULL;
    if (!quoted && tn_word_in(text, "|~|null|Null|NULL")) return tn_node_new(arena, TN_NODE_NULL, origin);
    tn_node *node = tn_node_new(arena, TN_NODE_SCALAR, origin);
    if (!node || !(node->text = tn_arena_format(arena, "%s", text))) return NULL;
    node->quoted = quoted;
    return node;
}

tn_node *tn_node_copy(tn_arena *arena, const tn_node *node) {
    tn_node *copy = node ? tn_node_new(arena, node->kind, node->origin) : NULL;
    if (!copy) return NULL;
    copy->key = node->key;
    copy->text = node->text;
    copy->quoted = node->quoted;
    for (const tn_node *child = node->first; child; child = child->next)
        if (!tn_node_append(copy, tn_node_copy(arena, child))) return NULL;
    return copy;
}

tn_node *tn_node_append(tn_node *list, tn_node *child) {
    if (!list || !child) return NULL;
    *(list->last ? &list->last->next : &list->first) = child;
    list->count++;
    return list->last = child;
}

static tn_node *replace(tn_node *old, const tn_node *value) {
    const tn_node place = *old;
    *old = *value;
    old->key = place.key;
    old->next = place.next;
    return old;
}

tn_node *tn_node_put(tn_node *map, const char *key, tn_node *child) {
    if (!key || !child) return NULL;
    tn_node *old = tn_node_entry(map, key);
    child->key = key;
    return old ? replace(old, child) : tn_node_append(map, child);
}

static tn_node *entry_named(const tn_node *map, const char *key, size_t length) {
    for (tn_node *child = map && map->kind == TN_NODE_MAP ? map->first : NULL; child; child = child->next)
        if (strncmp(child->key, key, length) == 0 && !child->key[length]) return child;
    return NULL;
}

tn_node *tn_node_entry(const tn_node *map, const char *key) { return entry_named(map, key, strlen(key)); }

tn_node *tn_node_find(const tn_node *map, const char *path) {
    const size_t length = strcspn(path, ".");
    tn_node *child = entry_named(map, path, length);
    if (!child || child->kind == TN_NODE_NULL) return NULL;
    return path[length] ? tn_node_find(child, path + length + 1) : child;
}

tn_status tn_node_set(tn_arena *arena, tn_node *map, const char *path, tn_node *value) {
    for (;;) {
        const size_t length = strcspn(path, ".");
        const char *key = tn_arena_format(arena, "%.*s", (int)length, path);
        if (!key || !value) return tn_failure(arena->error);
        tn_node *child = map->first;
        if (map->kind == TN_NODE_LIST) {
            int64_t index;
            if (!tn_node_integer(&(tn_node){TN_NODE_SCALAR, .text = key}, &index) || index < 0 || index >= map->count)
                return tn_refuse(arena->error, "%s: \"%s\" is not an index into that list", value->origin.place, key);
            while (index-- > 0) child = child->next;
        } else {
            if (map->kind != TN_NODE_MAP) replace(map, &(tn_node){TN_NODE_MAP, .origin = value->origin});
            child = tn_node_entry(map, key);
            if (!child && !(child = tn_node_put(map, key, tn_node_new(arena, TN_NODE_NULL, value->origin))))
                return TN_FAILED;
        }
        if (!path[length]) return replace(child, value) ? TN_OK : TN_FAILED;
        map = child;
        path += length + 1;
    }
}

bool tn_node_number(const tn_node *node, double *value) {
    if (node->kind != TN_NODE_SCALAR || node->text[strspn(node->text, "0123456789+-.eE")]) return false;
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); // whatever locale the program has set
    if (!plain) return false;
    char *end;
    *value = strtod_l(node->text, &end, plain);
    freelocale(plain);
    return end != node->text && !*end && isfinite(*value);
}

bool tn_node_integer(const tn_node *node, int64_t *value) {
    double number;
    if (!tn_node_number(node, &number)) return false;
    char *end;
    errno = 0;
    *value = strtoll(node->text, &end, 10);
    if (!*end) return errno == 0;
    if (number != floor(number) || fabs(number) > 0x1p53) return false;
    *value = (int64_t)number; // such as 1e6
    return true;
}

bool tn_node_flag(const tn_node *node, bool *value) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; node->kind == TN_NODE_SCALAR && i < sizeof words / sizeof *words; i++)
        if (strcasecmp(node->text, words[i]) == 0) return *value = i % 2, true;
    return false;
}

bool tn_node_bytes(const tn_node *node, int64_t *value) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},      {"B", 1},        {"KB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
                 {"TB", 1e12}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    char digits[32] = "";
    double number;
    const size_t length = node->kind == TN_NODE_SCALAR ? strspn(node->text, "0123456789.eE") : 0;
    if (!length || length >= sizeof digits ||
        !tn_node_number(&(tn_node){TN_NODE_SCALAR, .text = memcpy(digits, node->text, length)}, &number))
        return false;
    const char *unit = node->text + length + (node->text[length] == ' ');
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        const double bytes = number * units[i].bytes;
        if (strcasecmp(unit, units[i].name) == 0 && bytes >= 1 && bytes < 0x1p62) return *value = (int64_t)bytes, true;
    }
    return false;
}

const char *tn_node_comma_advice(const tn_node *node) {
    const char *text = node->text;
    return text && strchr(text, ',') && !text[strspn(text, "0123456789+-.,eE")] ? TN_COMMA_ADVICE : "";
}
