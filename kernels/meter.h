// For `host bench`: times each kernel of a device, and counts the arithmetic and the memory traffic that its op cannot
// do without.
//
// Between start and stop, the device's table of kernels is replaced by wrappers that change no result. An op that
// launches others counts as one call, so no time is counted twice.
#ifndef TN_KERNELS_METER_H
#define TN_KERNELS_METER_H

#include "kernels/device.h"

typedef struct tn_work {
    double flops; // of products alone; a causal mask halves attention's
    double bytes; // each operand once
} tn_work;

typedef struct tn_op_total {
    const char *name;
    int64_t calls;
    tn_work work;
    double seconds;
    double floor_seconds; // each call at the peak that limits it
} tn_op_total;

#define TN_COUNT_OP(op) TN_OP_##op,
enum { TN_OPS(TN_COUNT_OP) TN_OP_COUNT };
#undef TN_COUNT_OP

// Per second: the device's multiply-adds in `dtype` or its own large product, whichever is faster, and its large copy.
tn_status tn_measure_peak(tn_device *device, tn_dtype dtype, tn_work *peak);

tn_status tn_meter_start(tn_device *device, tn_work peak);
// Waits for the device. It must be called, even after a failure.
tn_status tn_meter_stop(tn_device *device, tn_op_total totals[TN_OP_COUNT]);

#endif
