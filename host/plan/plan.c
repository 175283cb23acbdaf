#include "host/plan/plan.h"

#include "host/base/console.h"
#include "host/config/yaml_io.h"
#include "host/plan/layout.h"
#include "host/plan/lengths.h"
#include "host/plan/sample.h"
#include "host/plan/steps.h"
#include "host/plugins/call.h"

#include <inttypes.h>

static void print_hooks(const tn_instances *instances) {
    puts("\n# Hooks, in the order in which they fire");
    TN_EACH_SLOT(slot) {
        char names[512] = "";
        for (int64_t turn = 0; turn < instances->count && slot->flags & TN_HOOK; turn++) {
            const tn_plugin_instance *instance = tn_in_turn(instances, slot, turn);
            if (tn_slot_is_filled(slot, &instance->module.tables))
                snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                         instance->choice.id);
        }
        if (*names) tn_print(stdout, "%-22s %s", slot->name, names);
    }
}

tn_status tn_print_plan(tn_worker *worker) {
    const tn_run *run = &worker->run;
    const tn_micro_batches *micro_batches = &worker->step.micro_batches;
    puts("# Settings");
    TN_TRY(tn_yaml_write(stdout, worker->context.resolved, worker->error));
    if (run->train_samples == TN_ENDLESS)
        printf("\n# Data\nA stream to train on; %" PRId64 " steps\n", run->total_steps);
    else
        printf("\n# Data\n%" PRId64 " samples to train on and %" PRId64 " to evaluate; %" PRId64 " steps, %" PRId64
               " to an epoch\n",
               run->train_samples, run->eval_samples, run->total_steps, run->steps_per_epoch);
    TN_TRY(TN_SCOPED(&worker->engine, tn_print_lengths(&worker->engine, &worker->data.train)));
    if (run->world.size > 1) tn_print_layout(worker);
    print_hooks(&worker->instances);
    TN_TRY(tn_plan_start(worker));
    TN_TRY(tn_plan_step(worker, &worker->data.train));
    const bool shifted = !worker->model.task.name || tn_task_is(&worker->model.task, TN_CAUSAL_LM);
    if (micro_batches->count)
        TN_TRY(TN_SCOPED(&worker->engine, tn_print_sample(&worker->engine, worker->data.tokenizer,
                                                          tn_micro_batch_rows(micro_batches, 0), shifted)));
    // The second step has the optimizer's state beside its activations.
    TN_TRY(tn_plan_longest_step(worker, tn_min(run->batch_size, run->train_samples)));
    tn_print_timeline(&worker->step);
    tn_step_clear(&worker->step);
    tn_reader_stop(&worker->step.loader.reader);
    tn_print_memory(worker);
    if (micro_batches->flattens)
        puts("This counts every sequence at full length. A step takes less, since it runs no padding, and a shared "
             "prompt once.");
    if (run->world.size > 1) tn_print_traffic(worker);
    return TN_OK;
}
