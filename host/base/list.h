// Lists of pointers: any struct with the members `items`, a malloc'ed array, and `count`. All zero is an empty list.
#pragma once

#include "host/base/error.h"

// Declares `item` and runs the statement after it for each one in order. The list must not grow meanwhile.
// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression)
#define TN_EACH(item, list)                                           \
    for (__typeof__(*(list)->items) *item##_at = (list)->items, item; \
         item##_at && item##_at < (list)->items + (list)->count && (item = *item##_at); item##_at++)

// Gives the status.
#define TN_APPEND(error, list, item)                                               \
    (tn_grow(error, &(list)->items, (list)->count, sizeof *(list)->items) != TN_OK \
         ? TN_FAILED                                                               \
         : ((list)->items[(list)->count++] = (item), TN_OK))
// NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression)
