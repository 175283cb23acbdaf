#include "host/formats/config_keys.h"

#include "host/base/words.h"
#include "host/formats/json.h"

// A converter gives NULL for a value that is not of its type. As in the rest of a run file, quotes do not matter
// around a number or a flag.
typedef json_t *converter(const tn_node *node);

static json_t *to_flag(const tn_node *node) {
    bool flag;
    return tn_node_flag(node, &flag) ? json_boolean(flag) : NULL;
}

static json_t *to_integer(const tn_node *node) {
    int64_t integer;
    return tn_node_integer(node, &integer) ? json_integer(integer) : NULL;
}

static json_t *to_number(const tn_node *node) {
    double number;
    return tn_node_number(node, &number) ? json_real(number) : NULL;
}

static json_t *to_text(const tn_node *node) {
    json_t *value = tn_json_from_node(node);
    if (json_is_string(value)) return value;
    json_decref(value);
    return NULL;
}

// A class may be called 1 or yes.
static json_t *to_label_name(const tn_node *node) {
    const size_t digits = strspn(node->key, "0123456789");
    return digits && !node->key[digits] && node->text ? json_string(node->text) : NULL;
}

static json_t *each(const tn_node *node, tn_node_kind kind, converter *convert) {
    if (node->kind != kind) return NULL;
    json_t *all = kind == TN_NODE_MAP ? json_object() : json_array();
    for (const tn_node *child = node->first; child; child = child->next) {
        json_t *value = convert(child);
        if ((kind == TN_NODE_MAP ? json_object_set_new(all, child->key, value) : json_array_append_new(all, value))) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}

static json_t *to_integers(const tn_node *node) {
    return node->kind == TN_NODE_LIST ? each(node, TN_NODE_LIST, to_integer) : to_integer(node);
}

static json_t *to_texts(const tn_node *node) { return each(node, TN_NODE_LIST, to_text); }
static json_t *to_mapping(const tn_node *node) { return each(node, TN_NODE_MAP, tn_json_from_node); }
static json_t *to_names(const tn_node *node) { return each(node, TN_NODE_MAP, to_label_name); }
static json_t *to_ids(const tn_node *node) { return each(node, TN_NODE_MAP, to_integer); }

static const struct {
    const char *name, *wanted;
    converter *convert;
} types[] = {
    {"flag", "true or false", to_flag},
    {"integer", "a whole number", to_integer},
    {"integers", "a whole number or a list of them", to_integers},
    {"number", "a number", to_number},
    {"text", "text", to_text},
    {"texts", "a list of texts", to_texts},
    {"mapping", "a mapping", to_mapping},
    {"names", "a mapping from 0, 1, 2 ... to names", to_names},
    {"ids", "a mapping from names to whole numbers", to_ids},
};

const char *tn_config_key_names(tn_arena *arena, const char *keys) {
    char *names = keys ? tn_arena_allocate(arena, (int64_t)strlen(keys) + 1, 1) : NULL;
    for (char *to = names; to && *keys;) {
        if (*keys == ':')
            keys += strcspn(keys, "|");
        else
            *to++ = *keys++;
    }
    return names;
}

// `only` is the JSON text of the one value that is implemented, up to a '|'.
static tn_status check_value(tn_arena *arena, const char *only, const tn_node *node, const json_t *value) {
    const int length = (int)strcspn(only, "|");
    json_t *wanted = json_loadb(only, (size_t)length, JSON_DECODE_ANY, NULL);
    const bool equal = json_equal(value, wanted);
    json_decref(wanted);
    if (equal) return TN_OK;
    return tn_refuse(arena->error,
                     "%s: %s changes the model in transformers, and only %.*s is implemented; to go without it, give "
                     "the run file's model %s: null",
                     node->origin.place, node->key, length, only, node->key);
}

static tn_status convert(tn_arena *arena, const char *type, const tn_node *node, json_t *json) {
    const size_t length = strcspn(type, "?=|");
    if (node->kind == TN_NODE_NULL) {
        if (type[length] != '?') json_object_del(json, node->key);
        return TN_OK;
    }
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        if (strncmp(type, types[i].name, length) != 0 || types[i].name[length]) continue;
        if (json_object_set_new(json, node->key, types[i].convert(node)) == 0)
            return type[length] == '=' ? check_value(arena, type + length + 1, node, json_object_get(json, node->key))
                                       : TN_OK;
        return tn_refuse(arena->error, "%s: %s must be %s%s%s%s", node->origin.place, node->key, types[i].wanted,
                         node->text ? ", not " : "", node->text ? node->text : "", tn_node_comma_advice(node));
    }
    return tn_fail(arena->error, "the model's passive_keys give %s the unknown type \"%.*s\"", node->key, (int)length,
                   type);
}

tn_status tn_config_keys_convert(tn_arena *arena, const char *keys, const tn_node *config, json_t *json) {
    for (size_t length; *keys; keys += length + (keys[length] == '|')) {
        length = strcspn(keys, "|");
        const size_t name_length = strcspn(keys, ":|");
        if (name_length == length) continue;
        const char *name = tn_arena_format(arena, "%.*s", (int)name_length, keys);
        if (!name) return TN_FAILED;
        const size_t literal = strcspn(name, "*?["); // compared first, as a config may have a million keys
        for (const tn_node *node = config->first; node; node = node->next)
            if (strncmp(node->key, name, literal) == 0 && tn_word_in(node->key, name))
                TN_TRY(convert(arena, keys + name_length + 1, node, json));
    }
    return TN_OK;
}
