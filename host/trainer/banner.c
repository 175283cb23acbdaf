#include "host/trainer/banner.h"

#include "host/base/console.h"
#include "host/checkpoint/published.h"
#include "host/plugins/call.h"

#include <inttypes.h>

void tn_print_banner(const tn_worker *worker) {
    const tn_engine *engine = &worker->engine;
    const tn_run *run = &worker->run;
    const tn_device *device = engine->device;
    const tn_dtype dtype = engine->dtype;
    const bool slow = dtype != TN_F32 && dtype != device->fast_dtypes[0] && dtype != device->fast_dtypes[1];
    tn_say("device  %s, %s%s", device->description,
           dtype == TN_BF16  ? "bf16"
           : dtype == TN_F16 ? "fp16"
                             : "fp32",
           slow ? " (slow: no instructions for it here, so it only saves memory)" : "");
    if (run->world.size > 1) tn_say("ranks   %s", tn_describe_layout(worker).text);
    const tn_weights *weights = &worker->model.weights;
    int64_t parameters = 0, adapted = 0;
    TN_EACH(weight, weights) {
        if (tn_weight_is_buffer(weight)) continue;
        parameters += weight->declarer ? 0 : weight->parameter.value->count;
        adapted += weight->name_in_adapter ? weight->parameter.value->count : 0;
    }
    const char *source = worker->settings->model_path;
    tn_say("model   %s, %" PRId64 " parameters, from %s", worker->model.instance->choice.id, parameters,
           source ? source : "scratch");
    const tn_vocabulary *vocabulary = &worker->model.vocabulary;
    if (vocabulary->rows != vocabulary->stored)
        tn_say("tokens  the embedding has %" PRId64 " rows, in place of the folder's %" PRId64, vocabulary->rows,
               vocabulary->stored);
    const tn_adapter *adapter = &worker->model.adapter;
    if (adapter->instance)
        tn_say("adapter %s, %" PRId64 " parameters, from %s", adapter->instance->choice.id, adapted,
               adapter->folder ? adapter->folder : "scratch");
    if (adapter->instance && !source)
        tn_say("warning: the adapter's base has random weights, which are not saved; give the model a path");
    if (run->training && run->train_samples == TN_ENDLESS)
        tn_say("data    a stream to train on; %" PRId64 " steps of %" PRId64, run->total_steps, run->batch_size);
    else if (run->training)
        tn_say("data    %" PRId64 " samples to train on and %" PRId64 " to evaluate; %" PRId64 " steps of %" PRId64,
               run->train_samples, run->eval_samples, run->total_steps, run->batch_size);
    if (run->training && run->total_steps && worker->settings->warmup_steps > run->total_steps)
        tn_say("warning: warmup_steps is %" PRId64 ", and the run has only %" PRId64
               " steps, so it never reaches learning_rate",
               worker->settings->warmup_steps, run->total_steps);
    TN_EACH(instance, &worker->instances)
        if (instance->module.descriptor.flags & TN_COUPLES_ROWS)
            tn_say("rows    %s couples rows, so the result depends on the number of data replicas%s",
                   instance->choice.id, tn_couples_micro_batch(instance) ? " and on micro_batch_size" : "");
    TN_EACH(instance, &worker->instances)
        if (instance->hook && instance->module.descriptor.needs & TN_NEEDS_WEIGHTS && weights->sharded &&
            weights->zero_stage >= 2)
            tn_say("warning: %s needs whole parameters or gradients, so each rank gathers the whole model for it",
                   instance->choice.id);
    char hooks[512] = "";
    TN_EACH(instance, &worker->instances)
        if (instance->hook)
            snprintf(hooks + strlen(hooks), sizeof hooks - strlen(hooks), "%s%s", *hooks ? ", " : "",
                     instance->choice.id);
    tn_say("hooks   %s", *hooks ? hooks : "none");
    if (run->step) tn_say("resume  from the checkpoint of step %" PRId64, run->step);
}

void tn_print_summary(const tn_worker *worker, int64_t steps, double seconds, bool exported) {
    const char *product = tn_product_of(worker->model.adapter.instance)->folder;
    if (exported)
        tn_say("done    %" PRId64 " steps in %.1f s; the %s is in %s/%s", steps, seconds, product,
               worker->settings->output_dir, product);
    else
        tn_say("done    %" PRId64 " steps in %.1f s", steps, seconds);
    tn_say("memory  %.1f MiB of tensors at the peak%s", (double)tn_device_peak_bytes(worker->engine.device) / 0x1p20,
           worker->run.world.size > 1 ? ", on rank 0" : "");
    TN_EACH(instance, &worker->instances)
        if (instance->hook && !instance->module.tables.extend.table.id && // whose time includes what it wraps
            !(instance->module.descriptor.flags & TN_ADDS_HOOKS))
            tn_say("hook    %-16s %9.1f ms in %" PRId64 " calls, %.2f%% of the run", instance->choice.id,
                   instance->seconds * 1e3, instance->calls, 100 * instance->seconds / seconds);
}
