#include "host/data/reader.h"

#include "host/base/clock.h"
#include "host/data/sampler.h"
#include "host/plugins/call.h"

#include <signal.h>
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
    reader->ahead.source = NULL;
    reader->error.status = TN_OK;
}

int64_t tn_own_samples(const tn_run *run, tn_batch_position at, int64_t *first) {
    const int64_t count = tn_batch_size_at(run, at), start = tn_share_start(count, run->data.rank, run->data.size);
    if (first) *first = at.first + start;
    return tn_share_start(count, run->data.rank + 1, run->data.size) - start;
}

static tn_status choose_samples(tn_reader *reader, tn_batch_position wanted) {
    const tn_instances *instances = reader->instances;
    const tn_samples *source = wanted.source;
    const bool shuffled = reader->data->settings->shuffle && source == &reader->data->train;
    const uint64_t key = tn_key(tn_key_text(instances->seed, "shuffle"), (uint64_t)wanted.epoch);
    int64_t first;
    tn_reader_stop(reader);
    reader->count = tn_own_samples(instances->run, wanted, &first);
    if (!(reader->indices = tn_allocate(instances->engine->error, reader->count, sizeof *reader->indices)))
        return TN_FAILED;
    for (int64_t i = 0; i < reader->count; i++)
        reader->indices[i] = tn_sample_index(source, shuffled ? tn_shuffled(key, source->count, first + i) : first + i);
    return TN_OK;
}

// The evaluation's next batch, or else the next training step's.
static tn_batch_position following(const tn_reader *reader, tn_batch_position now) {
    const tn_run *run = reader->instances->run;
    const int64_t next = now.first + run->batch_size, most = reader->data->settings->num_eval_steps;
    if (!run->training && next < now.source->count && (!most || next / run->batch_size < most))
        return (tn_batch_position){now.source, 0, next};
    if (run->step >= run->total_steps) return (tn_batch_position){0};
    return (tn_batch_position){&reader->data->train, run->step / run->steps_per_epoch,
                               run->step % run->steps_per_epoch * run->batch_size};
}

// Without a thread, the batch is simply read when it is needed. So is that of a dataset that has other slots, since
// those of one instance must not overlap.
static tn_status start(tn_reader *reader, tn_batch_position wanted) {
    tn_plugin_instance *dataset = wanted.source ? wanted.source->dataset : NULL;
    if (!dataset || tn_module_tables(&dataset->module) != tn_table_set("dataset")) return TN_OK;
    TN_TRY(choose_samples(reader, wanted));
    if (!reader->count) return TN_OK;
    sigset_t asynchronous, usual;
    sigfillset(&asynchronous);
    for (const int *fault = (const int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, 0}; *fault; fault++)
        sigdelset(&asynchronous, *fault);
    reader->ahead = wanted;
    reader->starter = pthread_self();
    reader->engine = (tn_engine){.error = &reader->error, .running = &reader->caller};
    dataset->caller.slot = TN_SLOT(read)->name;
    tn_instance_lend(dataset, reader->instances, &reader->engine);
    pthread_sigmask(SIG_BLOCK, &asynchronous, &usual);
    if (pthread_create(&reader->thread, NULL, read_batch, reader) == 0) reader->lent = dataset;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (reader->lent) return TN_OK;
    tn_instance_take_back(dataset);
    reader->ahead.source = NULL;
    return TN_OK;
}

// The dataset is charged with the time that the step waited for it.
static tn_status collect(tn_reader *reader, tn_batch *batch, double start_time) {
    tn_call call = {reader->ahead.source->dataset, .slot = TN_SLOT(read)};
    if (tn_call_enter(&call) && reader->error.status != TN_OK)
        tn_report(reader->instances->engine->error, reader->error.status, "%s", reader->error.message);
    call.start = start_time;
    *batch = reader->batch;
    reader->batch = (tn_batch){0};
    reader->ahead.source = NULL;
    return tn_call_leave(&call, TN_OK);
}

tn_status tn_reader_take(tn_reader *reader, tn_batch_position wanted, tn_batch *batch) {
    tn_engine *engine = reader->instances->engine;
    const double start_time = tn_seconds();
    join(reader);
    if (reader->ahead.source == wanted.source && reader->ahead.epoch == wanted.epoch &&
        reader->ahead.first == wanted.first) {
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

// A process hook would edit the batch on the host, and leave the upload useless.
tn_status tn_reader_upload_ahead(tn_reader *reader) {
    if (!reader->lent || !reader->instances->engine->device->remote) return TN_OK;
    TN_EACH(instance, reader->instances)
        if (instance->module.tables.process.table.id) return TN_OK;
    join(reader);
    return reader->error.status == TN_OK ? tn_batch_mirror(reader->instances->engine, &reader->batch) : TN_OK;
}

// A third thread may be the dataset's own or a kernel's, and is taken for the dataset's unless a plugin is running.
const tn_plugin_instance *tn_reader_suspect(const tn_reader *reader) {
    if (!reader->reading || pthread_equal(pthread_self(), reader->starter)) return NULL;
    return pthread_equal(pthread_self(), reader->worker) || !*reader->instances->engine->running
               ? reader->ahead.source->dataset
               : NULL;
}
