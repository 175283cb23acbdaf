// Converts between a tree of settings and a struct, by a table of options. Plugins' options and the run file's own keys
// both go through here, so they get the same checks and messages. A value that is given is checked against its option's
// type, range and choices. An option with a dotted name lives in a nested map.
#pragma once

#include "host/config/node.h"

typedef struct tn_options {
    const tn_option *items;
    int64_t count;
    const char *owner; // for messages: a plugin's name, or NULL for the run file
} tn_options;

// Bytes that an option of this type takes in its struct; 0 for an unknown type.
int64_t tn_option_size(uint32_t type);

// Refuses a key of `map` that is neither an option nor among `others` ("a|b*").
tn_status tn_options_check_keys(tn_arena *arena, tn_options options, const tn_node *map, const char *others);
// Fills the struct from `map` and the defaults.
tn_status tn_options_read(tn_arena *arena, tn_options options, const tn_node *map, void *values);
// Adds the struct's values to `map`, but for those that are unset.
tn_status tn_options_write(tn_arena *arena, tn_options options, const void *values, tn_node *map);

// The files that an option of the struct names. One that is no path, or is unset, names none.
tn_list tn_option_files(const tn_option *option, const void *values);
// A scalar as an absolute path, which need not exist.
const char *tn_option_path(tn_arena *arena, const tn_node *node);
