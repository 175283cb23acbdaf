// An open back end: its kernels, its memory pool, and the runtime that moves data. The rest of the program computes
// only through this.
//
// Calls queue work in order and may return before it is done. Device memory is opaque: the host reaches it only through
// upload and download. One thread uses a device at a time, and a call that fails leaves its reason in `error`.
#ifndef TN_KERNELS_DEVICE_H
#define TN_KERNELS_DEVICE_H

#include "host/base/error.h"
#include "kernels/ops.h"
#include "kernels/pool.h"

typedef struct tn_device tn_device;

typedef struct tn_kernels {
#define TN_KERNEL_SLOT(op) tn_status (*op)(tn_device *, const tn_##op##_args *); // NOLINT(bugprone-macro-parentheses)
    TN_OPS(TN_KERNEL_SLOT)
#undef TN_KERNEL_SLOT
    // Optional: the rate of one short burst of the multiply-adds that products in `dtype` use, on registers alone.
    double (*peak_flops)(const tn_device *device, tn_dtype dtype);
} tn_kernels;

// A point in the device's queue.
typedef union tn_mark {
    double seconds;
    void *event;
} tn_mark;

typedef struct tn_runtime {
    // `from` may be reused as soon as this returns.
    tn_status (*upload)(tn_device *device, void *to, const void *from, int64_t bytes);
    // `to` is filled by the time that the next `wait` returns.
    tn_status (*download)(tn_device *device, void *to, const void *from, int64_t bytes);
    // Within the device's memory, bit for bit.
    tn_status (*copy)(tn_device *device, void *to, const void *from, int64_t bytes);
    tn_status (*zero)(tn_device *device, void *memory, int64_t bytes);
    tn_status (*wait)(tn_device *device);
    tn_status (*mark)(tn_device *device, tn_mark *mark);
    // After a `wait`; uses both marks up.
    double (*seconds_between)(tn_device *device, tn_mark start, tn_mark end);
    void (*close)(tn_device *device);
} tn_runtime;

struct tn_device {
    tn_kernels kernels;
    const tn_runtime *runtime;
    tn_pool pool; // a block may be given back while queued work still uses it
    tn_error *error;
    tn_dtype fast_dtypes[2]; // the 16-bit types that it has instructions for
    // Its products' sums are truncated rather than rounded, and may be rounded to 16 bits before their epilogue.
    bool tensor_cores;
    bool remote;                   // its memory is across a bus
    bool counting;                 // it computes nothing, and only counts memory
    bool under_test;               // the harness is checking it, so no fast path is to check itself and give way
    void *stream;                  // CUDA's, for plugins' own kernels; otherwise NULL
    const char *autotune_file;     // or NULL; lets it choose algorithms by timing, if it keeps the choices there
    struct tn_meter *meter;        // while it is being timed
    const char *volatile launched; // the kernel that is being launched, or NULL; for a crash report
    int64_t memory_bytes;          // all that this process may have of it, in use or not
    int64_t workspace_bytes;       // about the most that a kernel takes for itself, which a dry run does not see
    int64_t logits_bytes;          // to spend on logits at a time, when nobody wants them whole
    char description[128];
};

// The most memory that it has taken from the system. The host's pages count only once they are used.
static inline int64_t tn_device_peak_bytes(const tn_device *device) {
    return device->remote ? device->pool.peak_reserved_bytes : device->pool.peak_bytes;
}

static inline tn_status tn_launch_end(tn_device *device, tn_status status) {
    device->launched = NULL;
    return status;
}

#define TN_LAUNCH(device, op, ...) \
    tn_launch_end(device, ((device)->launched = #op, (device)->kernels.op(device, __VA_ARGS__)))

#endif
