#include "host/trainer/banner.h"

#include <inttypes.h>

#include "host/base/console.h"
#include "host/engine/weights.h"

tn_layout_text tn_describe_layout(const tn_trainer *trainer) {
    const tn_run *run = &trainer->run;
    tn_layout_text out;
    snprintf(out.text, sizeof out.text,
             "%" PRId32 ": data %" PRId32 "%s x tensor %" PRId32 "%s x pipeline %" PRId32 ", schedule %s",
             run->world.size, run->data.size, tn_shards_optimizer(trainer) ? " (ZeRO-1)" : "", run->tensor.size,
             run->tensor.size > 1 && trainer->settings.sequence_parallel ? " (sequence parallel)" : "",
             run->pipeline.size, trainer->schedule->choice.name);
    return out;
}

void tn_print_banner(const tn_trainer *trainer) {
    const tn_engine *engine = &trainer->engine;
    const tn_run *run = &trainer->run;
    const tn_device *device = engine->device;
    const tn_dtype dtype = engine->dtype;
    const bool slow = dtype != TN_F32 && dtype != device->fast_dtypes[0] && dtype != device->fast_dtypes[1];
    tn_say("device  %s, %s%s", device->description,
           dtype == TN_BF16  ? "bf16"
           : dtype == TN_F16 ? "fp16"
                             : "fp32",
           slow ? " (slow: no instructions for it here, so it only saves memory)" : "");
    if (run->world.size > 1) tn_say("ranks   %s", tn_describe_layout(trainer).text);
    int64_t parameters = 0;
    for (int64_t i = 0; i < engine->weight_count; i++) parameters += engine->weights[i]->parameter.value->count;
    const char *source = trainer->settings.model_path;
    tn_say("model   %s, %" PRId64 " parameters, from %s", trainer->model->choice.id, parameters,
           source ? source : "scratch");
    if (run->training)
        tn_say("data    %" PRId64 " samples to train on and %" PRId64 " to evaluate; %" PRId64 " steps of %" PRId64,
               run->train_samples, run->eval_samples, run->total_steps, run->batch_size);
    char hooks[512] = "";
    for (const tn_guest *guest = trainer->first_guest; guest; guest = guest->next)
        if (guest->hook)
            snprintf(hooks + strlen(hooks), sizeof hooks - strlen(hooks), "%s%s", *hooks ? ", " : "", guest->choice.id);
    tn_say("hooks   %s", *hooks ? hooks : "none");
    if (trainer->resuming) tn_say("resume  from the checkpoint of step %" PRId64, run->step);
}

void tn_print_summary(const tn_trainer *trainer, int64_t steps, double seconds) {
    if (trainer->log)
        tn_say("done    %" PRId64 " steps in %.1f s; the model is in %s/model", steps, seconds,
               trainer->settings.output_dir);
    else
        tn_say("done    %" PRId64 " steps in %.1f s", steps, seconds);
    tn_say("memory  %.1f MiB of tensors at the peak%s", (double)tn_device_peak_bytes(trainer->engine.device) / 0x1p20,
           trainer->run.world.size > 1 ? ", on rank 0" : "");
    for (const tn_guest *guest = trainer->first_guest; guest; guest = guest->next)
        if (guest->hook)
            tn_say("hook    %-16s %9.1f ms in %" PRId64 " calls, %.2f%% of the run", guest->choice.id,
                   guest->seconds * 1e3, guest->calls, 100 * guest->seconds / seconds);
}
