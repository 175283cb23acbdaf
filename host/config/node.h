// A tree of settings in which each node remembers where it came from, so that any message can name the line or flag.
// Scalars stay text until something asks for a type. Nodes last as long as their arena, and each has at most one
// parent: to put a node in a second place, copy it.
#pragma once

#include "host/base/arena.h"

typedef enum tn_node_kind { TN_NODE_NULL, TN_NODE_SCALAR, TN_NODE_LIST, TN_NODE_MAP } tn_node_kind;

typedef struct tn_origin {
    const char *place; // "run.yaml:7", or the flag
    const char *base;  // the folder that a relative path starts from; NULL is the current directory
} tn_origin;

typedef struct tn_node {
    tn_node_kind kind;
    const char *key;  // if its parent is a map
    const char *text; // of a scalar
    bool quoted;      // it is text, whatever it looks like
    tn_origin origin;
    int64_t count;
    struct tn_node *first, *last, *next;
} tn_node;

// These return NULL if memory runs out, and take a NULL argument to mean that it has.
tn_node *tn_node_new(tn_arena *arena, tn_node_kind kind, tn_origin origin);
// Unquoted, "null", "~" and nothing at all give a null node.
tn_node *tn_node_scalar(tn_arena *arena, const char *text, bool quoted, tn_origin origin);
tn_node *tn_node_copy(tn_arena *arena, const tn_node *node);
// Both return `child`. `put` replaces a map's entry of the same key.
tn_node *tn_node_append(tn_node *list, tn_node *child);
tn_node *tn_node_put(tn_node *map, const char *key, tn_node *child);

// NULL if `map` is NULL, is not a map, or lacks the key.
tn_node *tn_node_entry(const tn_node *map, const char *key);
// By a dotted path. A null node counts as absent.
tn_node *tn_node_find(const tn_node *map, const char *path);
// Sets the node at a dotted path, making maps on the way. A number steps into a list.
tn_status tn_node_set(tn_arena *arena, tn_node *map, const char *path, tn_node *value);

// Whether the scalar spells that type, as in YAML 1.2.
bool tn_node_number(const tn_node *node, double *value);
bool tn_node_integer(const tn_node *node, int64_t *value);
bool tn_node_flag(const tn_node *node, bool *value);

// A positive number of bytes, such as 5GB or 1.5 GiB. GB is 10^9, as in transformers.
bool tn_node_bytes(const tn_node *node, int64_t *value);
#define TN_BYTES_ADVICE "a size such as 500MB, 50GB or 80GiB"

// To end a message about a number such as 0,001. The function gives "" for any other node.
#define TN_COMMA_ADVICE "; a number takes a decimal point, and no comma"
const char *tn_node_comma_advice(const tn_node *node);
