// JSON files, through Jansson, and the way between its values and trees of settings. All that is read goes through
// json_scanner.h first, so it is bounded in size, and may be spelt as Python spells it.
#pragma once

#include <jansson.h>

#include "host/config/node.h"

// The file must hold an object. The caller owns the result.
json_t *tn_json_read(tn_arena *arena, const char *path);
// The same for a file whose keys and strings may hold U+0000, as a vocabulary's do.
json_t *tn_json_read_with_nul(tn_arena *arena, const char *path);
// The file's text, as strict JSON in plain UTF-8.
char *tn_json_read_text(tn_arena *arena, const char *path, int64_t *bytes);
// An object. The one flag is JSON_ALLOW_NUL.
json_t *tn_json_parse(const char *text, int64_t bytes, size_t flags, const char *path, tn_error *error);
// With Jansson's flags. The caller frees it. NULL if `value` is, or if memory runs out.
char *tn_json_dump(const json_t *value, size_t flags);
// Uses up the reference to `value`, which is NULL if making it failed.
tn_status tn_json_write(tn_arena *arena, const char *path, json_t *value);
// The same with the last digits of each number, which are noise in one that a person wrote.
tn_status tn_json_write_exactly(tn_arena *arena, const char *path, json_t *value);

// As in a run file, quotes do not matter around it. False for any other value, and for NULL.
bool tn_json_integer(const json_t *value, int64_t *integer);

tn_node *tn_json_to_node(tn_arena *arena, json_t *value, tn_origin origin);
// NULL if memory runs out. Unquoted scalars get the type that they spell.
json_t *tn_json_from_node(const tn_node *node);
