#include "host/cli/selftest_training.h"

#include <stdio.h>

#include "host/base/scalar.h"
#include "host/cli/commands.h"

enum { STEPS = 3 };

static const struct model {
    const char *name, *config, *data;
} models[] = {
    {"gpt2", "model={model_type: gpt2, n_layer: 1, n_head: 1, n_embd: 64, n_positions: 40}",
     "train_dataset={type: synthetic, classes: 1031, seq_len: 40}"},
    {"llama",
     "model={model_type: llama, num_hidden_layers: 1, hidden_size: 32, intermediate_size: 64, head_dim: 128, "
     "num_attention_heads: 2, num_key_value_heads: 1}",
     "train_dataset={type: synthetic, classes: 100, seq_len: 24}"},
    {"vit",
     "model={model_type: vit, num_hidden_layers: 1, hidden_size: 32, intermediate_size: 64, num_attention_heads: 2, "
     "patch_size: 4}",
     "train_dataset={type: synthetic, classes: 10, image_size: 12}"},
};

// Relative, on the loss and on the gradient's norm.
static const struct precision {
    const char *name, *setting;
    double tolerances[2];
} precisions[] = {{"fp32", "mixed_precision={}", {1e-4, 1e-4}},
                  {"bf16", "mixed_precision={bf16: true}", {0.01, 0.05}},
                  {"fp16", "mixed_precision={fp16: true, initial_scale: 256}", {0.01, 0.05}}};

typedef struct run {
    const struct model *model;
    const struct precision *precision;
    const char *device;
    double figures[STEPS][2];
} run;

static tn_status on_batch_end(tn_instance *self, const tn_figures *step) {
    double *figures = ((run *)self->state)->figures[self->run->step - 1];
    figures[0] = tn_figure(step, "loss");
    figures[1] = tn_figure(step, "grad_norm");
    return TN_OK;
}

static tn_status train(tn_trainer *trainer, const tn_invocation *call, void *context, tn_error *error) {
    (void)call;
    static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_batch_end = on_batch_end};
    static const tn_table *const tables[] = {&callback.table};
    static const tn_plugin plugin = {.abi = TN_ABI, .name = "selftest", .tables = TN_ARRAY(tables)};
    const run *it = context;
    const char *const settings[] = {it->model->config,    it->model->data,      it->precision->setting,
                                    "batch_size=3",       "micro_batch_size=2", "max_steps=3",
                                    "learning_rate=1e-3", "default_hooks=false"};
    for (int64_t i = 0; i < TN_COUNT(settings); i++) TN_TRY(tn_trainer_set(trainer, settings[i]));
    TN_TRY(tn_set_text(trainer, "device", it->device, error));
    TN_TRY(tn_trainer_attach(trainer, &plugin, context));
    return tn_trainer_train(trainer, TN_NO_OUTPUT | TN_QUIET);
}

static tn_status compare(const run *tested, const run *cpu, tn_error *error) {
    for (int step = 0; step < STEPS; step++)
        for (int i = 0; i < 2; i++)
            if (!(fabs(tested->figures[step][i] / cpu->figures[step][i] - 1) <= tested->precision->tolerances[i]))
                return tn_fail(error, "at step %d the %s is %.7g, and the CPU's is %.7g", step + 1,
                               i ? "gradient's norm" : "loss", tested->figures[step][i], cpu->figures[step][i]);
    return TN_OK;
}

tn_status tn_selftest_training(const char *device, int64_t *passed, int64_t *failed, tn_error *error) {
    for (const struct model *model = models; model < models + TN_COUNT(models); model++) {
        run cpu = {model, precisions, .device = "cpu"};
        TN_TRY(tn_with_trainer(train, NULL, &cpu, error));
        for (const struct precision *precision = precisions; precision < precisions + TN_COUNT(precisions);
             precision++) {
            run tested = {model, precision, .device = device};
            tn_error failure = {0};
            const bool same =
                tn_with_trainer(train, NULL, &tested, &failure) == TN_OK && compare(&tested, &cpu, &failure) == TN_OK;
            printf("%-15s %s%s in %s%s%s\n", device, same ? "" : "FAILED ", model->name, precision->name,
                   same ? " follows the CPU" : ": ", failure.message);
            ++*(same ? passed : failed);
        }
    }
    return TN_OK;
}
