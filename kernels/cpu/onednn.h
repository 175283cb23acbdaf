// Matrix products through oneDNN 2.6 or 3.x, for hardware that our own micro-kernel does not use, such as AMX.
//
// oneDNN computes only the bare product. Bias, activation and addend follow as launches of the device's own `map`, so
// here one op launches others. Closing the device frees all that was attached.
#ifndef TN_KERNELS_CPU_ONEDNN_H
#define TN_KERNELS_CPU_ONEDNN_H

#include "kernels/cpu/cpu.h"

bool tn_onednn_built(void);
// Routes the device's bf16 products, and its fp32 ones if asked, to oneDNN. A product that oneDNN has no tuned
// implementation of still goes to the device's own kernel.
tn_status tn_onednn_attach(tn_cpu *cpu, bool fp32_too);

#endif
