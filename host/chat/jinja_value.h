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
    // These have items. Python tells them apart: a tuple equals no list, and a generator is true even if it is empty.
    TN_VALUE_LIST,
    TN_VALUE_TUPLE,
    TN_VALUE_RANGE,
    TN_VALUE_GENERATOR,
    // These have members. Only a namespace can change, and only a map is compared by its members.
    TN_VALUE_MAP,
    TN_VALUE_NAMESPACE,
    TN_VALUE_LOOP
} tn_value_kind;

typedef struct tn_value {
    tn_value_kind kind;
    int64_t number; // a flag, an integer, or the count of items
    tn_slice text;
    const struct tn_value *items;
    struct tn_binding *members; // a nameless head, so that all copies see a new member
    bool *used;                 // of a generator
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
static inline tn_value tn_sequence_of(tn_value_kind kind, const tn_value *items, int64_t count) {
    return items ? (tn_value){kind, count, .items = items} : TN_UNDEFINED;
}

static inline bool tn_is_python_space(int32_t character) {
    return tn_is_space(character) || (character >= 0x1c && character <= 0x1f);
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
// An empty map, namespace or loop.
tn_value tn_jinja_object(tn_rendering *job, tn_value_kind kind);
void tn_jinja_put(tn_rendering *job, tn_value map, tn_slice name, tn_value value);
// NULL if no binding from `first` on has the name.
const tn_value *tn_jinja_look_up(tn_rendering *job, const tn_binding *first, tn_slice name);
// What a loop over `value` would get, as a list. It uses a generator up.
tn_value tn_jinja_items(tn_rendering *job, tn_value value);
bool tn_jinja_is_true(tn_value value);
// As it is printed.
tn_slice tn_jinja_text(tn_rendering *job, tn_value value);
