// What a launcher such as mpirun or srun has told this process, through its environment. It makes no MPI call, so it
// works before MPI starts and in a build without it. The rank is always below the size.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct tn_launch {
    int32_t rank, size;   // 0 and 1 with no launcher, or with TENTER_ALONE set
    const char *variable; // that gave the size
    bool reachable;       // it offers MPI a way to find the other ranks
} tn_launch;

tn_launch tn_launch_here(void);

// How long this rank waits before it reports a failure. One that all ranks share is then reported by the first alone,
// which ends the job.
double tn_launch_patience(void);
