#include "kernels/harness/harness.h"

#include <inttypes.h>

#include "kernels/harness/trial.h"
#include "kernels/reference/reference.h"

#define CASE(op) {#op, tn_case_##op},
static const struct {
    const char *name;
    tn_status (*run)(tn_trial *trial);
} cases[] = {TN_OPS(CASE)};

// Trials take the three types in turn, and every third round of them is aligned.
enum { TYPES = 3, SMALL_TRIALS = 24 * TYPES, LARGE_TRIALS = 6 * TYPES, REAL_TRIALS = 3 * TYPES, REPEATS = 3 };
enum { FIRST_FORM = SMALL_TRIALS + LARGE_TRIALS + REAL_TRIALS };

const char *tn_harness_op_name(int64_t op) { return op < TN_COUNT(cases) ? cases[op].name : NULL; }

static tn_trial new_trial(tn_device *device, int64_t op, int64_t number) {
    static const tn_dtype types[TYPES] = {TN_F32, TN_BF16, TN_F16};
    const int64_t form = number < FIRST_FORM ? 0 : (number - FIRST_FORM) / TYPES + 1;
    const int64_t real = form ? 0 : tn_max(number / TYPES - (SMALL_TRIALS + LARGE_TRIALS) / TYPES + 1, 0);
    return (tn_trial){.device = device,
                      .dtype = types[number % TYPES],
                      .large = !form && number >= SMALL_TRIALS,
                      .aligned = real || form || number / TYPES % 3 == 0,
                      .real = real,
                      .form = form,
                      .random = {tn_key(tn_key_text(0, cases[op].name), (uint64_t)number), 0}};
}

// A race rarely shows in one run, and its error may be within the tolerance.
static tn_status repeat(int64_t op, tn_trial again, const tn_trial *first) {
    tn_status status = cases[op].run(&again);
    if (status == TN_OK) status = tn_trial_compare_bits(&again, first);
    tn_trial_free(&again);
    return status;
}

static tn_status run_trial(tn_device *device, tn_device *oracle, int64_t op, int64_t number, int repeats,
                           int64_t *forms) {
    tn_trial tested = new_trial(device, op, number);
    tn_trial reference = tested;
    reference.device = oracle;
    tn_status status = cases[op].run(&tested);
    if (status == TN_OK) status = cases[op].run(&reference);
    if (status == TN_OK) status = tn_trial_compare(&tested, &reference);
    for (int i = 0; i < repeats && status == TN_OK; i++) status = repeat(op, new_trial(device, op, number), &tested);
    if (status != TN_OK)
        tn_locate(device->error, "trial %" PRId64 " (%s, %s)", number, tn_dtype_name(tested.dtype), tested.shape);
    *forms = tested.forms;
    tn_trial_free(&tested);
    tn_trial_free(&reference);
    return status;
}

tn_status tn_harness_check_op(tn_device *device, int64_t op, bool thorough) {
    const int64_t trials = SMALL_TRIALS + LARGE_TRIALS + (thorough ? REAL_TRIALS : 0);
    tn_device *oracle = tn_reference_open(device->error);
    if (!oracle) return TN_FAILED;
    tn_status status = TN_OK;
    device->under_test = true;
    for (int64_t number = 0, forms = 0; number < FIRST_FORM + forms * TYPES && status == TN_OK; number++)
        if (number < trials || number >= FIRST_FORM)
            status = run_trial(device, oracle, op, number, thorough ? REPEATS : 0, &forms);
    device->under_test = false;
    oracle->runtime->close(oracle);
    return status;
}

tn_status tn_harness_launch_op(tn_device *device, int64_t op) {
    tn_status status = TN_OK;
    device->under_test = true;
    for (int64_t number = 0, forms = 0; number < FIRST_FORM + forms * TYPES && status == TN_OK; number++) {
        tn_trial trial = new_trial(device, op, number);
        trial.blank = true;
        status = cases[op].run(&trial);
        if (status == TN_OK) status = device->runtime->wait(device);
        forms = trial.forms;
        tn_trial_free(&trial);
    }
    device->under_test = false;
    return status;
}
