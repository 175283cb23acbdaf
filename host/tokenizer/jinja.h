// The part of Jinja that chat templates use, with transformers' settings (trim_blocks and lstrip_blocks).
//
// Failures stay in the arena's error. After one, each function here gives an undefined value and does nothing.
#pragma once

#include "host/tokenizer/text.h"

enum { TN_JINJA_DEPTH = 200 };

typedef enum tn_value_kind {
    TN_VALUE_UNDEFINED,
    TN_VALUE_NONE,
    TN_VALUE_FLAG,
    TN_VALUE_INTEGER,
    TN_VALUE_TEXT,
    TN_VALUE_LIST,
    TN_VALUE_MAP
} tn_value_kind;

typedef struct tn_value {
    tn_value_kind kind;
    int64_t number; // a flag, an integer, or a list's length
    tn_slice text;
    const struct tn_value *items;
    struct tn_binding *members; // of a map: a nameless head, so that all copies see a new member
} tn_value;

typedef struct tn_binding {
    tn_slice name;
    tn_value value;
    struct tn_binding *next;
} tn_binding;

#define TN_UNDEFINED ((tn_value){.kind = TN_VALUE_UNDEFINED})
static inline tn_value tn_flag_of(bool flag) { return (tn_value){TN_VALUE_FLAG, .number = flag}; }
static inline tn_value tn_integer_of(int64_t number) { return (tn_value){TN_VALUE_INTEGER, .number = number}; }
static inline tn_value tn_text_of(tn_slice text) { return (tn_value){TN_VALUE_TEXT, .text = text}; }
static inline tn_value tn_list_of(const tn_value *items, int64_t count) {
    return items ? (tn_value){TN_VALUE_LIST, count, .items = items} : TN_UNDEFINED;
}

// With the children that each has.
typedef enum tn_syntax_kind {
    TN_SYNTAX_CONSTANT,
    TN_SYNTAX_VARIABLE,
    TN_SYNTAX_CALL,   // its operands. The name is an operator, "function", ".method", "|filter" or "?test"
    TN_SYNTAX_LIST,   // its items
    TN_SYNTAX_MAP,    // a key and a value, and so on
    TN_SYNTAX_CHOICE, // a condition, what holds then, and what holds otherwise
    TN_SYNTAX_BLOCK,  // statements, whose values are printed
    TN_SYNTAX_FOR,    // a list, a condition and a block
    TN_SYNTAX_SET     // a value and, to set a member rather than a variable, its map
} tn_syntax_kind;

typedef struct tn_syntax {
    tn_syntax_kind kind;
    tn_slice name;
    tn_value constant;
    struct tn_syntax *first, *last, *next;
} tn_syntax;

// The result lasts as long as the arena. NULL after a failure.
const tn_syntax *tn_jinja_parse(tn_arena *arena, tn_slice source);

// One rendering. Its budget, of steps and bytes alike, ends a template that explodes.
typedef struct tn_rendering {
    tn_arena *arena;
    int64_t budget;
    tn_binding *variables;
    tn_pile output; // the caller frees it
    int depth;
} tn_rendering;

void tn_jinja_define(tn_rendering *job, tn_slice name, tn_value value);
tn_status tn_jinja_render(tn_rendering *job, const tn_syntax *syntax);

// Whether there has been no failure, and the budget covers `cost`.
bool tn_jinja_spend(tn_rendering *job, int64_t cost);
void *tn_jinja_allocate(tn_rendering *job, int64_t count, int64_t size);
tn_value tn_jinja_map(tn_rendering *job);
void tn_jinja_put(tn_rendering *job, tn_value map, tn_slice name, tn_value value);
tn_value tn_jinja_look_up(tn_rendering *job, const tn_binding *first, tn_slice name);
bool tn_jinja_is_true(tn_value value);
// As it is printed.
tn_slice tn_jinja_text(tn_rendering *job, tn_value value);
// Any call but `and` and `or`. Operands past `count` are undefined.
enum { TN_JINJA_OPERANDS = 4 };
tn_value tn_jinja_call(tn_rendering *job, tn_slice name, const tn_value operands[TN_JINJA_OPERANDS], int count);
