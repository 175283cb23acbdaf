#include "host/parallel/machine.h"

#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/gpus.h"

// Gives a malloc'ed array of every rank's item.
static void *gather(tn_group *machine, const void *item, int64_t bytes, tn_error *error) {
    char *all = tn_allocate(error, tn_group_size(machine), bytes);
    int64_t *starts = tn_allocate(error, tn_group_size(machine) + 1, sizeof *starts);
    for (int32_t i = 0; starts && i <= tn_group_size(machine); i++) starts[i] = i * bytes;
    if (all) memcpy(all + tn_group_rank(machine) * bytes, item, (size_t)bytes);
    const bool gathered = all && starts && tn_all_gather(machine, all, starts, TN_U8, NULL) == TN_OK;
    free(starts);
    if (!gathered) free(all);
    return gathered ? all : NULL;
}

// Left to itself, mpirun may bind each rank to one core, however many the machine has. Open MPI 5 does not tell a rank
// whether the user chose its binding, so there any binding to one core counts.
static bool is_bound_by_default(const cpu_set_t *own) {
    enum { THREADS_OF_A_CORE = 2 };
    if (getenv("PRTE_LAUNCHED")) return CPU_COUNT(own) <= THREADS_OF_A_CORE;
    return getenv("OMPI_MCA_orte_bound_at_launch") && !getenv("OMPI_MCA_hwloc_base_binding_policy") &&
           !getenv("OMPI_MCA_rmaps_base_mapping_policy") && !getenv("OMPI_MCA_orte_rankfile") &&
           !getenv("OMPI_MCA_hwloc_base_cpu_list");
}

tn_status tn_share_cores(tn_group *machine, tn_error *error) {
    cpu_set_t own = {0}, used = {0}, allowed, common;
    sched_getaffinity(0, sizeof own, &own);
    cpu_set_t *all = gather(machine, &own, sizeof own, error);
    if (!all) return tn_failure(error);
    int sharing = 0;
    for (int32_t i = 0; i < tn_group_size(machine); i++) {
        CPU_OR(&used, &used, &all[i]);
        CPU_AND(&common, &own, &all[i]);
        sharing += CPU_COUNT(&common) > 0;
    }
    free(all);
    if (is_bound_by_default(&own) && sched_getaffinity(getppid(), sizeof allowed, &allowed) == 0 &&
        CPU_COUNT(&allowed) >= 2 * CPU_COUNT(&used) && sched_setaffinity(0, sizeof allowed, &allowed) == 0) {
        own = allowed;
        sharing = tn_group_size(machine);
    }
    if (sharing && !getenv("OMP_NUM_THREADS")) omp_set_num_threads((int)tn_max(CPU_COUNT(&own) / sharing, 1));
    return TN_OK;
}

// A batch system may show each rank its own card alone, and then give them all the same number.
tn_status tn_share_cards(tn_group *machine, tn_coordinate *place) {
    const uint64_t own = tn_gpu_identity();
    uint64_t *all = gather(machine, &own, sizeof own, machine->error);
    *place = (tn_coordinate){0};
    for (int32_t i = 0; all && i < machine->size; i++) {
        place->rank += all[i] == own && i < machine->rank;
        place->size += all[i] == own;
    }
    free(all);
    return machine->error->status;
}
