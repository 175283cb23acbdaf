#include <inttypes.h>
#include <stdio.h>

#include "host/cli/commands.h"
#include "host/cli/selftest_training.h"
#include "kernels/backends.h"
#include "kernels/harness/harness.h"

typedef struct score {
    int64_t passed, failed, skipped;
} score;

// The reference has nothing to be compared with but finite differences.
static tn_status check_backend(const tn_invocation *call, const char *name, score *total, tn_error *error) {
    tn_device *device = tn_backend_open(name, error);
    if (!device) return tn_failure(error);
    const bool reference = strcmp(name, "reference") == 0;
    const char *(*name_of)(int64_t) = reference ? tn_harness_gradient_name : tn_harness_op_name;
    const char *only = tn_flag_value(call, TN_FLAG_OP);
    const bool gpu = device->remote, thorough = gpu && !tn_flag_value(call, TN_FLAG_QUICK);
    int64_t count = 0, passed = 0;
    for (int64_t i = 0; name_of(i); i++) {
        if (only && strcmp(only, name_of(i)) != 0) continue;
        count++;
        if ((reference ? tn_harness_check_gradient(device, i) : tn_harness_check_op(device, i, thorough)) == TN_OK)
            passed++;
        else
            printf("%-15s FAILED %s: %s\n", name, name_of(i), error->message);
        error->status = TN_OK;
        fflush(stdout); // so that a self-test that is cut short has said what it found
    }
    printf("%-15s %" PRId64 " of %" PRId64 " %s\n", name, passed, count,
           reference ? "gradients match finite differences" : "ops match the reference");
    fflush(stdout);
    total->passed += passed;
    total->failed += count - passed;
    device->runtime->close(device);
    return gpu && !only ? tn_selftest_training(name, &total->passed, &total->failed, error) : error->status;
}

tn_status tn_command_selftest(const tn_invocation *call, tn_error *error) {
    const char *only = tn_flag_value(call, TN_FLAG_DEVICE);
    score total = {0};
    // "cpu" stands for all of its variants.
    const bool family = !only || strcmp(only, "cpu") == 0;
    if (!family) TN_TRY(check_backend(call, only, &total, error));
    for (int64_t i = 0; family && tn_backend_name(i); i++) {
        const char *name = tn_backend_name(i);
        if (only && strcmp(name, "cuda") == 0) continue;
        if (tn_backend_available(name)) {
            TN_TRY(check_backend(call, name, &total, error));
        } else {
            printf("%-15s skipped: this machine or this build lacks it\n", name);
            total.skipped++;
        }
    }
    if (!total.passed && !total.failed)
        return tn_refuse(error, "there is no op \"%s\"", tn_flag_value(call, TN_FLAG_OP));
    printf("selftest: %" PRId64 " passed, %" PRId64 " failed, %" PRId64 " skipped\n", total.passed, total.failed,
           total.skipped);
    return total.failed ? tn_fail(error, "the self-test failed") : TN_OK;
}
