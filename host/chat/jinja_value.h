// The values that a template computes with, which behave as Python's do, and the budget that pays for them.
//
// Values last as long as the rendering's arena, and texts are valid UTF-8. Failures stay in that arena's error: after
// one, each function here gives an undefined value and does nothing, so callers need not check each result.
#pragma once

#include "host/tokenizer/text.h"

enum { TN_JINJA_DEPTH = 400 };
enum { TN_STEP_COST = 16 }; // in the budget's unit, a byte

typedef enum tn_value_kind {
    TN_VALUE_UNDEFINED,
    TN_VALUE_ABSENT, // an argument that was left out; a template never holds one
    TN_VALUE_NONE,
    TN_VALUE_FLAG,
    TN_VALUE_INTEGER,
    TN_VALUE_REAL,
    TN_VALUE_TEXT,
    // These have `count` items. Python tells them apart: a tuple equals no list, and a map's view has no subscripts.
    TN_VALUE_LIST,
    TN_VALUE_TUPLE,
    TN_VALUE_RANGE,
    TN_VALUE_VIEW,
    TN_VALUE_MAP,       // `count` keys in `items`, each followed by its value
    TN_VALUE_GENERATOR, // `list`, which becomes undefined once it is gone through
    TN_VALUE_LOOP,      // `list`, and the index as `number`
    TN_VALUE_NAMESPACE, // `scope`; the only value that a template can change
    TN_VALUE_MACRO,     // `macro`, and the `scope` that it was defined in
    TN_VALUE_FUNCTION   // one of Python's that is named but not called
} tn_value_kind;

typedef struct tn_value {
    uint8_t kind;
    bool safe;       // a text that went through `safe`, which makes + escape the other operand as HTML
    int32_t message; // of a message's role: that message's number, from 1
    union {
        int64_t number, count; // a text counts bytes
        double real;
        const struct tn_syntax *macro;
    };
    union {
        const char *at;
        const struct tn_value *items;
        struct tn_value *list;
        struct tn_scope *scope;
    };
} tn_value;

typedef struct tn_binding {
    tn_slice name;
    tn_value value;
    struct tn_binding *next;
} tn_binding;

typedef struct tn_scope {
    tn_binding *first;
    struct tn_scope *outer;
} tn_scope;

#define TN_UNDEFINED ((tn_value){.kind = TN_VALUE_UNDEFINED})
#define TN_NONE ((tn_value){.kind = TN_VALUE_NONE})
static inline tn_value tn_flag_of(bool flag) { return (tn_value){TN_VALUE_FLAG, .number = flag}; }
static inline tn_value tn_integer_of(int64_t number) { return (tn_value){TN_VALUE_INTEGER, .number = number}; }
static inline tn_value tn_real_of(double real) { return (tn_value){TN_VALUE_REAL, .real = real}; }
static inline tn_value tn_text_of(tn_slice text) {
    return (tn_value){TN_VALUE_TEXT, .count = text.bytes, .at = text.at};
}
static inline tn_value tn_word_of(const char *text) { return tn_text_of(tn_slice_of(text)); }
static inline tn_value tn_sequence_of(tn_value_kind kind, const tn_value *items, int64_t count) {
    return items ? (tn_value){kind, .count = count, .items = items} : TN_UNDEFINED;
}

static inline bool tn_is_text(tn_value value) { return value.kind == TN_VALUE_TEXT; }
static inline bool tn_is_whole(tn_value value) { return value.kind == TN_VALUE_FLAG || value.kind == TN_VALUE_INTEGER; }
static inline bool tn_is_number(tn_value value) { return tn_is_whole(value) || value.kind == TN_VALUE_REAL; }
static inline bool tn_is_sequence(tn_value value) {
    return value.kind >= TN_VALUE_LIST && value.kind <= TN_VALUE_RANGE;
}
// Neither left out nor none.
static inline bool tn_is_given(tn_value value) { return value.kind != TN_VALUE_ABSENT && value.kind != TN_VALUE_NONE; }
static inline double tn_as_real(tn_value value) { return tn_is_whole(value) ? (double)value.number : value.real; }
// Empty for anything but a text.
static inline tn_slice tn_as_slice(tn_value value) {
    return tn_is_text(value) ? (tn_slice){value.at, value.count} : (tn_slice){"", 0};
}

static inline bool tn_is_python_space(int32_t character) {
    return tn_is_space(character) || (character >= 0x1c && character <= 0x1f);
}

// The memory of one rendering. Its budget, of steps and bytes alike, ends a template that loops or grows.
typedef struct tn_rendering {
    tn_arena *arena;
    int64_t budget;
    int64_t block_bytes; // values are cut from blocks of this size; with 0, a sanitizer sees each by itself
    char *free;
    int64_t free_bytes;
    tn_pile output; // the caller frees it
    int depth;
} tn_rendering;

#define tn_jinja_refuse(job, ...) (tn_report((job)->arena->error, TN_BAD_INPUT, __VA_ARGS__), TN_UNDEFINED)

// Whether there has been no failure, and the budget covers `cost`.
static inline bool tn_jinja_spend(tn_rendering *job, int64_t cost) {
    if (job->arena->error->status != TN_OK) return false;
    if (cost <= job->budget) return job->budget -= cost, true;
    tn_report(job->arena->error, TN_BAD_INPUT, "it takes too many steps or too much memory");
    return false;
}
// One step, one level deeper. If it is true, the caller lowers `depth` afterwards.
static inline bool tn_jinja_descend(tn_rendering *job) {
    if (job->depth == TN_JINJA_DEPTH) tn_report(job->arena->error, TN_BAD_INPUT, "it is nested too deeply");
    return tn_jinja_spend(job, TN_STEP_COST) && ++job->depth;
}
void *tn_jinja_allocate(tn_rendering *job, int64_t count, int64_t size); // zeroed

// A text is built at the end of the output, and then cut off from the place where it started.
void tn_jinja_write(tn_rendering *job, tn_slice text);
void tn_jinja_write_character(tn_rendering *job, int32_t character);
tn_value tn_jinja_cut(tn_rendering *job, int64_t start);
tn_value tn_jinja_concatenate(tn_rendering *job, tn_slice a, tn_slice b);
// tn_find, paid for.
int64_t tn_jinja_find(tn_rendering *job, tn_slice text, int64_t from, tn_slice part);

// These two keep to `scope` itself. `look_up` gives NULL for a name that it lacks.
void tn_jinja_bind(tn_rendering *job, tn_scope *scope, tn_slice name, tn_value value);
const tn_value *tn_jinja_look_up(tn_rendering *job, const tn_scope *scope, tn_slice name);

// An empty map, which `put` may give up to `room` keys before a template sees it.
tn_value tn_jinja_map(tn_rendering *job, int64_t room);
void tn_jinja_put(tn_rendering *job, tn_value *map, tn_value key, tn_value value);
// NULL if the key is not there, or `map` is none.
const tn_value *tn_jinja_get(tn_rendering *job, tn_value map, tn_value key);

// What a loop over `value` would get, as a list. It uses a generator up.
tn_value tn_jinja_items(tn_rendering *job, tn_value value);
tn_value tn_jinja_generator(tn_rendering *job, tn_value list);
int64_t tn_jinja_characters(tn_rendering *job, tn_slice text);

bool tn_jinja_is_true(tn_value value);
bool tn_jinja_equal(tn_rendering *job, tn_value a, tn_value b);
// Negative, 0 or positive.
int tn_jinja_order(tn_rendering *job, tn_value a, tn_value b);
// For messages: "a string".
const char *tn_jinja_kind_name(tn_value value);
