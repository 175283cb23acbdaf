#include "host/generation/passes.h"

#include "host/base/words.h"
#include "host/engine/compute.h"
#include "host/engine/exchange.h"
#include "host/engine/values.h"
#include "host/model/run.h"

typedef struct inputs {
    tn_field fields[2];
    tn_batch batch;
    int32_t *places;
} inputs;

// Each text's last `length` tokens. A shorter one is padded on the right, where the causal mask hides that.
static tn_status lay_out(tn_engine *engine, const tn_cached_text *texts, int64_t count, int64_t length, inputs *in) {
    tn_tensor *ids = tn_host_tensor(engine, TN_I32, 2, (int64_t[]){count, length});
    tn_tensor *positions = tn_host_tensor(engine, TN_I64, 2, (int64_t[]){count, length});
    *in = (inputs){{{"input_ids", ids}, {"position_ids", positions}},
                   {.fields = in->fields, .field_count = TN_COUNT(in->fields)},
                   tn_scope_allocate(engine, count * length, sizeof(int32_t))};
    if (!ids || !positions || !in->places) return TN_FAILED;
    for (int64_t i = 0; i < count * length; i++) {
        const tn_cached_text *text = &texts[i / length];
        const int64_t keys = tn_key_count(text->runs), position = tn_max(keys - length, 0) + i % length;
        ((int32_t *)tn_data(ids))[i] = text->ids[tn_min(position, keys - 1)];
        ((int64_t *)tn_data(positions))[i] = position;
        in->places[i] = position < keys ? (int32_t)tn_key_place(text->runs, position) : -1;
    }
    return TN_OK;
}

static bool is_by_token(const tn_tensor *x, int64_t count, int64_t length) {
    return x && x->rank == 3 && x->shape[0] == count && x->shape[1] == length;
}

static tn_tensor *checked_logits(tn_engine *engine, tn_tensor *logits, int64_t count, int64_t length) {
    if (!logits || is_by_token(logits, count, length)) return logits;
    return tn_refuse_null(engine->error, "only a language model can generate text, and this one gives %s",
                          TN_SHAPE(logits));
}

// Of x [count,length,C], as [count,1,C].
static tn_tensor *last_tokens(tn_engine *engine, tn_tensor *x, const tn_cached_text *texts) {
    if (!x || !(x = tn_operand(engine, tn_whole(engine, x)))) return NULL;
    const int64_t count = x->shape[0], width = x->shape[2];
    int32_t *rows = tn_scope_allocate(engine, count, sizeof *rows);
    for (int64_t i = 0; rows && i < count; i++) rows[i] = (int32_t)(i * x->shape[1] + texts[i].runs.prompt_keys - 1);
    const tn_tensor *ids = tn_upload(engine, rows, TN_I32, count);
    tn_tensor *out = ids ? tn_device_tensor(engine, x->dtype, 3, (int64_t[]){count, 1, width}) : NULL;
    const tn_gather_args args = {tn_rows(out, width), tn_rows(x, width), tn_data(ids), count, width, NULL};
    return out && TN_LAUNCH(engine->device, gather, &args) == TN_OK ? out : NULL;
}

static const float *read_logits(tn_engine *engine, tn_tensor *logits, int64_t count, int64_t *vocabulary) {
    if (!checked_logits(engine, logits, count, 1)) return NULL;
    *vocabulary = logits->shape[2];
    return tn_read(engine, tn_whole(engine, logits), TN_F32);
}

// The last layer is usually the head, which needs only the last tokens. It runs on all only if it turns out to attend.
const float *tn_run_prompts(tn_model *model, tn_kv_cache *cache, const tn_cached_text *texts, int64_t count,
                            int64_t *vocabulary) {
    tn_engine *engine = model->instance->caller.engine;
    const int64_t length = texts->runs.prompt_keys, head = model->layer_count - 1;
    inputs all, last;
    if (lay_out(engine, texts, count, length, &all) != TN_OK || lay_out(engine, texts, count, 1, &last) != TN_OK ||
        tn_kv_cache_start_pass(engine, cache, count, length, all.places, NULL) != TN_OK)
        return NULL;
    tn_tensor *x = tn_model_run_layers(model, &all.batch, cache, 0, head, NULL), *logits = NULL;
    tn_kv_cache counter = {0};
    tn_tensor *ends = is_by_token(x, count, length) ? last_tokens(engine, x, texts) : NULL;
    if (ends) logits = tn_model_run_layers(model, &last.batch, &counter, head, head + 1, ends);
    if (engine->error->status == TN_OK && (!logits || counter.next)) {
        logits = tn_model_run_layers(model, &all.batch, cache, head, head + 1, x);
        logits = last_tokens(engine, checked_logits(engine, logits, count, length), texts);
    }
    return read_logits(engine, logits, count, vocabulary);
}

const float *tn_run_newest(tn_model *model, tn_kv_cache *cache, const tn_cached_text *texts, int64_t count,
                           int64_t *vocabulary) {
    tn_engine *engine = model->instance->caller.engine;
    tn_key_runs *runs = tn_scope_allocate(engine, count, sizeof *runs);
    for (int64_t i = 0; runs && i < count; i++) runs[i] = texts[i].runs;
    inputs in;
    if (!runs || lay_out(engine, texts, count, 1, &in) != TN_OK ||
        tn_kv_cache_start_pass(engine, cache, count, 1, in.places, runs) != TN_OK)
        return NULL;
    return read_logits(engine, tn_model_predict(model, &in.batch, cache), count, vocabulary);
}

// The smallest value from `least` up of the model's options whose names match, or `otherwise` if that is smaller.
static int64_t smallest_option(const tn_model *model, const char *names, int64_t least, int64_t otherwise) {
    const tn_options *options = &model->instance->module.options;
    for (const tn_option *option = options->items; option < options->items + options->count; option++) {
        if (option->type != TN_OPTION_INTEGER || !tn_word_in(option->name, names)) continue;
        const int64_t value = *(const int64_t *)((const char *)model->instance->caller.instance.state + option->offset);
        if (value >= least) otherwise = tn_min(otherwise, value);
    }
    return otherwise;
}

int64_t tn_context_length(const tn_model *model) {
    return smallest_option(model, "n_positions|max_position_embeddings", 1, INT32_MAX);
}

int64_t tn_cache_limit(const tn_model *model, int64_t length) {
    return smallest_option(model, "*original_max_position_embeddings", length, tn_context_length(model));
}
