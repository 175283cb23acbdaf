// Structs that a plugin fills and that may grow. The host copies each into its own layout where it comes in, and reads
// only the copy, so a plugin that was built before a member was added has that member zero.
#pragma once

#include "host/base/error.h"

// `ours` must be zeroed. False if theirs is longer and fills a member that we lack, which must not be ignored.
static inline bool tn_copy_by_size(void *ours, size_t our_size, const void *theirs, size_t their_size) {
    memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
    for (size_t i = our_size; i < their_size; i++)
        if (((const char *)theirs)[i]) return false;
    return true;
}

// For a struct that starts with its size. ABI 1.0 did not read that, so one that is too small stands for 1.0's.
static inline tn_status tn_copy_in(tn_error *error, const char *type, void *ours, size_t our_size, const void *theirs,
                                   size_t first_size) {
    if (!theirs) return tn_fail(error, "the %s is NULL", type);
    const uint64_t size = *(const uint64_t *)theirs;
    if (tn_copy_by_size(memset(ours, 0, our_size), our_size, theirs, size < first_size ? first_size : size))
        return TN_OK;
    return tn_refuse(error, "its %s fills a member that this host lacks; it needs a newer Tenter", type);
}

#define TN_SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(__typeof__(((type *)0)->member)))
// `last` is the type's last member in the first version of the ABI that had it.
#define TN_COPY_IN(error, type, last, ours, theirs) \
    tn_copy_in(error, #type, ours, sizeof(type), theirs, TN_SIZE_THROUGH(type, last))
