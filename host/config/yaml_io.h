// Reads and writes trees of settings as YAML, which includes JSON. A tree that is read has no duplicate keys, has its
// aliases expanded, and is bounded in depth and size, so other code may recurse over it. Text that looks like a number
// or a flag is written in quotes, so it is read back as text.
#pragma once

#include <stdio.h>

#include "host/config/node.h"

tn_node *tn_yaml_read_file(tn_arena *arena, const char *path);
// One value as a command line or an option's default gives it: YAML if it starts with a bracket or a quote, and
// otherwise a plain scalar, so that paths and globs need no quoting.
tn_node *tn_yaml_read_value(tn_arena *arena, const char *text, tn_origin origin);
// A map, one top-level key to a line or block.
tn_status tn_yaml_write(FILE *stream, const tn_node *map, tn_error *error);
