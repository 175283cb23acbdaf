#include "host/data/reader.h"

#include "host/base/clock.h"
#include "host/base/thread.h"
#include "host/plugins/call.h"

#include <stdlib.h>

static void *read_batch(void *argument) {
    tn_reader *reader = argument;
    tn_plugin_instance *dataset = reader->ahead.source->dataset;
    reader->worker = pthread_self();
    reader->reading = true;
    if (tn_batch_set_ids(&reader->engine, &reader->batch, reader->indices, reader->count) == TN_OK) {
        const tn_status status =
            dataset->module.tables.dataset.read(TN_SELF(dataset), reader->indices, reader->count, &reader->batch);
        if (status != TN_OK) tn_report(&reader->error, status, "it failed without saying why");
    }
    if (tn_scope_close(&reader->engine, 0) == TN_OK)
        (void)tn_batch_unshare(&reader->engine, &reader->batch); // `collect` reports it
    tn_engine_clear(&reader->engine);
    reader->reading = false;
    return NULL;
}

static void join(tn_reader *reader) {
    if (!reader->lent) return;
    pthread_join(reader->thread, NULL);
    tn_instance_take_back(reader->lent);
    reader->lent = NULL;
}

void tn_reader_stop(tn_reader *reader) {
    join(reader);
    tn_batch_clear(&reader->batch);
    free(reader->indices);
    reader->indices = NULL;
    reader->processed = 0;
    reader->ahead.source = NULL;
    reader->error.status = TN_OK;
}

static tn_status choose_samples(tn_reader *reader, tn_batch_position wanted) {
    tn_instances *instances = reader->instances;
    tn_reader_stop(reader);
    reader->count = tn_own_samples(instances->run, wanted, NULL);
    reader->indices = tn_allocate(instances->engine->error, reader->count, sizeof *reader->indices);
    return reader->indices ? tn_own_indices(reader->data, instances, wanted, reader->indices) : TN_FAILED;
}

// The evaluation's next batch, or else the next training step's.
static tn_batch_position following(const tn_reader *reader, tn_batch_position now) {
    const tn_run *run = reader->instances->run;
    const int64_t next = now.first + run->batch_size, most = reader->data->settings->num_eval_steps;
    if (!run->training && next < now.source->count && (!most || next / run->batch_size < most))
        return tn_batch_in_order(reader->instances, now.source, next / run->batch_size);
    if (run->step >= run->total_steps) return (tn_batch_position){0};
    return tn_training_batch(reader->data, reader->instances, run->step + 1);
}

// Without a thread, the batch is simply read when it is needed. So is that of a dataset that has other slots, since
// those of one instance must not overlap.
static tn_status start(tn_reader *reader, tn_batch_position wanted) {
    tn_plugin_instance *dataset = wanted.source ? wanted.source->dataset : NULL;
    if (!dataset || tn_module_tables(&dataset->module) != tn_table_set("dataset")) return TN_OK;
    TN_TRY(choose_samples(reader, wanted));
    if (!reader->count) return TN_OK;
    reader->ahead = wanted;
    reader->starter = pthread_self();
    reader->engine = (tn_engine){.error = &reader->error, .running = &reader->caller};
    dataset->caller.slot = TN_SLOT(read)->name;
    tn_instance_lend(dataset, reader->instances, &reader->engine);
    if (tn_thread_start(&reader->thread, read_batch, reader) == 0) reader->lent = dataset;
    if (reader->lent) return TN_OK;
    tn_instance_take_back(dataset);
    reader->ahead.source = NULL;
    return TN_OK;
}

// The dataset is charged with the time that the step waited for it.
static tn_status collect(tn_reader *reader, tn_batch *batch, double start_time) {
    tn_call call = {reader->ahead.source->dataset, .slot = TN_SLOT(read)};
    if (tn_call_enter(&call)) tn_pass_on(reader->instances->engine->error, &reader->error);
    call.start = start_time;
    *batch = reader->batch;
    reader->batch = (tn_batch){0};
    reader->ahead.source = NULL;
    return tn_call_leave(&call, TN_OK);
}

tn_status tn_reader_take(tn_reader *reader, tn_batch_position wanted, tn_batch *batch, int64_t *processed) {
    tn_engine *engine = reader->instances->engine;
    const double start_time = tn_seconds();
    join(reader);
    *processed = 0;
    if (reader->ahead.source == wanted.source && reader->ahead.epoch == wanted.epoch &&
        reader->ahead.first == wanted.first) {
        *processed = reader->processed;
        TN_TRY(collect(reader, batch, start_time));
    } else if (tn_own_samples(reader->instances->run, wanted, NULL)) {
        TN_TRY(choose_samples(reader, wanted));
        TN_TRY(tn_batch_set_ids(engine, batch, reader->indices, reader->count));
        TN_TRY(TN_CALL(wanted.source->dataset, dataset, read, reader->indices, reader->count, batch));
        TN_TRY(tn_batch_unshare(engine, batch));
    }
    return start(reader, following(reader, wanted));
}

bool tn_reader_has_failed(tn_reader *reader) {
    if (!reader->ahead.source) return false;
    const double start_time = tn_seconds();
    join(reader);
    reader->ahead.source->dataset->seconds += tn_seconds() - start_time;
    return reader->error.status != TN_OK;
}

tn_batch *tn_reader_peek(tn_reader *reader) {
    if (!reader->lent) return NULL;
    join(reader);
    return reader->error.status == TN_OK ? &reader->batch : NULL;
}

// A third thread may be the dataset's own or a kernel's, and is taken for the dataset's unless a plugin is running.
const tn_plugin_instance *tn_reader_suspect(const tn_reader *reader) {
    if (!reader->reading || pthread_equal(pthread_self(), reader->starter)) return NULL;
    return pthread_equal(pthread_self(), reader->worker) || !*reader->instances->engine->running
               ? reader->ahead.source->dataset
               : NULL;
}
