// The tuned CPU back end. The kernels in simd/ are compiled once per instruction set, and one set is chosen when the
// device opens. Code outside simd/ is built for the oldest processor, and reaches a set only through its table of
// kernels.
//
// A kernel has finished when its call returns. Its result may differ between sets in the last bits, but never with the
// number of threads.
#ifndef TN_KERNELS_CPU_H
#define TN_KERNELS_CPU_H

#include "kernels/cpu/team.h"
#include "kernels/device.h"

typedef struct tn_cpu {
    tn_device device;
    tn_team team;
    int64_t operand_bytes;    // of a core's L2, for the operand that a product keeps there
    struct tn_onednn *onednn; // NULL unless it takes some matrix products
} tn_cpu;

const char *tn_cpu_variant_name(int64_t index);
bool tn_cpu_variant_available(const char *name);
// An available variant, or NULL for the best.
tn_device *tn_cpu_open(const char *name, tn_error *error);

// Threads worth waking for so many elements of light work.
static inline int tn_cpu_threads(tn_device *device, int64_t elements) {
    return elements < 16384 ? 1 : tn_team_size(&((tn_cpu *)device)->team);
}

#endif
