// A device that computes nothing and holds nothing, but whose pool counts: for finding out how much memory work takes.
#ifndef TN_KERNELS_PHANTOM_H
#define TN_KERNELS_PHANTOM_H

#include "kernels/device.h"

// It describes itself as `like` does. Every download from it gives fp32 ones.
tn_device *tn_counting_device_open(const tn_device *like);

#endif
