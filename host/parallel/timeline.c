#include "host/parallel/timeline.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/base/scalar.h"

static const char *const names[] = {
    [TN_FORWARD] = "forward", [TN_BACKWARD] = "backward", [TN_WEIGHT_GRADIENTS] = "for its weights' gradients"};

// One micro-batch in one chunk.
typedef struct chunk_pass {
    tn_event *actions[TN_WEIGHT_GRADIENTS + 1];
} chunk_pass;

typedef struct stage_state {
    int64_t next, end; // among the events
    int64_t clock;
    bool visited;
} stage_state;

typedef struct simulation {
    tn_timeline *timeline;
    chunk_pass *passes;
    stage_state *stages;
    int64_t all_chunks;
} simulation;

tn_status tn_timeline_add(tn_timeline *timeline, int64_t stage, int32_t action, int64_t micro_batch,
                          int64_t local_chunk, tn_error *error) {
    if (action < TN_FORWARD || action > (timeline->forward_only ? TN_FORWARD : TN_WEIGHT_GRADIENTS))
        return tn_refuse(error, "its plan has an action that this pass cannot run (%" PRId32 ")", action);
    if (micro_batch < 0 || micro_batch >= timeline->micro_batches || local_chunk < 0 || local_chunk >= timeline->chunks)
        return tn_refuse(error,
                         "its plan names micro-batch %" PRId64 " and chunk %" PRId64 ", but there are %" PRId64
                         " and %" PRId64,
                         micro_batch, local_chunk, timeline->micro_batches, timeline->chunks);
    TN_TRY(tn_grow(error, &timeline->events, timeline->count, sizeof *timeline->events));
    timeline->events[timeline->count++] =
        (tn_event){action, .micro_batch = micro_batch, .chunk = local_chunk * timeline->stages + stage};
    return TN_OK;
}

static chunk_pass *pass_at(const simulation *run, int64_t micro_batch, int64_t chunk) {
    return &run->passes[micro_batch * run->all_chunks + chunk];
}

typedef struct phrase {
    char text[128];
} phrase;

// "micro-batch 3 forward in chunk 1"
static phrase describe(const tn_timeline *timeline, int32_t action, int64_t micro_batch, int64_t chunk) {
    phrase out;
    const int length = snprintf(out.text, sizeof out.text, "micro-batch %" PRId64 " %s", micro_batch, names[action]);
    if (timeline->chunks > 1)
        snprintf(out.text + length, sizeof out.text - (size_t)length, " in chunk %" PRId64, chunk / timeline->stages);
    return out;
}

static tn_status refuse_action(const tn_timeline *timeline, const tn_event *event, const char *verb, const char *fault,
                               tn_error *error) {
    char stage[48] = "";
    if (timeline->stages > 1) snprintf(stage, sizeof stage, " for stage %" PRId64, event->chunk % timeline->stages);
    return tn_refuse(error, "its plan%s %s %s%s", stage, verb,
                     describe(timeline, event->action, event->micro_batch, event->chunk).text, fault);
}

static tn_status check_each_stage(const simulation *run, tn_error *error) {
    const tn_timeline *timeline = run->timeline;
    for (int64_t i = 0; i < timeline->count; i++) {
        tn_event *event = &timeline->events[i], **known = pass_at(run, event->micro_batch, event->chunk)->actions;
        stage_state *stage = &run->stages[event->chunk % timeline->stages];
        if (known[event->action]) return refuse_action(timeline, event, "runs", " twice", error);
        if (event->action != TN_FORWARD && !known[event->action - 1])
            return refuse_action(
                timeline, event, "runs",
                event->action == TN_BACKWARD ? " before its forward pass" : " before its backward pass", error);
        known[event->action] = event;
        if (event->action == TN_WEIGHT_GRADIENTS) known[TN_BACKWARD]->postpones = true;
        if (!stage->end) stage->next = i;
        stage->end = i + 1;
    }
    for (int64_t i = 0; i < timeline->micro_batches * run->all_chunks; i++)
        for (int32_t action = TN_FORWARD; action <= (timeline->forward_only ? TN_FORWARD : TN_BACKWARD); action++)
            if (!run->passes[i].actions[action])
                return refuse_action(
                    timeline, &(tn_event){action, .micro_batch = i / run->all_chunks, .chunk = i % run->all_chunks},
                    "never runs", "", error);
    return TN_OK;
}

static int64_t sending_chunk(const tn_event *event) { return event->chunk + (event->action == TN_FORWARD ? -1 : 1); }

// The action whose result this one takes, or NULL.
static const tn_event *source_of(const simulation *run, const tn_event *event) {
    const int64_t chunk = sending_chunk(event);
    if (event->action == TN_WEIGHT_GRADIENTS || chunk < 0 || chunk == run->all_chunks) return NULL;
    return pass_at(run, event->micro_batch, chunk)->actions[event->action];
}

// Runs a stage for as long as it can, and says whether it moved.
static bool advance(const simulation *run, stage_state *stage) {
    const int64_t first = stage->next;
    for (; stage->next < stage->end; stage->next++) {
        tn_event *event = &run->timeline->events[stage->next];
        const tn_event *source = source_of(run, event);
        if (source && !source->end) break;
        event->start = tn_max(stage->clock, source ? source->end : 0);
        event->end = stage->clock = event->start + (event->action == TN_BACKWARD && !event->postpones ? 2 : 1);
        run->timeline->length = tn_max(run->timeline->length, event->end);
    }
    return stage->next > first;
}

static int64_t awaited_stage(const simulation *run, int64_t stage) {
    const tn_event *source = source_of(run, &run->timeline->events[run->stages[stage].next]);
    return source ? source->chunk % run->timeline->stages : stage;
}

// Each stage that is stuck waits for another that is, so following them leads into a cycle.
static tn_status name_cycle(const simulation *run, int64_t stage, tn_error *error) {
    char cycle[TN_MESSAGE_SIZE / 2] = "";
    for (; !run->stages[stage].visited; stage = awaited_stage(run, stage)) run->stages[stage].visited = true;
    for (const int64_t first = stage; !*cycle || stage != first; stage = awaited_stage(run, stage)) {
        const tn_event *stuck = &run->timeline->events[run->stages[stage].next];
        snprintf(cycle + strlen(cycle), sizeof cycle - strlen(cycle),
                 "\n  stage %" PRId64 " waits for stage %" PRId64 " to run %s", stage, awaited_stage(run, stage),
                 describe(run->timeline, stuck->action, stuck->micro_batch, sending_chunk(stuck)).text);
    }
    return tn_refuse(error, "its plan for %" PRId64 " micro-batches would deadlock:%s", run->timeline->micro_batches,
                     cycle);
}

static tn_status simulate(const simulation *run, tn_error *error) {
    for (bool moved = true; moved;) {
        moved = false;
        for (int64_t i = 0; i < run->timeline->stages; i++) moved |= advance(run, &run->stages[i]);
    }
    for (int64_t i = 0; i < run->timeline->stages; i++)
        if (run->stages[i].next < run->stages[i].end) return name_cycle(run, i, error);
    return TN_OK;
}

// No two events of one chunk start together, but for a transfer and the action after it.
static int earlier_first(const void *a, const void *b) {
    const tn_event *x = a, *y = b;
    if (x->start != y->start) return x->start < y->start ? -1 : 1;
    return x->transfer != y->transfer ? y->transfer - x->transfer : (x->chunk > y->chunk) - (x->chunk < y->chunk);
}

static tn_status add_transfers(tn_timeline *timeline, int64_t all_chunks, tn_error *error) {
    for (int64_t i = 0, actions = timeline->count; i < actions; i++) {
        tn_event transfer = timeline->events[i];
        if (transfer.action == TN_WEIGHT_GRADIENTS || tn_receiving_chunk(&transfer) < 0 ||
            tn_receiving_chunk(&transfer) == all_chunks)
            continue;
        transfer.transfer = true;
        transfer.start = transfer.end;
        TN_TRY(tn_grow(error, &timeline->events, timeline->count, sizeof transfer));
        timeline->events[timeline->count++] = transfer;
    }
    if (timeline->count) qsort(timeline->events, (size_t)timeline->count, sizeof *timeline->events, earlier_first);
    return TN_OK;
}

tn_status tn_timeline_order(tn_timeline *timeline, tn_error *error) {
    const int64_t all_chunks = timeline->stages * timeline->chunks;
    const simulation run = {timeline, tn_allocate(error, timeline->micro_batches * all_chunks, sizeof(chunk_pass)),
                            tn_allocate(error, timeline->stages, sizeof(stage_state)), all_chunks};
    timeline->length = 0;
    if (run.passes && run.stages && check_each_stage(&run, error) == TN_OK && simulate(&run, error) == TN_OK)
        (void)add_transfers(timeline, all_chunks, error); // returned below
    free(run.passes);
    free(run.stages);
    return error->status;
}

double tn_timeline_idle_share(const tn_timeline *timeline) {
    int64_t busy = 0;
    for (int64_t i = 0; i < timeline->count; i++) busy += timeline->events[i].end - timeline->events[i].start;
    return busy ? 1 - (double)busy / (double)(timeline->length * timeline->stages) : 0;
}
