// What the cases share. There is one case for each op, in cases.c or, by its family, in a file beside that.
//
// Each draw is a statement of its own, so that every compiler draws in the same order.
#ifndef TN_KERNELS_HARNESS_CASES_H
#define TN_KERNELS_HARNESS_CASES_H

#include <inttypes.h>
#include <stdio.h>

#include "kernels/harness/trial.h"

enum { MOST_ROWS = 2048, MOST_LABELS = 3 }; // of the arrays that cases fill on the stack

#define DESCRIBE(trial, ...) snprintf((trial)->shape, sizeof(trial)->shape, __VA_ARGS__)

// One row of a table of shapes from real models.
#define REAL(trial, table) ((table)[((trial)->real - 1) % TN_COUNT(table)])

#define FORM(trial, table) ((table)[(trial)->form - 1])

static inline tn_dtype either_type(tn_trial *trial) { return tn_trial_coin(trial) ? trial->dtype : TN_F32; }

static inline tn_matrix input(tn_trial *trial, const char *name, int64_t rows, int64_t columns) {
    return tn_trial_matrix(trial, name, trial->dtype, rows, columns, 1);
}

static inline tn_matrix output(tn_trial *trial, const char *name, int64_t rows, int64_t columns) {
    return tn_trial_matrix(trial, name, trial->dtype, rows, columns, NAN);
}

// In either type. It has values to add to if `filled`.
static inline tn_matrix mixed(tn_trial *trial, const char *name, int64_t rows, int64_t columns, bool filled) {
    return tn_trial_matrix(trial, name, either_type(trial), rows, columns, filled ? 1 : NAN);
}

static inline float *floats(tn_trial *trial, const char *name, int64_t count, double deviation) {
    return tn_trial_matrix(trial, name, TN_F32, 1, count, deviation).data;
}

static inline void draw_shape(tn_trial *trial, int64_t *rows, int64_t *columns) {
    *rows = tn_trial_size(trial, 20, 300);
    *columns = tn_trial_size(trial, 150, 600);
    static const int64_t shapes[][2] = {{2048, 768}, {512, 4096}, {48, 50257}};
    if (trial->real) *rows = REAL(trial, shapes)[0], *columns = REAL(trial, shapes)[1];
    DESCRIBE(trial, "%" PRId64 " x %" PRId64, *rows, *columns);
}

static inline tn_dropout draw_dropout(tn_trial *trial, int64_t samples) {
    uint64_t keys[MOST_ROWS];
    for (int64_t i = 0; i < samples; i++) keys[i] = tn_random_bits(&trial->random);
    const uint64_t site = tn_random_bits(&trial->random);
    const int64_t first_head =
        trial->dtype == TN_F32 ? (int64_t)(site % 3) : 0; // no kernel's use of it depends on the type
    return (tn_dropout){0.25F, site, tn_trial_array(trial, "sample_keys", TN_I64, samples, keys), first_head};
}

#endif
