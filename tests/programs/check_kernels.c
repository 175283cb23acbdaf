// Checks every op of the CPU back end against the reference. It needs no library, so it is easy to cross-compile.
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "kernels/harness/harness.h"

int main(void) {
    tn_error error = {0};
    tn_device *device = tn_cpu_open(NULL, &error);
    tn_status status = device ? TN_OK : TN_FAILED;
    int64_t op = 0;
    while (status == TN_OK && tn_harness_op_name(op)) status = tn_harness_check_op(device, op++, false);
    if (status == TN_OK)
        printf("%s: %d ops match the reference\n", device->description, (int)op);
    else
        fprintf(stderr, "%s: %s\n", device ? tn_harness_op_name(op - 1) : "cpu", error.message);
    if (device) device->runtime->close(device);
    return status;
}
