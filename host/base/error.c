#include "host/base/error.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void tn_report_list(tn_error *error, tn_status status, const char *format, va_list arguments) {
    if (error->status != TN_OK) return;
    error->status = status == TN_BAD_INPUT ? TN_BAD_INPUT : TN_FAILED;
    vsnprintf(error->message, sizeof error->message, format, arguments);
}

void tn_report(tn_error *error, tn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tn_report_list(error, status, format, arguments);
    va_end(arguments);
}

void tn_pass_on(tn_error *error, const tn_error *other) {
    if (other->status != TN_OK) tn_report(error, other->status, "%s", other->message);
}

void tn_locate(tn_error *error, const char *format, ...) {
    char place[TN_MESSAGE_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place, sizeof place, format, arguments);
    va_end(arguments);
    const tn_error cause = *error;
    error->status = TN_OK;
    tn_report(error, cause.status, "%s: %s", place, cause.message);
}

tn_status tn_cannot_read(tn_error *error, const char *path, int cause) {
    const bool short_of = cause == ENOMEM || cause == EMFILE || cause == ENFILE;
    if (error->status == TN_OK) error->cause = cause;
    tn_report(error, short_of ? TN_FAILED : TN_BAD_INPUT, "cannot read %s: %s", path, strerror(cause));
    return tn_failure(error);
}

void *tn_allocate(tn_error *error, int64_t count, int64_t size) {
    void *memory = count < 0 || size < 0 ? NULL : calloc(count ? (size_t)count : 1, size ? (size_t)size : 1);
    return memory ? memory : tn_fail_null(error, "out of memory for %" PRId64 " x %" PRId64 " bytes", count, size);
}

tn_status tn_grow(tn_error *error, void *items, int64_t count, int64_t size) {
    char *array;
    memcpy(&array, items, sizeof array);
    // The capacity is implied: the array doubles whenever its count reaches a power of two.
    if (!array || (count & (count - 1)) == 0) {
        array = realloc(array, (size_t)(count ? 2 * count : 1) * (size_t)size);
        if (!array) return tn_fail(error, "out of memory for a list of %" PRId64 " items", count + 1);
        memcpy(items, &array, sizeof array);
    }
    memset(array + count * size, 0, (size_t)size);
    return TN_OK;
}
