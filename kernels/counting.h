// A device for dry runs, which find out how much memory some work takes. It computes nothing and holds nothing, but its
// pool counts every block that the caller takes.
//
// The addresses in its blocks must never be followed. Its kernels do not run, so their own scratch memory is not
// counted.
#ifndef TN_KERNELS_COUNTING_H
#define TN_KERNELS_COUNTING_H

#include "kernels/device.h"

// It describes itself as `like` does. Every download from it gives fp32 ones. With `caches` its pool also
// reserves and fragments as that one's would. That is slow and means nothing if it stands for many stages' devices.
tn_device *tn_counting_device_open(const tn_device *like, bool caches);

#endif
