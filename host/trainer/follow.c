#include "host/trainer/follow.h"

#include <inttypes.h>

#include "host/engine/compute.h"
#include "host/trainer/guests.h"
#include "host/trainer/passes.h"
#include "host/trainer/profile.h"

static tn_status add_action(tn_instance *self, int32_t action, int64_t micro_batch, int64_t chunk) {
    tn_trainer *trainer = tn_trainer_of(self);
    return tn_timeline_add(&trainer->step.timeline, trainer->step.planning_stage, action, micro_batch, chunk,
                           &trainer->error);
}

tn_status tn_plan(tn_trainer *trainer, int64_t micro_batches, bool forward_only) {
    tn_step *step = &trainer->step;
    const int64_t stages = trainer->stages.stages, chunks = trainer->stages.chunks;
    step->timeline = (tn_timeline){stages, chunks, micro_batches, forward_only, .events = step->timeline.events};
    for (step->planning_stage = 0; step->planning_stage < stages; step->planning_stage++) {
        const tn_plan_request request = {sizeof request, step->planning_stage, stages,    chunks,
                                         micro_batches,  forward_only,         add_action};
        TN_TRY(TN_CALL(trainer->schedule, NULL, schedule, plan, &request));
    }
    if (tn_timeline_order(&step->timeline, &trainer->error) == TN_OK) return TN_OK;
    tn_locate(&trainer->error, "schedule %s, at step %" PRId64, trainer->schedule->choice.name,
              tn_max(trainer->run.step, 1));
    return tn_failure(&trainer->error);
}

typedef struct course {
    tn_trainer *trainer;
    tn_relay relay;
    int64_t *actions_left; // in each part
    bool keep_outputs;
    double weight;
} course;

static int32_t stage_of(const course *run, int64_t part) { return (int32_t)(part % run->trainer->stages.stages); }

static tn_leg *leg_of(const course *run, const tn_event *event, int64_t part) {
    return tn_leg_in(run->trainer, event->micro_batch, part);
}

// The first layer from which on this rank has no action left, if the parts from `part` on have none.
static int64_t settled_from(const course *run, int64_t part) {
    const tn_stages *stages = &run->trainer->stages;
    for (int64_t later = part; later < tn_stages_parts(stages); later += stages->stages)
        if (run->actions_left[later]) return INT64_MAX;
    return stages->starts[part];
}

static tn_status run_forward(course *run, tn_leg *leg) {
    tn_trainer *trainer = run->trainer;
    double weight = 0;
    TN_TRY(tn_relay_await(&run->relay, &leg->input));
    TN_TRY(tn_forward(trainer, leg, !trainer->step.timeline.forward_only, &weight));
    run->weight += weight;
    if (!leg->loss) return TN_OK;
    // With no other handle on the logits, their gradient can take their memory.
    if (!run->keep_outputs) tn_hold(&leg->outputs, NULL);
    return !run->keep_outputs || tn_materialize(&trainer->engine, tn_local(leg->outputs)) ? TN_OK
                                                                                          : tn_failure(&trainer->error);
}

static tn_status act(course *run, const tn_event *event) {
    tn_trainer *trainer = run->trainer;
    tn_leg *leg = leg_of(run, event, event->part);
    trainer->run.micro_batch = event->micro_batch;
    trainer->run.part.rank = (int32_t)event->part;
    run->actions_left[event->part]--;
    if (event->action == TN_FORWARD) return TN_PHASE(trainer, "forward", run_forward(run, leg));
    if (event->action == TN_BACKWARD) {
        leg->pass.postponing = event->postpones;
        TN_TRY(tn_relay_await(&run->relay, &leg->gradient));
        return TN_PHASE(trainer, "backward", tn_backward(trainer, leg, settled_from(run, event->part) < INT64_MAX));
    }
    TN_TRY(TN_PHASE(trainer, "backward", tn_postponed_run(&trainer->engine, &leg->pass)));
    return tn_buckets_release(&trainer->buckets, &trainer->engine, settled_from(run, event->part));
}

static tn_status hand_on(course *run, const tn_event *event) {
    tn_leg *leg = leg_of(run, event, event->part);
    const int32_t stage = stage_of(run, tn_receiving_part(event));
    const bool forward = event->action == TN_FORWARD, learns = forward && tn_tape_has(&leg->tape, leg->outputs);
    tn_tensor **tensor = forward ? &leg->outputs : &leg->input_gradient;
    if (*tensor) TN_TRY(tn_relay_send(&run->relay, *tensor, forward ? &learns : NULL, stage));
    if (!forward || run->trainer->step.timeline.forward_only) tn_hold(tensor, NULL);
    return TN_OK;
}

static tn_status take_over(course *run, const tn_event *event) {
    tn_leg *leg = leg_of(run, event, tn_receiving_part(event));
    const int32_t stage = stage_of(run, event->part);
    if (event->action == TN_FORWARD) return tn_relay_expect(&run->relay, &leg->input, NULL, stage);
    return tn_tape_has(&leg->tape, leg->outputs) ? tn_relay_expect(&run->relay, &leg->gradient, leg->outputs, stage)
                                                 : TN_OK;
}

static double bytes_sent(const tn_engine *engine, int group) {
    return engine->groups[group] ? engine->groups[group]->bytes_sent : 0;
}

// Does nothing unless this process is, or stands for, the part's stage.
static tn_status on_stage(course *run, const tn_event *event, int64_t part,
                          tn_status (*work)(course *, const tn_event *)) {
    tn_trainer *trainer = run->trainer;
    tn_engine *engine = &trainer->engine;
    tn_pool *pool = &engine->device->pool;
    tn_ledger *ledger = trainer->ledgers ? &trainer->ledgers[stage_of(run, part)] : NULL;
    if (!trainer->world.pretending && stage_of(run, part) != trainer->run.pipeline.rank) return TN_OK;
    if (ledger) {
        ledger->bytes -= pool->peak_bytes = pool->used_bytes;
        for (int group = 0; group < TN_GROUPS; group++) ledger->sent[group] -= bytes_sent(engine, group);
    }
    const tn_scope scope = tn_scope_open(engine);
    work(run, event);
    TN_TRY(tn_scope_close(engine, scope));
    if (ledger) {
        ledger->peak_bytes = tn_max(ledger->peak_bytes, ledger->bytes + pool->peak_bytes);
        ledger->bytes += pool->used_bytes;
        for (int group = 0; group < TN_GROUPS; group++) ledger->sent[group] += bytes_sent(engine, group);
    }
    return TN_OK;
}

static tn_status follow(course *run) {
    const tn_timeline *timeline = &run->trainer->step.timeline;
    for (int64_t i = 0; i < timeline->count; i++)
        run->actions_left[timeline->events[i].part] += !timeline->events[i].transfer;
    for (int64_t i = 0; i < timeline->count; i++) {
        const tn_event *event = &timeline->events[i];
        TN_TRY(on_stage(run, event, event->part, event->transfer ? hand_on : act));
        if (event->transfer) TN_TRY(on_stage(run, event, tn_receiving_part(event), take_over));
    }
    return TN_OK;
}

tn_status tn_follow_plan(tn_trainer *trainer, bool keep_outputs, double *weight) {
    tn_engine *engine = &trainer->engine;
    const tn_scope scope = tn_scope_open(engine);
    course run = {trainer,
                  {engine, .hosts = trainer->world.pretending ? NULL : trainer->world.groups[TN_PIPELINE_GROUP]},
                  tn_scope_allocate(engine, tn_stages_parts(&trainer->stages), sizeof *run.actions_left),
                  keep_outputs,
                  0};
    if (run.actions_left) follow(&run);
    tn_relay_close(&run.relay);
    *weight += run.weight;
    return tn_scope_close(engine, scope);
}
