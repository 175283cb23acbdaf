// The one way to report a failure: write it into a tn_error and return its status.
//
// Only the first failure is kept, so code that cleans up may go on calling functions that fail. A function that returns
// a pointer reports first, and then gives NULL. TN_BAD_INPUT means that the user can put it right, and TN_FAILED is
// anything else. A status is passed up, or dropped with (void) and a reason. An error belongs to one thread at a time.
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <tenter/plugin.h>

enum { TN_MESSAGE_SIZE = 2048 };

typedef struct tn_error {
    tn_status status;
    char message[TN_MESSAGE_SIZE];
    int cause;   // errno, if a file could not be read
    bool shared; // all ranks of the job have this failure, and know that
} tn_error;

// The first failure stays, since later ones are its consequences.
void tn_report(tn_error *error, tn_status status, const char *format, ...) TN_PRINTF(3, 4);
void tn_report_list(tn_error *error, tn_status status, const char *format, va_list arguments) TN_PRINTF(3, 0);
// Reports the failure that another error holds, if it holds one.
void tn_pass_on(tn_error *error, const tn_error *other);
// Puts "<place>: " before the message.
void tn_locate(tn_error *error, const char *format, ...) TN_PRINTF(2, 3);

// Reports errno's `cause`: as bad input, unless it is the process that is short of something.
tn_status tn_cannot_read(tn_error *error, const char *path, int cause);

// The failure of a function that returned NULL or false.
static inline tn_status tn_failure(const tn_error *error) {
    return error->status == TN_BAD_INPUT ? TN_BAD_INPUT : TN_FAILED;
}

// These are macros so that static analysis sees that they never give TN_OK.
#define tn_fail(error, ...) (tn_report(error, TN_FAILED, __VA_ARGS__), tn_failure(error))
#define tn_refuse(error, ...) (tn_report(error, TN_BAD_INPUT, __VA_ARGS__), tn_failure(error))
// For a function that returns a pointer.
#define tn_fail_null(error, ...) (tn_report(error, TN_FAILED, __VA_ARGS__), NULL)
#define tn_refuse_null(error, ...) (tn_report(error, TN_BAD_INPUT, __VA_ARGS__), NULL)

#define TN_TRY(call)                      \
    do {                                  \
        const tn_status tried = (call);   \
        if (tried != TN_OK) return tried; \
    } while (0)

// calloc that reports its failure. A count of 0 still gives a pointer.
void *tn_allocate(tn_error *error, int64_t count, int64_t size);
// Makes room in a malloc'ed array for item `count`, and zeroes that item. `items` is the pointer's address.
tn_status tn_grow(tn_error *error, void *items, int64_t count, int64_t size);
