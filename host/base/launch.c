#include "host/base/launch.h"

#include <stdlib.h>

#include "host/base/scalar.h"

static int32_t number_in(const char *variable) {
    const char *text = getenv(variable);
    const long number = text ? strtol(text, NULL, 10) : -1;
    return number >= 0 && number <= INT32_MAX ? (int32_t)number : -1;
}

// mpirun comes first, since under Slurm its ranks inherit the variables of the step that started its daemons.
tn_launch tn_launch_here(void) {
    static const struct {
        const char *rank, *size, *sign;
    } launchers[] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
                     {"PMI_RANK", "PMI_SIZE", "PMI_RANK"},
                     {"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
                     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}};
    for (int64_t i = 0; i < TN_COUNT(launchers) && number_in("TENTER_ALONE") < 1; i++) {
        const int32_t rank = number_in(launchers[i].rank), size = number_in(launchers[i].size);
        if (getenv(launchers[i].sign) && rank >= 0 && rank < size)
            return (tn_launch){rank, size, launchers[i].size, getenv("PMIX_RANK") || getenv("PMI_RANK")};
    }
    return (tn_launch){.size = 1};
}

// mpirun takes up to two seconds to end the other ranks.
double tn_launch_patience(void) {
    const int32_t rank = tn_launch_here().rank;
    return rank ? 3 + log2(rank) / 4 : 0;
}
