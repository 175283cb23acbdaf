// Prints what the model makes of some prompts at each evaluation, since a loss alone says little of a language model.
#include <tenter/model.h>

typedef struct show {
    tn_list prompt;
    int64_t chat, max_new_tokens;
    double temperature;
} show;

// Generating nothing is enough to learn whether this run can.
static tn_status on_train_check(tn_instance *self) {
    const tn_model_services *models = tn_get_models(self);
    return models->generate(self, models->trained(self), NULL, 0, NULL) ? TN_OK : TN_FAILED;
}

static tn_status on_validation_end(tn_instance *self, const tn_figures *figures) {
    const tn_host *host = self->host;
    const tn_model_services *models = tn_get_models(self);
    const show *it = self->state;
    if (figures->dataset_index > 0) return TN_OK;
    tn_prompt *prompts = host->scratch(self, it->prompt.count, sizeof *prompts);
    if (!prompts) return TN_FAILED;
    const tn_random random = host->random(self, NULL, TN_WHOLE_BATCH);
    for (int64_t i = 0; i < it->prompt.count; i++)
        prompts[i] = (tn_prompt){sizeof *prompts, .text = it->prompt.texts[i], .chat = it->chat,
                                 .random = {random.key, (uint64_t)i << 32}};
    const tn_sampling sampling = {sizeof sampling, it->max_new_tokens,
                                  .temperature = it->temperature > 0 ? it->temperature : TN_OFF};
    const tn_completion *const *completions =
        models->generate(self, models->trained(self), prompts, it->prompt.count, &sampling);
    for (int64_t i = 0; completions && i < it->prompt.count; i++)
        host->log(self, TN_INFO, "step %g: %s -> %s", tn_figure(figures, "step"), prompts[i].text,
                  completions[i]->text);
    return TN_OK;
}

static const tn_option options[] = {
    TN_TEXTS(show, prompt, NULL, NULL, "what the model goes on from: a text, or a list of them"),
    TN_FLAG(show, chat, "false", "each prompt is a user's turn"),
    TN_INTEGER(show, max_new_tokens, "40", 1, 1e6, "how long it may go on"),
    TN_NUMBER(show, temperature, "0", 0, 100, "0 takes the likeliest token"),
};
static const tn_callback_table callback = {
    .table = TN_CALLBACK_TABLE, .on_validation_end = on_validation_end, .on_train_check = on_train_check};
static const tn_table *const tables[] = {&callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "show-text",
    .version = "1.0",
    .summary = "prints the model's text at each evaluation",
    .state_size = sizeof(show),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
