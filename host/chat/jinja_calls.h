// All that a template can call but its own macros: operators, tests, filters, methods and functions. Each gives what
// Jinja2 gives under transformers, or refuses. Three files hold them, each in a table, and jinja_calls.c finds one by
// its name and matches arguments to its parameters.
#pragma once

#include "host/chat/jinja_value.h"

typedef struct tn_call {
    tn_rendering *job;
    const struct tn_builtin *builtin;
    const tn_value *in; // the subject comes first; one that was left out is TN_VALUE_ABSENT
    int64_t count;
    tn_value keywords; // a map, for one that takes any arguments
} tn_call;

typedef struct tn_builtin {
    const char *name; // an operator, "function", ".method", "|filter" or "?test"
    tn_value (*run)(const tn_call *call);
    int variant;  // tells those that share `run` apart
    int required; // arguments, with the subject
    // The further ones, each followed by a space. "-" has no name. "*" alone stands for any arguments, unmatched.
    const char *optional;
} tn_builtin;

// Each ends with an empty entry.
extern const tn_builtin tn_jinja_operators[], tn_jinja_text_builtins[], tn_jinja_list_builtins[];

// NULL if it is not implemented. `sign` is what its name has before `word`.
const tn_builtin *tn_jinja_builtin(const char *sign, tn_slice word);
tn_value tn_jinja_call(tn_rendering *job, const tn_builtin *builtin, const tn_value *in, int64_t count,
                       tn_value keywords);
// For arguments that Python would refuse too, or whose effect is not implemented.
tn_value tn_jinja_refuse_call(const tn_call *call);

// subject[key].
tn_value tn_jinja_item(tn_rendering *job, tn_value subject, tn_value key);
// The text in lower case.
tn_value tn_jinja_lower(tn_rendering *job, tn_slice text);
