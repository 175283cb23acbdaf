// Operators, filters, tests and methods. One that is missing, or meets operands that it lacks, is refused by name.
#pragma once

#include "host/chat/jinja_value.h"

// Any call but `and` and `or`. Operands past `count` are undefined, and `keywords` is a map or undefined.
enum { TN_JINJA_OPERANDS = 4 };
tn_value tn_jinja_call(tn_rendering *job, tn_slice name, tn_value operands[TN_JINJA_OPERANDS], int count,
                       tn_value keywords);
