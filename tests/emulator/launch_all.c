// Launches every kernel that the self-test does, at its real sizes too. On a dry emulator that takes seconds, and
// EMULATOR_LAUNCHES then has the threads and the shared memory that each kernel is given, for tools/lint-kernels.
#include <stdio.h>

#include "kernels/gpus.h"
#include "kernels/harness/harness.h"

int main(void) {
    tn_error error = {0};
    tn_device *device = tn_gpu_open(0, &error);
    for (int64_t op = 0; device && tn_harness_op_name(op); op++)
        if (tn_harness_launch_op(device, op) != TN_OK) break;
    if (device) device->runtime->close(device);
    if (error.status != TN_OK) fprintf(stderr, "error: %s\n", error.message);
    return error.status;
}
