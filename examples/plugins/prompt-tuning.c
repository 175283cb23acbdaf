// Prompt tuning (Lester et al., 2021): the model stays as it is, and learns only a few embeddings that go before every
// text. Being an adapter, it saves those alone.
#include <tenter/extend.h>

typedef struct prompt {
    int64_t num_virtual_tokens;
    const char *path;
    const tn_submodule *tokens; // the model's first embedding
    tn_tensor *embeddings;
} prompt;

static tn_status declare(tn_instance *self, const tn_extender *extender) {
    prompt *it = self->state;
    for (int64_t i = extender->count - 1; i >= 0; i--)
        if (extender->submodules[i]->kind == TN_EMBEDDING) it->tokens = extender->submodules[i];
    if (!it->tokens) return self->host->fail(self, TN_BAD_INPUT, "the model has no embedding of tokens");
    const tn_parameter_spec spec = {sizeof spec, {it->num_virtual_tokens, it->tokens->outputs}, .deviation = 1};
    it->embeddings = extender->parameter(self, it->tokens, &spec, "prompt_embeddings");
    return TN_OK;
}

// Makes room at the start of each row.
static tn_status make_room(tn_instance *self, tn_batch *batch) {
    const tn_host *host = self->host;
    const int64_t added = ((const prompt *)self->state)->num_virtual_tokens;
    if (host->field(self, batch, "position_ids") || host->field(self, batch, "label_weights"))
        return host->fail(self, TN_BAD_INPUT, "a prompt goes before one text with plain labels; turn packing off");
    static const struct {
        const char *name;
        int64_t filler;
    } fields[] = {{"input_ids", 0}, {"attention_mask", 1}, {"labels", TN_IGNORED_LABEL}};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        tn_tensor *old = host->field(self, batch, fields[i].name);
        if (!old) continue;
        const int64_t rows = old->shape[0], length = old->count / rows, *from = host->read(self, old, TN_I64);
        tn_tensor *longer = host->new_tensor(self, TN_I64, 2, (int64_t[]){rows, added + length});
        int64_t *to = host->edit(self, longer, TN_I64);
        for (int64_t at = 0; from && to && at < longer->count; at++)
            to[at] = at % (added + length) < added ? fields[i].filler : *from++;
        host->set_field(self, batch, fields[i].name, longer);
    }
    return TN_OK;
}

static tn_status around_embedding(tn_instance *self, const tn_wrapped *call, tn_tensor **y) {
    const tn_ops *ops = tn_get_ops(self);
    const prompt *it = self->state;
    *y = call->proceed(self, call->x, call->weight, NULL);
    if (call->submodule != it->tokens) return TN_OK;
    const int64_t added = it->num_virtual_tokens;
    if (!self->host->field(self, self->host->micro_batch(self), "labels"))
        return self->host->fail(self, TN_BAD_INPUT, "the prompt needs batches with labels, so it cannot generate");
    tn_tensor *start = ops->reshape(self, it->embeddings, 3, (int64_t[]){1, added, it->tokens->outputs});
    *y = ops->concat(self, start, ops->slice(self, *y, 1, added, call->x->shape[1] - added), 1);
    return TN_OK;
}

static const tn_option options[] = {
    TN_INTEGER(prompt, num_virtual_tokens, "8", 1, 4096, "how many embeddings"),
    TN_PATH(prompt, path, "", "an adapter folder to go on from"),
};
static const tn_extend_table extend = {
    .table = TN_EXTEND_TABLE, .declare = declare, .around_embedding = around_embedding, .adapter = 1};
static const tn_process_table process = {.table = TN_PROCESS_TABLE, .in_evaluation = 1, .process = make_room};
static const tn_table *const tables[] = {&extend.table, &process.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "prompt-tuning",
    .version = "1.0",
    .summary = "learns embeddings that go before every text",
    .state_size = sizeof(prompt),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
