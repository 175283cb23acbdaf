// Tests register themselves, so there is no list to keep. Check runs each in a process of its own.
#ifndef TN_TESTS_UNIT_H
#define TN_TESTS_UNIT_H

#include <check.h>

#include "host/base/error.h"
#include "host/base/scalar.h"

void unit_register(const TTest *test, int64_t cases);

// Runs `cases` times, with Check's `_i` counting from 0.
#define TEST_EACH(name, cases)                                       \
    static void name(int _i);                                        \
    __attribute__((constructor)) static void register_##name(void) { \
        static const TTest test = {#name, name, __FILE__, __LINE__}; \
        unit_register(&test, cases);                                 \
    }                                                                \
    static void name(__attribute__((unused)) int _i)
#define TEST(name) TEST_EACH(name, 1)

#define ASSERT_OK(call, error) ck_assert_msg((call) == TN_OK, "%s", (error)->message)
#define ASSERT_SAYS(error, words) ck_assert_msg(strstr((error)->message, words), "it says: %s", (error)->message)

#endif
