// A few plain steps are timed whole, and then a few more op by op, since timing each op slows a step.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/base/files.h"
#include "host/base/launch.h"
#include "host/cli/commands.h"
#include "host/engine/engine.h"
#include "kernels/backends.h"
#include "kernels/meter.h"

enum { WARM_UP = 2, FEWEST_TIMED = 3, MOST_TIMED = 50, METERED = 2 };
static const double enough_seconds = 2;

#define GPT2(sizes) "model={model_type: gpt2, resid_pdrop: 0, embd_pdrop: 0, attn_pdrop: 0" sizes "}"
#define DATA(shape) "train_dataset={type: synthetic, " shape "}"
#define SMOLLM2                                                                                                      \
    "model={model_type: llama, num_hidden_layers: 30, num_attention_heads: 9, num_key_value_heads: 3, hidden_size: " \
    "576, intermediate_size: 1536, tie_word_embeddings: true}",                                                      \
        DATA("classes: 49152, seq_len: 512"), "batch_size=2"
#define LORA "hooks=[{lora: {r: 16, lora_alpha: 32}}]"
static const struct workload {
    const char *name, *settings[5];
} workloads[] = {
    {"char",
     {GPT2(", n_layer: 4, n_head: 4, n_embd: 128, n_positions: 64"), DATA("classes: 65, seq_len: 64"),
      "batch_size=12"}},
    {"vit",
     {"model={model_type: vit, patch_size: 4, num_hidden_layers: 6, num_attention_heads: 4, hidden_size: 128, "
      "intermediate_size: 256}",
      DATA("classes: 10, image_size: 28, channels: 1"), "batch_size=128"}},
    {"resnet", {"model={model_type: resnet}", DATA("classes: 1000, image_size: 224, channels: 3"), "batch_size=16"}},
    {"bert",
     {"model={model_type: bert, task: sequence-classification, hidden_dropout_prob: 0, "
      "attention_probs_dropout_prob: 0}",
      DATA("classes: 30522, seq_len: 128, min_seq_len: 72"), "batch_size=8"}},
    {"gpt2", {GPT2(""), DATA("classes: 50257, seq_len: 256"), "batch_size=4"}},
    {"llama", {SMOLLM2}},
    {"moe",
     {"model={model_type: qwen3_moe, num_hidden_layers: 8, num_attention_heads: 8, num_key_value_heads: 2, "
      "hidden_size: 512, num_experts: 64, moe_intermediate_size: 256, norm_topk_prob: true, "
      "output_router_logits: true, tie_word_embeddings: true}",
      DATA("classes: 32000, seq_len: 512"), "batch_size=4"}},
    {"lora", {SMOLLM2, LORA, "frozen_dtype=bf16"}},
    {"qlora", {SMOLLM2, LORA, "frozen_dtype=nf4"}},
    {"gpt2-gpu", {GPT2(""), DATA("classes: 50257, seq_len: 1024"), "batch_size=32"}},
};

typedef struct bench {
    double seconds[MOST_TIMED], total_seconds;
    int64_t timed, metered, peak_bytes;
    tn_work peak;
    tn_op_total totals[TN_OP_COUNT];
    tn_device *metering; // or NULL
    char device[160];
} bench;

static tn_status on_batch_end(tn_instance *self, const tn_figures *step) {
    bench *it = self->state;
    const tn_engine *engine = tn_engine_of(self);
    tn_device *device = engine->device;
    if (self->run->step <= WARM_UP) return TN_OK;
    if (it->metering) {
        if (++it->metered < METERED) return TN_OK;
        it->metering = NULL;
        self->host->request(self, TN_STOP);
        return tn_meter_stop(device, it->totals);
    }
    it->total_seconds += it->seconds[it->timed++] = tn_figure(step, "step_seconds");
    if (it->timed < MOST_TIMED && (it->timed < FEWEST_TIMED || it->total_seconds < enough_seconds)) return TN_OK;
    it->peak_bytes = tn_device_peak_bytes(device);
    snprintf(it->device, sizeof it->device, "%s, %s", device->description, tn_dtype_name(engine->dtype));
    TN_TRY(tn_measure_peak(device, engine->dtype, &it->peak));
    TN_TRY(tn_meter_start(device, it->peak));
    it->metering = device;
    return TN_OK;
}

static void destroy(tn_instance *self) {
    bench *it = self->state;
    if (it->metering) (void)tn_meter_stop(it->metering, it->totals); // a failure stays in the device's error
}

static tn_status choose_workload(tn_trainer *trainer, const tn_invocation *call, tn_error *error) {
    const char *device = tn_flag_value(call, TN_FLAG_DEVICE);
    const bool gpu = device && strcmp(device, "auto") != 0 ? strncmp(device, "cuda", strlen("cuda")) == 0
                                                           : tn_backend_available("cuda");
    const char *name = call->operand ? call->operand : gpu ? "gpt2-gpu" : "gpt2";
    for (const struct workload *workload = workloads; workload < workloads + TN_COUNT(workloads); workload++) {
        if (strcmp(workload->name, name) != 0) continue;
        for (int64_t i = 0; i < TN_COUNT(workload->settings) && workload->settings[i]; i++)
            TN_TRY(tn_trainer_set(trainer, workload->settings[i]));
        return tn_trainer_set(trainer, "mixed_precision.bf16=true");
    }
    return tn_path_exists(name) ? tn_trainer_read(trainer, name)
                                : tn_refuse(error, "%s is neither a run file nor a workload; see --help", name);
}

static tn_status run(tn_trainer *trainer, const tn_invocation *call, void *context, tn_error *error) {
    static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_batch_end = on_batch_end};
    static const tn_table *const tables[] = {&callback.table};
    static const tn_plugin plugin = {.abi = TN_ABI, .name = "bench", .tables = TN_ARRAY(tables), .destroy = destroy};
    static const char *const settings[] = {"max_steps=100", "eval_steps=100", "num_eval_steps=1",
                                           "default_hooks=false"};
    TN_TRY(choose_workload(trainer, call, error));
    TN_TRY(tn_apply_flags(trainer, call, error));
    for (int64_t i = 0; i < TN_COUNT(settings); i++) TN_TRY(tn_trainer_set(trainer, settings[i]));
    TN_TRY(tn_trainer_attach(trainer, &plugin, context));
    return tn_trainer_train(trainer, TN_NO_OUTPUT | TN_QUIET);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}
static int slowest_first(const void *a, const void *b) {
    return ascending(&((const tn_op_total *)b)->seconds, &((const tn_op_total *)a)->seconds);
}

static void print_row(const tn_op_total *op) {
    printf("%-24s %7" PRId64 " %10.3f %10.1f %9.3f %10.3f %7.0f%%\n", op->name, op->calls / METERED,
           op->seconds / METERED * 1e3, op->work.flops / METERED / 1e9, op->work.bytes / METERED / 1e9,
           op->floor_seconds / METERED * 1e3, 100 * op->floor_seconds / fmax(op->seconds, 1e-12));
}

static void print_results(bench *it) {
    tn_op_total all = {.name = "all ops"};
    qsort(it->seconds, (size_t)it->timed, sizeof *it->seconds, ascending);
    qsort(it->totals, TN_OP_COUNT, sizeof *it->totals, slowest_first);
    printf("%s\nmeasured peak: %.0f GFLOP/s, %.0f GB/s\n\n", it->device, it->peak.flops / 1e9, it->peak.bytes / 1e9);
    printf("%-24s %7s %10s %10s %9s %10s %8s\n", "op, per step", "calls", "ms", "GFLOP", "GB", "ms at peak", "of peak");
    for (const tn_op_total *op = it->totals; op < it->totals + TN_OP_COUNT; op++) {
        if (op->calls) print_row(op);
        all = (tn_op_total){all.name,
                            all.calls + op->calls,
                            {all.work.flops + op->work.flops, all.work.bytes + op->work.bytes},
                            all.seconds + op->seconds,
                            all.floor_seconds + op->floor_seconds};
    }
    print_row(&all);
    const double step = it->seconds[it->timed / 2];
    printf("\nstep         %.3f ms, the median of %" PRId64 ": %.0f%% of peak, or %.0f%% by its products alone\n",
           step * 1e3, it->timed, 100 * all.floor_seconds / METERED / step,
           100 * all.work.flops / METERED / it->peak.flops / step);
    printf("peak memory  %.1f MiB of tensors\n", (double)it->peak_bytes / 0x1p20);
}

tn_status tn_command_bench(const tn_invocation *call, tn_error *error) {
    bench it = {0};
    TN_TRY(tn_with_trainer(run, call, &it, error));
    if (it.metered < METERED) return tn_fail(error, "a hook stopped the run before it was measured");
    if (tn_launch_here().rank == 0) print_results(&it);
    return TN_OK;
}
