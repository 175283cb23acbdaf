// The values that a template computes with, and the budget that pays for them.
//
// Values last as long as the rendering's arena, and texts are valid UTF-8. Failures stay in that arena's error: after
// one, each function here gives an undefined value and does nothing, so callers need not check each result.
#pragma once

#include "host/tokenizer/text.h"

enum { TN_JINJA_DEPTH = 200 };
enum { TN_STEP_COST = 16, TN_ALLOCATION_COST = 64 }; // in the budget's unit, a byte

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

// One rendering. Its budget, of steps and bytes alike, ends a template that explodes.
typedef struct tn_rendering {
    tn_arena *arena;
    int64_t budget;
    tn_binding *variables;
    tn_pile output; // the caller frees it
    int depth;
} tn_rendering;

void tn_jinja_define(tn_rendering *job, tn_slice name, tn_value value);

// Whether there has been no failure, and the budget covers `cost`.
bool tn_jinja_spend(tn_rendering *job, int64_t cost);
void *tn_jinja_allocate(tn_rendering *job, int64_t count, int64_t size);
tn_value tn_jinja_map(tn_rendering *job);
void tn_jinja_put(tn_rendering *job, tn_value map, tn_slice name, tn_value value);
tn_value tn_jinja_look_up(tn_rendering *job, const tn_binding *first, tn_slice name);
bool tn_jinja_is_true(tn_value value);
// As it is printed.
tn_slice tn_jinja_text(tn_rendering *job, tn_value value);
