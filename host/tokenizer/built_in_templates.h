// The chat templates that a run file may name.
#pragma once

#include "host/base/error.h"

typedef struct tn_built_in_template {
    const char *name, *source;
    const char *markers[5]; // the special tokens that it writes, with NULL after the last
} tn_built_in_template;

// NULL, after a failure that lists the names, if there is none.
const tn_built_in_template *tn_built_in_template_named(const char *name, tn_error *error);
