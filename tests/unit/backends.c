#include "kernels/backends.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/harness/harness.h"
#include "tests/unit/unit.h"

static int64_t count_names(const char *(*name_of)(int64_t)) {
    int64_t count = 0;
    while (name_of(count)) count++;
    return count;
}

static int64_t op_named(const char *name) {
    int64_t op = 0;
    while (strcmp(tn_harness_op_name(op), name) != 0) op++;
    return op;
}

TEST_EACH(the_references_gradients_match_finite_differences, count_names(tn_harness_gradient_name)) {
    tn_error error = {0};
    tn_device *device = tn_backend_open("reference", &error);
    ASSERT_OK(tn_harness_check_gradient(device, _i), &error);
    device->runtime->close(device);
}

// By the kernel's list, which is independent of the back ends' own detection.
static bool processor_has(const char *flag) {
    FILE *file = fopen("/proc/cpuinfo", "re");
    ck_assert_ptr_nonnull(file);
    char word[64];
    bool found = false;
    while (!found && fscanf(file, "%63s", word) == 1) found = strcmp(word, flag) == 0;
    fclose(file);
    return found;
}

// Why a back end may be missing, or NULL if it may not. The rule is that of tests/support/skips.py.
static const char *cause_of_absence(const char *name) {
    static const char *const flags[][2] = {
        {"cpu:avx2", "avx2"}, {"cpu:avx512", "avx512vl"}, {"cpu:avx512bf16", "avx512_bf16"}};
    for (int64_t i = 0; i < TN_COUNT(flags); i++)
        if (strcmp(name, flags[i][0]) == 0)
            return processor_has(flags[i][1]) ? NULL : "this processor lacks its instructions";
    const bool cuda = strcmp(name, "cuda") == 0;
    if (cuda && access("/dev/nvidiactl", F_OK) != 0) return "this machine has no GPU";
    if (getenv("TENTER_STRICT")) return NULL;
    if (cuda) return "NVIDIA's driver shows no card";
    return strcmp(name, "cpu:onednn") == 0 ? "this build has no oneDNN" : NULL;
}

TEST_EACH(every_op_of_a_back_end_matches_the_reference, count_names(tn_backend_name) - 1) {
    const char *name = tn_backend_name(_i + 1);
    if (!tn_backend_available(name)) {
        const char *cause = cause_of_absence(name);
        ck_assert_msg(cause, "%s is missing, and this machine should be able to run it", name);
        printf("skipped: %s, because %s\n", name, cause);
        return;
    }
    tn_error error = {0};
    tn_device *device = tn_backend_open(name, &error);
    for (int64_t op = 0; tn_harness_op_name(op); op++)
        ck_assert_msg(tn_harness_check_op(device, op, false) == TN_OK, "%s, %s: %s", name, tn_harness_op_name(op),
                      error.message);
    device->runtime->close(device);
}

static tn_kernels sound_kernels(tn_device *device) {
    tn_device *other = tn_backend_open("reference", device->error);
    const tn_kernels kernels = other->kernels;
    other->runtime->close(other);
    return kernels;
}

static tn_status matmul_that_drops_a_term(tn_device *device, const tn_matmul_args *args) {
    tn_matmul_args changed = *args;
    changed.k -= args->k > 64;
    return sound_kernels(device).matmul(device, &changed);
}

static tn_status map_that_ignores_gaps(tn_device *device, const tn_map_args *args) {
    tn_map_args changed = *args;
    changed.out.stride = args->columns;
    return sound_kernels(device).map(device, &changed);
}

static tn_status adam_that_is_slightly_off(tn_device *device, const tn_adam_args *args) {
    for (int64_t i = 0; i < args->count; i++) {
        tn_update_target changed = args->weights[i];
        changed.learning_rate *= 1.0002F;
        TN_TRY(sound_kernels(device).adam(device, &(tn_adam_args){&changed, 1}));
    }
    return TN_OK;
}

// Its error is within the tolerance, and goes one way and the other in turn.
static tn_status reduce_that_wavers(tn_device *device, const tn_reduce_args *args) {
    TN_TRY(sound_kernels(device).reduce(device, args));
    device->logits_bytes ^= 1;
    *args->out = nextafterf(*args->out, device->logits_bytes & 1 ? INFINITY : -INFINITY);
    return TN_OK;
}

TEST(only_a_thorough_check_sees_a_result_that_does_not_repeat) {
    tn_error error = {0};
    tn_device *device = tn_backend_open("reference", &error);
    device->kernels.reduce = reduce_that_wavers;
    ck_assert_int_eq(tn_harness_check_op(device, op_named("reduce"), false), TN_OK);
    ck_assert_int_eq(tn_harness_check_op(device, op_named("reduce"), true), TN_FAILED);
    ASSERT_SAYS(&error, "differs from one run to the next");
    device->runtime->close(device);
}

TEST(the_harness_catches_planted_faults) {
    tn_error error = {0};
    tn_device *device = tn_backend_open("reference", &error);
    device->kernels.matmul = matmul_that_drops_a_term;
    device->kernels.map = map_that_ignores_gaps;
    device->kernels.adam = adam_that_is_slightly_off;
    const char *const ops[] = {"matmul", "map", "adam"};
    for (int64_t i = 0; i < TN_COUNT(ops); i++) {
        ck_assert_int_eq(tn_harness_check_op(device, op_named(ops[i]), false), TN_FAILED);
        ASSERT_SAYS(&error, "the reference's is");
        error = (tn_error){0};
    }
    device->runtime->close(device);
}
