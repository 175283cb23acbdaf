// At the last step, has the run's model complete prompts of the given lengths; those of one length are equal. For each
// it prints a JSON line with what `generate` gives, and with what the likeliest tokens are by `predict` on the whole
// text.
#include <stdio.h>
#include <tenter/model.h>

typedef struct prompter {
    tn_list lengths;
    int64_t tokens, batch_size;
} prompter;

// `batch` is any that can be overwritten.
static int32_t likeliest_after(tn_instance *self, tn_batch *batch, const int32_t *ids, int64_t count) {
    const tn_host *host = self->host;
    const tn_model_services *models = tn_get_models(self);
    tn_tensor *tokens = host->new_tensor(self, TN_I64, 2, (int64_t[]){1, count});
    tn_tensor *positions = host->new_tensor(self, TN_I64, 2, (int64_t[]){1, count});
    int64_t *token = host->edit(self, tokens, TN_I64), *position = host->edit(self, positions, TN_I64);
    for (int64_t i = 0; token && position && i < count; i++) token[i] = ids[i], position[i] = i;
    host->set_field(self, batch, "input_ids", tokens);
    host->set_field(self, batch, "position_ids", positions);
    tn_tensor *logits = models->predict(self, models->trained(self), batch);
    const int32_t *likeliest = host->read(self, tn_get_ops(self)->argmax(self, logits), TN_I32);
    return likeliest ? likeliest[count - 1] : 0;
}

static void print_ids(const char *before, const int32_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++) printf("%s%d", i ? ", " : before, ids[i]);
}

static tn_status compare(tn_instance *self, tn_batch *batch) {
    const prompter *it = self->state;
    const tn_model_services *models = tn_get_models(self);
    const int64_t count = it->lengths.count;
    tn_prompt *prompts = self->host->scratch(self, count, sizeof *prompts);
    for (int64_t i = 0; prompts && i < count; i++) {
        const int64_t length = (int64_t)it->lengths.numbers[i];
        int32_t *ids = self->host->scratch(self, length + it->tokens, sizeof *ids);
        if (!ids) return TN_FAILED;
        for (int64_t t = 0; t < length; t++) ids[t] = (int32_t)((t * t * 7 + t * 3 + length * 5) % 23);
        for (int64_t t = length; t < length + it->tokens; t++) ids[t] = likeliest_after(self, batch, ids, t);
        prompts[i] = (tn_prompt){sizeof *prompts, .ids = ids, .count = length};
    }
    const tn_sampling sampling = {sizeof sampling, it->tokens, .batch_size = it->batch_size};
    const tn_completion *const *completions = models->generate(self, models->trained(self), prompts, count, &sampling);
    for (int64_t i = 0; prompts && completions && i < count && self->run->world.rank == 0; i++) {
        print_ids("{\"generated\": [", completions[i]->ids, completions[i]->count);
        print_ids("], \"predicted\": [", prompts[i].ids + prompts[i].count, it->tokens);
        printf("]}\n");
    }
    return TN_OK;
}

// The step then trains on the last text, since a batch is needed for `predict` and a plugin cannot make one.
static tn_status process_last(tn_instance *self, tn_batch *batch) {
    if (self->run->step < self->run->total_steps) return TN_OK;
    while (self->host->field_name(self, batch, 0))
        self->host->set_field(self, batch, self->host->field_name(self, batch, 0), NULL);
    if (compare(self, batch) != TN_OK) return TN_FAILED;
    return self->host->set_field(self, batch, "labels", self->host->field(self, batch, "input_ids"));
}

static const tn_option options[] = {
    TN_NUMBERS(prompter, lengths, NULL, 1, 1e6, "of the prompts"),
    TN_INTEGER(prompter, tokens, "12", 1, 1e6, "to add to each"),
    TN_INTEGER(prompter, batch_size, "0", 0, 1e6, "as tn_sampling has it"),
};
static const tn_process_table process = {.table = TN_PROCESS_TABLE, .process = process_last};
static const tn_table *const tables[] = {&process.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "prompter",
    .version = "1.0",
    .summary = "generates with and without the KV cache",
    .state_size = sizeof(prompter),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
