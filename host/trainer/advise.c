// Each layout that `host plan` weighs up gets a trainer of its own, which is set up as for any plan. It borrows what is
// slow to open and the same in all layouts: the catalog, the device, the tokenizer and a sample of the data.
#include "host/base/console.h"
#include "host/plan/advice.h"
#include "host/trainer/extras.h"
#include "host/trainer/setup.h"

static tn_status set_up_candidate(tn_trainer *trainer, tn_lent *lent, const tn_candidate *candidate) {
    const tn_trainer *lender = lent->lender;
    const tn_candidate_settings settings = tn_candidate_settings_of(candidate);
    trainer->lent = lent;
    trainer->added_hooks = lender->added_hooks;
    trainer->removed_hooks = lender->removed_hooks;
    if (!(trainer->tree = tn_node_copy(&trainer->arena, lender->tree))) return TN_FAILED;
    for (int64_t i = 0; i < TN_CANDIDATE_KEYS; i++) TN_TRY(tn_trainer_set(trainer, settings.lines[i]));
    return tn_set_up(trainer, TN_TO_PLAN, TN_NO_OUTPUT);
}

// Whatever it would warn of, the lender has.
static tn_status count_candidate(void *lent, tn_candidate *candidate, tn_error *refusal) {
    tn_mute(true);
    tn_trainer *trainer = tn_trainer_new();
    if (!trainer)
        tn_report(refusal, TN_FAILED, "out of memory");
    else if (set_up_candidate(trainer, lent, candidate) != TN_OK ||
             tn_candidate_count(&trainer->worker, candidate) != TN_OK)
        tn_report(refusal, trainer->error.status, "%s", trainer->error.message);
    tn_trainer_free(trainer);
    tn_mute(false);
    return refusal->status;
}

static tn_status advise(tn_trainer *trainer, tn_lent *lent, int32_t ranks, int64_t memory_bytes) {
    tn_worker *worker = &trainer->worker;
    TN_TRY(tn_samples_read(&worker->data.train, &worker->engine, &worker->data.train.longest_sample, 1, &lent->sample));
    return tn_print_advice(&(tn_advisor){worker, ranks, memory_bytes, count_candidate, lent});
}

tn_status tn_trainer_advise(tn_trainer *trainer, int32_t ranks, int64_t memory_bytes) {
    TN_TRY(tn_trainer_set(trainer, "data_parallelism={}"));
    TN_TRY(tn_trainer_set(trainer, "tensor_parallelism={}"));
    TN_TRY(tn_trainer_set(trainer, "pipeline_parallelism={}"));
    TN_TRY(tn_set_up(trainer, TN_TO_PLAN, TN_NO_OUTPUT));
    tn_lent lent = {.lender = trainer};
    const tn_status status = TN_SCOPED(&trainer->worker.engine, advise(trainer, &lent, ranks, memory_bytes));
    tn_batch_clear(&lent.sample);
    return status;
}
