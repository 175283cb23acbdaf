// A template's text as a tree, with transformers' settings (trim_blocks, lstrip_blocks and loop controls). Syntax that
// is not implemented is refused here, and a filter or method only when a rendering reaches it.
#pragma once

#include "host/chat/jinja_calls.h"

// With the children that each has. A call's keyword arguments are a map, as its last child.
typedef enum tn_syntax_kind {
    TN_SYNTAX_CONSTANT,
    TN_SYNTAX_VARIABLE,
    TN_SYNTAX_BUILTIN,    // its operands: it is an operator, a method, a filter or a test
    TN_SYNTAX_CALL,       // its arguments: the name is a macro's or else a function's
    TN_SYNTAX_KEYWORDS,   // as a map, but that the key none stands for **
    TN_SYNTAX_AND,        // two operands
    TN_SYNTAX_OR,         // two operands
    TN_SYNTAX_LIST,       // its items
    TN_SYNTAX_TUPLE,      // its items
    TN_SYNTAX_MAP,        // a key and a value, and so on
    TN_SYNTAX_CHOICE,     // a condition, what holds then, and perhaps what holds otherwise
    TN_SYNTAX_BLOCK,      // statements, whose values are printed
    TN_SYNTAX_CAPTURE,    // a block, whose output is its value
    TN_SYNTAX_GENERATION, // a block, whose output is marked
    TN_SYNTAX_WITH,       // targets and their values in turn, and a block
    TN_SYNTAX_FOR,        // a target, a list, a condition, a block, and perhaps a block for else
    TN_SYNTAX_SET,        // a target and a value. A target is a variable, a tuple of targets, or a member
    TN_SYNTAX_MEMBER,     // the variable that holds its namespace
    TN_SYNTAX_MACRO,      // its parameters, as variables whose child is the default, and a block
    TN_SYNTAX_BREAK,
    TN_SYNTAX_CONTINUE
} tn_syntax_kind;

typedef struct tn_syntax {
    tn_syntax_kind kind;
    int line;  // of a statement
    int count; // of children
    tn_slice name;
    tn_value constant;
    const tn_builtin *builtin; // NULL if none has the name
    struct tn_syntax *first, *last, *next;
} tn_syntax;

// The source has at most INT_MAX bytes. The result lasts as long as the arena. NULL after a failure.
const tn_syntax *tn_jinja_parse(tn_arena *arena, tn_slice source);
