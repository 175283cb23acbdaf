// Prints what the model makes of a prompt at each evaluation, since a loss alone says little of a language model.
#include <tenter/model.h>

typedef struct show {
    const char *prompt;
    int64_t chat, max_tokens;
} show;

static tn_status show_text(tn_instance *self, const tn_figures *figures) {
    const tn_model_services *models = tn_get_models(self);
    const show *it = self->state;
    const tn_prompt prompt = {sizeof prompt, it->prompt, it->chat, it->max_tokens, 0, 0};
    const char *text = models->generate(self, models->trained(self), &prompt);
    if (text) self->host->log(self, TN_INFO, "step %g: %s -> %s", tn_figure(figures, "step"), it->prompt, text);
    return TN_OK;
}

static const tn_option options[] = {
    TN_TEXT(show, prompt, NULL, NULL, "what the model goes on from"),
    TN_FLAG(show, chat, "false", "the prompt is a user's turn"),
    TN_INTEGER(show, max_tokens, "40", 1, 1e6, "how long it may go on"),
};
static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_validation_end = show_text};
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
