#include "host/plan/candidate.h"

#include "host/plan/layout.h"
#include "host/plan/steps.h"

#include <inttypes.h>

tn_candidate_settings tn_candidate_settings_of(const tn_candidate *candidate) {
    tn_candidate_settings out;
    const size_t size = sizeof *out.lines;
    snprintf(out.lines[0], size, "data_parallelism={parallel_size: %" PRId64 ", zero_stage: %" PRId64 "}",
             candidate->data, candidate->zero_stage);
    snprintf(out.lines[1], size, "tensor_parallelism={parallel_size: %" PRId64 "%s}", candidate->tensor,
             candidate->tensor > 1 ? ", sequence_parallel: true" : "");
    snprintf(out.lines[2], size, "pipeline_parallelism={parallel_size: %" PRId64 "}", candidate->pipeline);
    snprintf(out.lines[3], size, "gradient_checkpointing=%s", candidate->recompute ? "true" : "false");
    snprintf(out.lines[4], size, "micro_batch_size=%" PRId64, candidate->micro_batch_size);
    return out;
}

// Adds up, over the stages, the most passes whose activations each holds at a time.
static tn_status count_held(tn_worker *worker, int64_t micro_batches, int64_t *total) {
    const tn_timeline *timeline = &worker->step.executor.timeline;
    int64_t(*held)[2] = tn_arena_allocate(&worker->arena, worker->stages.stages, sizeof *held); // now, and at the most
    TN_TRY(held ? tn_executor_plan(&worker->step.executor, micro_batches, false) : TN_FAILED);
    *total = 0;
    for (const tn_event *event = timeline->events; event < timeline->events + timeline->count; event++) {
        int64_t *own = held[event->chunk % timeline->stages];
        if (!event->transfer && !event->postpones) own[0] += event->action == TN_FORWARD ? 1 : -1;
        if (own[0] > own[1]) own[1]++, ++*total;
    }
    return TN_OK;
}

// A step may have a thousand micro-batches, but its stages are usually as full as they get after a round, or a few if
// they interleave.
static tn_status find_enough(tn_worker *worker, int64_t all, tn_candidate *candidate, int64_t *enough) {
    const int64_t round = tn_max(worker->stages.stages, 2);
    int64_t fullest, held;
    TN_TRY(count_held(worker, all, &fullest));
    candidate->idle_share = tn_timeline_idle_share(&worker->step.executor.timeline);
    for (*enough = worker->stages.chunks > 1 ? 3 * round : round + 1; *enough < all;
         *enough = 2 * tn_round_up(*enough, round)) {
        TN_TRY(count_held(worker, *enough, &held));
        if (held >= fullest) return TN_OK;
    }
    *enough = all;
    return TN_OK;
}

static double imbalance_of(const tn_stages *stages) {
    double most = 0, total = 0;
    for (int64_t stage = 0; stage < stages->stages; stage++) {
        double cost = 0;
        for (int64_t chunk = stage; chunk < tn_stages_all_chunks(stages); chunk += stages->stages)
            cost += stages->costs[chunk];
        most = fmax(most, cost);
        total += cost;
    }
    return total > 0 ? most * (double)stages->stages / total : 1;
}

// A step of one micro-batch makes what lasts. With a second of a few more, it also tells what each further one sends.
tn_status tn_candidate_count(tn_worker *worker, tn_candidate *candidate) {
    const tn_run *run = &worker->run;
    const int64_t samples = tn_min(run->batch_size, run->train_samples), size = candidate->micro_batch_size,
                  all = tn_divide_up(tn_divide_up(samples, run->data.size), size);
    int64_t enough;
    TN_TRY(tn_plan_start(worker));
    TN_TRY(find_enough(worker, all, candidate, &enough));
    TN_TRY(tn_plan_longest_step(worker, tn_min(samples, size * run->data.size)));
    const tn_usage *one = worker->step.executor.usage;
    TN_TRY(tn_plan_longest_step(worker, tn_min(samples, enough * size * run->data.size)));
    tn_usage *usage = worker->step.executor.usage;
    for (int64_t stage = 0; usage && enough < all && stage < worker->stages.stages; stage++)
        for (int group = 0; group < TN_GROUPS; group++)
            usage[stage].sent[group] +=
                (usage[stage].sent[group] - one[stage].sent[group]) * (double)(all - enough) / (double)(enough - 1);
    tn_step_clear(&worker->step);
    candidate->imbalance =
        imbalance_of(&worker->stages) * (double)tn_round_up(samples, run->data.size) / (double)samples;
    candidate->peak_bytes = tn_most_tensor_bytes(worker);
    candidate->sent_bytes = usage ? tn_most_sent_bytes(worker) : 0;
    return TN_OK;
}
