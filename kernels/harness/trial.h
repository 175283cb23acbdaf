// One run of one op on one device. A case draws its shapes and values from the trial, so that running it on two devices
// with the same seed gives two sets of operands to compare.
//
// What a case draws must therefore not depend on the device. Inputs are compared as well as outputs, which exposes a
// kernel that writes where it should not.
#ifndef TN_KERNELS_HARNESS_TRIAL_H
#define TN_KERNELS_HARNESS_TRIAL_H

#include "kernels/device.h"

enum { TN_TRIAL_OPERANDS = 24 };

typedef struct tn_operand {
    const char *name;
    tn_matrix matrix;
    int64_t rows, columns, bytes;
    tn_block *block;
    void *values; // on the host
} tn_operand;

typedef struct tn_trial {
    tn_device *device;
    tn_dtype dtype; // of activations
    bool large;     // asks for sizes that span several cache blocks and threads
    bool aligned;   // asks for sizes and strides that are multiples of 8, as real models' are
    bool blank;     // matrices get no values
    int64_t real;   // from 1: asks for the case's real shape of that number, counted round
    int64_t form;   // from 1: asks for that one of the case's forms. Such a trial is small and aligned
    tn_random random;
    // Set by the case.
    int64_t forms;      // how many shapes it lists that lead to a kernel of their own, which chance would seldom reach
    double roundings;   // to 16 bits, between inputs and results, besides the result's own
    double truncations; // of an fp32 sum
    char shape[128];    // for messages
    tn_operand operands[TN_TRIAL_OPERANDS];
    int64_t count;
} tn_trial;

int64_t tn_trial_between(tn_trial *trial, int64_t low, int64_t high);
static inline bool tn_trial_coin(tn_trial *trial) { return tn_trial_between(trial, 0, 1); }
// Up to `small`, or in a large trial from half of `large` to all of it.
int64_t tn_trial_size(tn_trial *trial, int64_t small, int64_t large);

// These give NULL data after a failure, which is then in the device's error. Rows have gaps between them that hold
// NaN, to expose a read or write outside a row.
// Normal values of the given deviation; a deviation of NAN gives an output that must be wholly overwritten.
tn_matrix tn_trial_matrix(tn_trial *trial, const char *name, tn_dtype dtype, int64_t rows, int64_t columns,
                          double deviation);
// A copy of `values`, or if that is NULL an output.
void *tn_trial_array(tn_trial *trial, const char *name, tn_dtype dtype, int64_t count, const void *values);
// 4-bit codes for `count` elements, which stand for values of about that size. `how` has its shift, and gets its
// arrays.
tn_matrix tn_trial_codes(tn_trial *trial, int64_t count, int64_t stride, double size, tn_quantization *how);

// Sets the tolerance for a product whose sums have k terms.
void tn_trial_allow_for_sums(tn_trial *trial, int64_t k);

#define TN_TRIAL_RUN(trial, op, args) \
    ((trial)->device->error->status ? (trial)->device->error->status : TN_LAUNCH((trial)->device, op, args))

// Fetches both trials' operands and compares them.
tn_status tn_trial_compare(tn_trial *tested, tn_trial *reference);
// Fetches the operands of a second run of a trial that has been compared, and requires the same bits.
tn_status tn_trial_compare_bits(tn_trial *again, const tn_trial *first);
void tn_trial_free(tn_trial *trial);

#define TN_CASE(op) tn_status tn_case_##op(tn_trial *trial);
TN_OPS(TN_CASE)
#undef TN_CASE

#endif
