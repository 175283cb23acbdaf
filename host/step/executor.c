#include "host/step/executor.h"

#include "host/engine/compute.h"
#include "host/plugins/call.h"
#include "host/plugins/profile.h"
#include "host/weights/rounds.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct planning {
    tn_timeline *timeline;
    int64_t stage;
} planning;

static tn_status add_action(tn_instance *self, int32_t action, int64_t micro_batch, int64_t chunk) {
    tn_error *error = tn_engine_of(self)->error;
    const planning *it = tn_call_context(self, TN_SLOT(plan));
    return it ? tn_timeline_add(it->timeline, it->stage, action, micro_batch, chunk, error)
              : tn_fail(error, "`add` can be called only during `plan`");
}

tn_status tn_executor_plan(tn_executor *executor, int64_t micro_batches, bool forward_only) {
    const tn_instances *instances = executor->passes.instances;
    tn_error *error = instances->engine->error;
    const int64_t stages = executor->stages->stages, chunks = executor->stages->chunks;
    executor->timeline =
        (tn_timeline){stages, chunks, micro_batches, forward_only, .events = executor->timeline.events};
    for (planning it = {&executor->timeline, 0}; it.stage < stages; it.stage++) {
        const tn_plan_request request = {sizeof request, it.stage,     stages,    chunks,
                                         micro_batches,  forward_only, add_action};
        TN_TRY(TN_CALL_WITH(executor->schedule, NULL, &it, schedule, plan, &request));
    }
    if (tn_timeline_order(&executor->timeline, error) == TN_OK) return TN_OK;
    tn_locate(error, "schedule %s, at step %" PRId64, executor->schedule->choice.name, tn_max(instances->run->step, 1));
    return tn_failure(error);
}

typedef struct execution {
    tn_executor *executor;
    tn_instances *instances;
    const tn_micro_batches *micro_batches;
    tn_p2p p2p;
    int64_t *actions_left; // in each chunk
    bool keep_outputs;
    double weight;
} execution;

static int32_t stage_of(const execution *it, int64_t chunk) { return (int32_t)(chunk % it->executor->stages->stages); }

// The first layer from which on this rank has no action left, if its chunks from `chunk` on have none.
static int64_t finished_from(const execution *it, int64_t chunk) {
    const tn_stages *stages = it->executor->stages;
    for (int64_t later = chunk; later < tn_stages_all_chunks(stages); later += stages->stages)
        if (it->actions_left[later]) return INT64_MAX;
    return stages->starts[chunk];
}

static tn_status run_forward(execution *it, tn_chunk_pass *pass) {
    tn_engine *engine = it->instances->engine;
    TN_TRY(tn_p2p_wait(&it->p2p, &pass->input));
    TN_TRY(tn_forward(&it->executor->passes, pass, !it->executor->timeline.forward_only, &it->weight));
    if (!pass->loss) return TN_OK;
    // With no other handle on the logits, their gradient can take their memory.
    if (!it->keep_outputs) tn_hold(&pass->outputs, NULL);
    return !it->keep_outputs || tn_materialize(engine, tn_local(pass->outputs)) ? TN_OK : tn_failure(engine->error);
}

static tn_status act(execution *it, const tn_event *event) {
    tn_instances *instances = it->instances;
    tn_passes *passes = &it->executor->passes;
    tn_chunk_pass *pass = tn_chunk_pass_of(it->micro_batches, event->micro_batch, event->chunk);
    instances->run->micro_batch = event->micro_batch;
    instances->run->part.rank = (int32_t)event->chunk;
    it->actions_left[event->chunk]--;
    if (event->action == TN_FORWARD) return TN_PHASE(instances, "forward", run_forward(it, pass));
    if (event->action == TN_BACKWARD) {
        pass->pass.postponing = event->postpones;
        TN_TRY(tn_p2p_wait(&it->p2p, &pass->gradient));
        return TN_PHASE(instances, "backward", tn_backward(passes, pass, finished_from(it, event->chunk) < INT64_MAX));
    }
    TN_TRY(TN_PHASE(instances, "backward", tn_weight_gradients(passes, pass)));
    return tn_buckets_release(&passes->buckets, instances->weights, instances->engine, finished_from(it, event->chunk));
}

static tn_status send_result(execution *it, const tn_event *event) {
    tn_chunk_pass *pass = tn_chunk_pass_of(it->micro_batches, event->micro_batch, event->chunk);
    const bool forward = event->action == TN_FORWARD, learns = forward && tn_tape_has(&pass->tape, pass->outputs);
    tn_tensor **tensor = forward ? &pass->outputs : &pass->input_gradient;
    tn_tensor *total = forward ? pass->pass.total : pass->input.header.total.count ? pass->pass.total_gradient : NULL;
    if (*tensor)
        TN_TRY(
            tn_p2p_send(&it->p2p, *tensor, total, forward ? &learns : NULL, stage_of(it, tn_receiving_chunk(event))));
    if (!forward || it->executor->timeline.forward_only) tn_hold(tensor, NULL);
    return TN_OK;
}

// No gradient comes back for outputs that depend on nothing that learns.
static tn_status receive_result(execution *it, const tn_event *event) {
    tn_chunk_pass *pass = tn_chunk_pass_of(it->micro_batches, event->micro_batch, tn_receiving_chunk(event));
    const int32_t stage = stage_of(it, event->chunk);
    if (event->action == TN_FORWARD) return tn_p2p_receive(&it->p2p, &pass->input, NULL, stage);
    if (!tn_tape_has(&pass->tape, pass->outputs)) return TN_OK;
    const tn_p2p_header known = tn_p2p_header_of(pass->outputs, pass->pass.total, false);
    return tn_p2p_receive(&it->p2p, &pass->gradient, &known, stage);
}

// With -1 before some work and 1 after it, this adds what the work took.
static void count_usage(tn_usage *usage, const tn_engine *engine, int sign) {
    tn_pool *pool = &engine->device->pool;
    if (sign < 0) pool->peak_bytes = pool->used_bytes;
    if (sign > 0) usage->peak_bytes = tn_max(usage->peak_bytes, usage->bytes + pool->peak_bytes);
    usage->bytes += sign * pool->used_bytes;
    for (int group = 0; group < TN_GROUPS; group++)
        if (engine->groups[group]) usage->sent[group] += sign * engine->groups[group]->bytes_sent;
}

// Does nothing unless this process is, or stands for, the chunk's stage. A plan may have micro-batches that only
// other replicas have, and this one then just attends their rounds.
static tn_status on_stage(execution *it, const tn_event *event, int64_t chunk,
                          tn_status (*work)(execution *, const tn_event *)) {
    tn_engine *engine = it->instances->engine;
    tn_usage *usage = it->executor->usage ? &it->executor->usage[stage_of(it, chunk)] : NULL;
    if (!it->executor->world->dry && stage_of(it, chunk) != it->instances->run->pipeline.rank) return TN_OK;
    if (usage) count_usage(usage, engine, -1);
    if (event->micro_batch < it->micro_batches->count) TN_TRY(TN_SCOPED(engine, work(it, event)));
    if (!event->transfer && it->executor->stages->stages > 1) TN_TRY(tn_rounds_drain(it->instances->weights, engine));
    if (usage) count_usage(usage, engine, 1);
    return TN_OK;
}

static tn_status execute(execution *it) {
    const tn_timeline *timeline = &it->executor->timeline;
    it->actions_left =
        tn_scope_allocate(it->instances->engine, tn_stages_all_chunks(it->executor->stages), sizeof *it->actions_left);
    if (!it->actions_left) return TN_FAILED;
    for (int64_t i = 0; i < timeline->count; i++)
        it->actions_left[timeline->events[i].chunk] += !timeline->events[i].transfer;
    for (int64_t i = 0; i < timeline->count; i++) {
        const tn_event *event = &timeline->events[i];
        TN_TRY(on_stage(it, event, event->chunk, event->transfer ? send_result : act));
        if (event->transfer) TN_TRY(on_stage(it, event, tn_receiving_chunk(event), receive_result));
    }
    return tn_rounds_drain(it->instances->weights, it->instances->engine);
}

tn_status tn_executor_run(tn_executor *executor, const tn_micro_batches *micro_batches, bool keep_outputs,
                          double *weight) {
    tn_instances *instances = executor->passes.instances;
    execution it = {executor,
                    instances,
                    micro_batches,
                    {instances->engine, .hosts = executor->world->groups[TN_PIPELINE_GROUP]},
                    .keep_outputs = keep_outputs};
    (void)TN_SCOPED(instances->engine, execute(&it)); // closing reports it
    *weight = it.weight;
    return tn_p2p_close(&it.p2p);
}

void tn_executor_free(tn_executor *executor) {
    tn_buckets_free(&executor->passes.buckets);
    free(executor->timeline.events);
}
