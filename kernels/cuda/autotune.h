// The file in which timed choices are kept, so that every run and rank that names it computes the same bits.
//
// A line has a key in hexadecimal, the number of the choice, and a remark. Lines are only ever added, under a lock, so
// the first choice for a key stands. The file is made when it gets its first line.
#ifndef TN_CUDA_AUTOTUNE_H
#define TN_CUDA_AUTOTUNE_H

#include "host/base/error.h"

// Sets *choice to the file's, or to -1 if it has none.
tn_status tn_autotune_recall(const char *path, uint64_t key, int *choice, tn_error *error);
// Adds *choice, unless another process has been quicker. Then it sets *choice to that one's.
tn_status tn_autotune_settle(const char *path, uint64_t key, int *choice, const char *remark, tn_error *error);

#endif
