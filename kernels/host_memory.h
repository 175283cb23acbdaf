// How much of the host's memory a run may plan on. The figures follow the limits that have been set, and never what
// other programs are using just now, since they decide the size of a micro-batch and with that a run's rounding.
#ifndef TN_KERNELS_HOST_MEMORY_H
#define TN_KERNELS_HOST_MEMORY_H

#include <stdint.h>

// What the processes of this machine share: its memory, or less if a container or a batch system has set a limit on
// this control group or one above it. `root` goes before /proc and /sys, and is "" except in tests.
int64_t tn_machine_memory(const char *root);

// How much of that could be had just now. It alone does follow other programs, so no result may depend on it.
int64_t tn_machine_free_memory(const char *root);

// What `ulimit -v` and `ulimit -d` leave of this process's own address space for tensors, or INT64_MAX if neither is
// set. Under such a limit, this also starts the kernels' threads and has all threads share one heap.
int64_t tn_address_space_left(void);

// The part of a limit that is kept back for the heap, and for the stacks of threads that read data.
enum { TN_ADDRESS_HEADROOM = 128 << 20 };

#endif
