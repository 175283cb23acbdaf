// A template's text as a tree, with transformers' settings (trim_blocks and lstrip_blocks). Syntax that is not
// implemented is refused here, and a filter or method only when a rendering reaches it.
#pragma once

#include "host/chat/jinja_value.h"

// With the children that each has.
typedef enum tn_syntax_kind {
    TN_SYNTAX_CONSTANT,
    TN_SYNTAX_VARIABLE,
    TN_SYNTAX_CALL,     // its operands. The name is an operator, "function", ".method", "|filter" or "?test"
    TN_SYNTAX_LIST,     // its items
    TN_SYNTAX_TUPLE,    // its items
    TN_SYNTAX_MAP,      // a key and a value, and so on
    TN_SYNTAX_KEYWORDS, // as a map; a call's last operand
    TN_SYNTAX_CHOICE,   // a condition, what holds then, and what holds otherwise
    TN_SYNTAX_BLOCK,    // statements, whose values are printed
    TN_SYNTAX_SCOPE,    // a block, whose variables end with it
    TN_SYNTAX_FOR,      // a list, a condition and a block
    TN_SYNTAX_SET       // a value and, to set a member rather than a variable, its map
} tn_syntax_kind;

typedef struct tn_syntax {
    tn_syntax_kind kind;
    tn_slice name;
    tn_value constant;
    struct tn_syntax *first, *last, *next;
} tn_syntax;

// The result lasts as long as the arena. NULL after a failure.
const tn_syntax *tn_jinja_parse(tn_arena *arena, tn_slice source);
