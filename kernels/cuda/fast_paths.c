#include "kernels/cuda/fast_paths.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/harness/trial.h"

#define ROW(name, title) {#name, title},
static const struct { const char *name, *title; } paths[] = {TN_FAST_PATHS(ROW)};

typedef struct verdict {
    tn_fast_path path;
    tn_probe *probe;
    uint64_t form; // its hash
    bool passed;
} verdict;

typedef struct tn_fast_paths {
    bool avoided[TN_FAST_PATH_COUNT], warned[TN_FAST_PATH_COUNT];
    verdict *verdicts;
    int64_t verdict_count;
    // While a probe runs: the one path that it may take, or TN_FAST_PATH_COUNT for none, and whether it did.
    bool probing, taken;
    tn_fast_path allowed;
} tn_fast_paths;

static tn_fast_paths *state_of(const tn_device *device) { return ((const tn_cuda *)device)->fast_paths; }

static bool is_word(const char *name, const char *word, size_t length) {
    return length == strlen(name) && strncmp(word, name, length) == 0;
}

static tn_status avoid(tn_device *device, const char *word, size_t length) {
    char names[256] = "";
    bool known = false;
    for (int path = 0; path < TN_FAST_PATH_COUNT; path++) {
        const bool named = is_word(paths[path].name, word, length) || is_word("all", word, length);
        state_of(device)->avoided[path] |= named;
        known |= named;
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", paths[path].name);
    }
    if (known) return TN_OK;
    return tn_refuse(device->error, "TENTER_CUDA_AVOID has the unknown name \"%.*s\"; there are %sand all", (int)length,
                     word, names);
}

tn_status tn_fast_paths_open(tn_cuda *cuda) {
    if (!(cuda->fast_paths = tn_allocate(cuda->device.error, 1, sizeof *cuda->fast_paths))) return TN_FAILED;
    const char *list = getenv("TENTER_CUDA_AVOID");
    for (; list && *(list += strspn(list, ", ")); list += strcspn(list, ", "))
        TN_TRY(avoid(&cuda->device, list, strcspn(list, ", ")));
    return TN_OK;
}

void tn_fast_paths_close(tn_cuda *cuda) {
    if (cuda->fast_paths) free(cuda->fast_paths->verdicts);
    free(cuda->fast_paths);
}

bool tn_is_avoided(const tn_device *device, tn_fast_path path) { return state_of(device)->avoided[path]; }

// Every rank speaks for itself, since its card may be the only one at fault.
void tn_warn_of_fallback(tn_device *device, tn_fast_path path, const char *reason) {
    if (state_of(device)->warned[path]) return;
    state_of(device)->warned[path] = true;
    fprintf(stderr, "warning: on %s, a slower path stands in for %s: %s\n", device->description, paths[path].title,
            reason);
}

// It waits, so that a kernel's failure is laid to the run that launched it.
static tn_status run_probe(tn_trial *trial, tn_fast_path allowed, tn_probe *probe, const void *form) {
    tn_device *device = trial->device;
    tn_fast_paths *state = state_of(device);
    state->probing = true, state->allowed = allowed, state->taken = false;
    const tn_status status = probe(trial, form);
    state->probing = false;
    return status == TN_OK ? device->runtime->wait(device) : status;
}

// Only a failure of the fast path is survived, and only if it has left the card usable.
static tn_status judge(tn_trial *fast, tn_trial *plain, verdict *made, const void *form) {
    tn_device *device = fast->device;
    TN_TRY(run_probe(plain, TN_FAST_PATH_COUNT, made->probe, form));
    if (run_probe(fast, made->path, made->probe, form) == TN_OK && !state_of(device)->taken)
        tn_report(device->error, TN_FAILED, "the check did not reach it");
    made->passed = device->error->status == TN_OK && tn_trial_compare(fast, plain) == TN_OK;
    if (made->passed) return TN_OK;
    tn_locate(device->error, "it failed its check against the plain path (%s, %s)", tn_dtype_name(plain->dtype),
              plain->shape);
    const tn_error cause = *device->error;
    device->error->status = TN_OK;
    (void)cudaGetLastError(); // forgets a launch that was refused
    if (device->runtime->wait(device) == TN_OK) {
        tn_warn_of_fallback(device, made->path, cause.message);
        return TN_OK;
    }
    tn_locate(device->error, "%s has stopped the card, so run with TENTER_CUDA_AVOID=%s", paths[made->path].title,
              paths[made->path].name);
    return TN_FAILED;
}

static tn_status check(tn_device *device, verdict *made, const void *form) {
    tn_trial fast = {.device = device, .aligned = true, .random = {made->form, 0}}, plain = fast;
    const tn_status status = judge(&fast, &plain, made, form);
    tn_trial_free(&fast);
    tn_trial_free(&plain);
    return status;
}

bool tn_is_checking(const tn_device *device) { return state_of(device)->probing || device->under_test; }

tn_status tn_vet(tn_device *device, tn_fast_path path, tn_probe *probe, const void *form, size_t bytes, bool *fast) {
    tn_fast_paths *state = state_of(device);
    *fast = *fast && !state->avoided[path] && (!state->probing || path == state->allowed);
    state->taken |= *fast;
    if (!*fast || state->probing || device->under_test) return TN_OK;
    verdict wanted = {path, probe, 0, false};
    for (size_t i = 0; i < bytes; i++) wanted.form = tn_key(wanted.form, ((const uint8_t *)form)[i]);
    for (int64_t i = 0; i < state->verdict_count; i++) {
        const verdict *known = &state->verdicts[i];
        if (known->path != path || known->probe != probe || known->form != wanted.form) continue;
        *fast = known->passed;
        return TN_OK;
    }
    TN_TRY(device->error->status); // which the check would take for the path's own
    TN_TRY(check(device, &wanted, form));
    TN_TRY(tn_grow(device->error, &state->verdicts, state->verdict_count, sizeof wanted));
    state->verdicts[state->verdict_count++] = wanted;
    *fast = wanted.passed;
    return TN_OK;
}
