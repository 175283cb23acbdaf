#include "host/kit/check.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/base/scalar.h"
#include "host/kit/results.h"
#include "host/kit/symbols.h"

// In mid-epoch, between evaluations, and a prime, so that state with a short period is not back at its start.
enum { INTERRUPTED_STEP = 7 };

typedef enum verdict { PASSED, FAULT, SKIPPED } verdict;

typedef struct checker {
    tn_arena *arena;
    const tn_subject *subject;
    const char *folder;      // of the runs
    const tn_outcome *first; // of the workload's first run
    int runs, faults, accepted_workloads;
} checker;

TN_PRINTF(4, 5) static tn_status tell(checker *it, verdict found, const char *topic, const char *format, ...) {
    static const char *const words[] = {[PASSED] = "ok", [FAULT] = "FAULT", [SKIPPED] = "skipped"};
    va_list arguments;
    va_start(arguments, format);
    const char *text = tn_arena_format_list(it->arena, format, arguments);
    va_end(arguments);
    if (!text) return TN_FAILED;
    tn_print(stdout, "  %-8s %-8s %s", words[found], topic, text);
    it->faults += found == FAULT;
    return TN_OK;
}

static tn_status check_file(checker *it) {
    const tn_probe *about = &it->subject->found->about;
    tn_stray_symbols stray;
    TN_TRY(tn_find_stray_symbols(it->arena, it->subject->found->path, &stray));
    TN_TRY(*stray.imports
               ? tell(it, FAULT, "abi", "it imports %s; a plugin reaches the host only through tables", stray.imports)
               : tell(it, PASSED, "abi", "it loads, and imports nothing of Tenter's"));
    for (int kind = 0; kind < TN_TABLE_KINDS; kind++)
        if (*about->old_ids[kind])
            tn_print(stdout, "  %-8s %-8s %s is deprecated; move to %s", "note", "abi", about->old_ids[kind],
                     tn_table_id(kind));
    if (!*stray.exports) return tell(it, PASSED, "exports", "only its descriptor");
    return tell(it, FAULT, "exports", "it also exports %s; make them static, or compile with -fvisibility=hidden",
                stray.exports);
}

// Starts a run in a folder of its own, unless it resumes.
static tn_status run(checker *it, tn_trial *trial, tn_outcome *outcome) {
    if (!trial->resume && !(trial->folder = tn_arena_format(it->arena, "%s/%d", it->folder, ++it->runs)))
        return TN_FAILED;
    return tn_trial_run(it->arena, trial, outcome);
}

static tn_status check_tensors(checker *it, int64_t retained) {
    if (!retained) return tell(it, PASSED, "tensors", "it releases all that it retains");
    if (retained < 0) return tell(it, FAULT, "tensors", "it releases %" PRId64 " more than it retains", -retained);
    return tell(it, FAULT, "tensors",
                "it leaks %" PRId64 ": each `retain` needs a `release`, in `destroy` at the latest", retained);
}

// Runs `again`, and says how it differs from `first`: NULL if it does not.
static tn_status run_again(checker *it, const tn_trial *first, tn_trial again, const char **difference) {
    tn_outcome *outcome = tn_arena_allocate(it->arena, 1, sizeof *outcome);
    if (!outcome) return TN_FAILED;
    TN_TRY(run(it, &again, outcome));
    if (again.interrupt_at && outcome->error.status == TN_OK) {
        again.resume = true;
        again.interrupt_at = 0;
        TN_TRY(run(it, &again, outcome));
    }
    *difference = outcome->error.message;
    if (outcome->error.status != TN_OK) return TN_OK;
    if (again.variation == TN_CHECKING_OWN_OPS) return *difference = NULL, TN_OK;
    if (again.variation) return tn_compare_first_steps(it->arena, first->folder, again.folder, difference);
    return tn_compare_results(it->arena, first->folder, again.folder, it->first->timers, difference);
}

static tn_status check_resume(checker *it, const tn_trial *first, int64_t steps) {
    tn_trial broken = *first;
    const char *difference;
    broken.interrupt_at = tn_min(INTERRUPTED_STEP, steps - 1);
    if (broken.interrupt_at < 1) return tell(it, SKIPPED, "resume", "the run is too short to interrupt");
    TN_TRY(run_again(it, first, broken, &difference));
    if (!difference)
        return tell(it, PASSED, "resume", "a run resumed after step %" PRId64 " is the unbroken run",
                    broken.interrupt_at);
    return tell(it, FAULT, "resume",
                "state does not survive a resume after step %" PRId64
                ": %s; keep it in on_checkpoint_save and on_checkpoint_load",
                broken.interrupt_at, difference);
}

static tn_status check_variations(checker *it, const tn_trial *first) {
    static const struct {
        tn_variation variation;
        const char *topic, *passed, *fault, *advice;
    } checks[] = {
        {TN_RECOMPUTED, "again", "gradient checkpointing gives the same results",
         "gradient checkpointing changes the results",
         "a layer that runs again must do the same, and have no effect while run->recomputing is set"},
        {TN_SPLIT_OTHERWISE, "split", "another micro_batch_size gives the same results",
         "the results depend on micro_batch_size",
         "add up over rows in place of averaging, draw from each row's own stream, or declare TN_COUPLES_ROWS"},
        {TN_CHECKING_OWN_OPS, "own-ops", "any that it has agree with finite differences", "a derivative is wrong",
         "mend `backward`, or set `surrogate`"}};
    for (int64_t i = 0; i < TN_COUNT(checks); i++) {
        tn_trial other = *first;
        const char *difference;
        other.variation = checks[i].variation;
        if (other.variation == TN_SPLIT_OTHERWISE && it->first->couples_rows) {
            TN_TRY(tell(it, SKIPPED, checks[i].topic, "it says that it couples rows"));
            continue;
        }
        // An optimizer sees no rows, and may make much of the other rounding.
        if (other.variation == TN_SPLIT_OTHERWISE && it->subject->found->about.tables == tn_table_set("optimizer"))
            continue;
        TN_TRY(run_again(it, first, other, &difference));
        TN_TRY(difference
                   ? tell(it, FAULT, checks[i].topic, "%s: %s; %s", checks[i].fault, difference, checks[i].advice)
                   : tell(it, PASSED, checks[i].topic, "%s", checks[i].passed));
    }
    return TN_OK;
}

static tn_status check_repeat_and_resume(checker *it, const tn_trial *first, int64_t steps) {
    tn_trial second = *first;
    const char *difference;
    second.junk = ~first->junk & 0xff;
    TN_TRY(run_again(it, first, second, &difference));
    if (difference) {
        TN_TRY(tell(it, FAULT, "repeat",
                    "results do not repeat: %s; use the host's `random`, and no clock or uninitialized memory",
                    difference));
        return tell(it, SKIPPED, "resume", "it needs results that repeat");
    }
    TN_TRY(tell(it, PASSED, "repeat", "a second run gives the same figures and weights"));
    TN_TRY(check_resume(it, first, steps));
    return check_variations(it, first);
}

static void print_costs(const tn_outcome *outcome) {
    for (const tn_slot_cost *cost = outcome->costs; cost < outcome->costs + outcome->cost_count; cost++)
        tn_print(stdout, "  %-8s %-24s %9.1f us per call, %" PRId64 " call%s", "cost", cost->slot,
                 1e6 * cost->seconds / (double)cost->calls, cost->calls, cost->calls == 1 ? "" : "s");
}

static tn_status check_runs(checker *it, tn_workload workload) {
    tn_trial trial = {.subject = it->subject, .workload = workload, .junk = 0xc0};
    tn_outcome *outcome = tn_arena_allocate(it->arena, 1, sizeof *outcome);
    if (!outcome) return TN_FAILED;
    printf("on %s\n", tn_workload_name(workload));
    TN_TRY(run(it, &trial, outcome));
    if (outcome->error.status == TN_BAD_INPUT) return tell(it, SKIPPED, "run", "%s", outcome->error.message);
    it->accepted_workloads++;
    if (outcome->error.status != TN_OK) return tell(it, FAULT, "run", "%s", outcome->error.message);
    TN_TRY(tell(it, PASSED, "run", "%" PRId64 " steps, with evaluations and an export", outcome->steps));
    it->first = outcome;
    TN_TRY(check_tensors(it, outcome->retained));
    TN_TRY(check_repeat_and_resume(it, &trial, outcome->steps));
    print_costs(outcome);
    return TN_OK;
}

static tn_status check_in_a_folder(checker *it) {
    const char *given = getenv("TMPDIR"), *base = given && *given == '/' ? given : "/tmp";
    char *folder = tn_path_join(it->arena, base, "tenter-check-XXXXXX");
    if (!folder) return TN_FAILED;
    if (!(it->folder = mkdtemp(folder)))
        return tn_fail(it->arena->error, "cannot make a folder in %s (TMPDIR names another): %s", base,
                       strerror(errno));
    tn_status status = TN_OK;
    for (int workload = 0; workload < TN_WORKLOADS && status == TN_OK; workload++)
        if (tn_workload_suits(workload, it->subject)) status = check_runs(it, workload);
    tn_discard_folder(folder);
    return status;
}

tn_status tn_check_plugin(tn_arena *arena, const tn_subject *subject) {
    const tn_probe *about = &subject->found->about;
    checker it = {.arena = arena, .subject = subject};
    tn_print(stdout, "%s, in %s", about->name, subject->found->path);
    if (*about->error) {
        TN_TRY(tell(&it, FAULT, "abi", "it does not load: %s", about->error));
    } else {
        TN_TRY(check_file(&it));
        TN_TRY(check_in_a_folder(&it));
    }
    if (it.faults) return tn_fail(arena->error, "%s has %d fault%s", about->name, it.faults, it.faults > 1 ? "s" : "");
    if (!it.accepted_workloads)
        return tn_refuse(
            arena->error,
            "%s was not checked, as its runs were refused; give them what they lack with --option, --set or --hook",
            about->name);
    tn_print(stdout, "%s passes", about->name);
    return TN_OK;
}
