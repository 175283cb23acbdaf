#include "host/model/generate.h"

#include "host/base/console.h"
#include "host/engine/exchange.h"
#include "host/engine/kv_cache.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"
#include "host/model/run.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct candidate {
    double weight;
    int32_t id;
} candidate;

static int likelier_first(const void *a, const void *b) {
    const candidate *x = a, *y = b;
    return x->weight != y->weight ? (x->weight < y->weight) - (x->weight > y->weight) : x->id - y->id;
}

static tn_status draw(tn_engine *engine, const tn_generation *how, const float *logits, int64_t count,
                      tn_random *random, int32_t *id) {
    *id = 0;
    for (int32_t i = 0; i < count; i++) {
        if (isnan(logits[i])) return tn_fail(engine->error, "the model's output is NaN");
        if (logits[i] > logits[*id]) *id = i;
    }
    if (how->temperature == 0) return TN_OK;
    candidate *all = tn_scope_allocate(engine, count, sizeof *all);
    if (!all) return TN_FAILED;
    double total = 0, kept = 0;
    for (int32_t i = 0; i < count; i++)
        total += (all[i] = (candidate){exp((logits[i] - logits[*id]) / how->temperature), i}).weight;
    qsort(all, (size_t)count, sizeof *all, likelier_first);
    int64_t end = 0;
    while (end < count && (!end || kept < how->top_p * total)) kept += all[end++].weight;
    double left = tn_random_uniform(random) * kept;
    for (int64_t i = 0; i < end && left > 0; left -= all[i++].weight) *id = all[i].id;
    return TN_OK;
}

// The last position's logits, for `count` more tokens from `position` on.
static tn_tensor *next_logits(tn_model *model, tn_kv_cache *cache, const int32_t *ids, int64_t count,
                              int64_t position) {
    tn_engine *engine = model->instance->caller.engine;
    const int64_t shape[] = {1, count};
    tn_tensor *tokens = tn_host_tensor(engine, TN_I32, 2, shape), *positions = tn_host_tensor(engine, TN_I64, 2, shape);
    if (!tokens || !positions) return NULL;
    memcpy(tn_data(tokens), ids, (size_t)count * sizeof *ids);
    for (int64_t i = 0; i < count; i++) ((int64_t *)tn_data(positions))[i] = position + i;
    tn_field fields[] = {{"input_ids", tokens}, {"position_ids", positions}};
    cache->next = 0;
    tn_tensor *logits = tn_model_predict(model, &(tn_batch){.fields = fields, .field_count = TN_COUNT(fields)}, cache);
    return logits ? tn_op_slice(TN_SELF(model->instance), tn_whole(engine, logits), 1, count - 1, 1) : NULL;
}

// Of the prompt and what follows it.
static int64_t most_positions(const tn_model *model) {
    const tn_options *options = &model->instance->module.options;
    for (const tn_option *option = options->items; option < options->items + options->count; option++)
        if (option->type == TN_OPTION_INTEGER &&
            (strcmp(option->name, "n_positions") == 0 || strcmp(option->name, "max_position_embeddings") == 0))
            return *(const int64_t *)((const char *)model->instance->caller.instance.state + option->offset);
    return INT64_MAX;
}

// `ids` has room for max_tokens more. When the context is full, it goes on from the later half.
static tn_status continue_text(tn_model *model, const tn_tokenizer *tokenizer, int32_t turn_end, tn_kv_cache *cache,
                               const tn_generation *how, int32_t *ids, int64_t *length, tn_decoder *decoder,
                               FILE *echo) {
    int64_t count = *length;
    tn_engine *engine = model->instance->caller.engine;
    tn_random random = {tn_key_text(model->instance->list->seed, "generate"), 0};
    const int64_t most = most_positions(model), end = count + how->max_tokens;
    int64_t start = tn_max(count - most, 0), seen = start, bytes;
    if (start) tn_say("warning: the model sees only the prompt's last %" PRId64 " tokens", most);
    for (bool ended = false; count < end && !ended; seen = count++) {
        if (count - start > most) {
            seen = start = count - tn_divide_up(most, 2);
            tn_kv_cache_free(cache);
        }
        const tn_scope scope = tn_scope_open(engine);
        tn_tensor *last = next_logits(model, cache, ids + seen, count - seen, seen - start);
        const float *logits = last ? tn_read(engine, last, TN_F32) : NULL;
        if (logits) (void)draw(engine, how, logits, last->count, &random, &ids[count]); // closing the scope reports it
        TN_TRY(tn_scope_close(engine, scope));
        ended = tn_tokenizer_stops_at(tokenizer, ids[count]) || ids[count] == turn_end;
        *length += !ended;
        if (!echo) continue;
        const char *part = ended ? NULL : tn_decoder_add(decoder, ids[count], &bytes, engine->error);
        if (part) tn_print_text(echo, part, bytes);
        ended = fflush(echo) != 0 || !part;
    }
    const char *rest = echo ? tn_decoder_finish(decoder, &bytes, engine->error) : NULL;
    if (rest) tn_print_text(echo, rest, bytes);
    if (echo) fputc('\n', echo);
    return engine->error->status;
}

const char *tn_decode(tn_engine *engine, const tn_tokenizer *tokenizer, const int32_t *ids, int64_t count,
                      bool continues) {
    char *text = NULL, *copy = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    tn_decoder *decoder =
        stream ? tn_decoder_new(tokenizer, continues, engine->error) : tn_fail_null(engine->error, "out of memory");
    for (int64_t i = 0, bytes; decoder && i <= count; i++) {
        const char *part = i < count ? tn_decoder_add(decoder, ids[i], &bytes, engine->error)
                                     : tn_decoder_finish(decoder, &bytes, engine->error);
        if (part) fwrite(part, 1, (size_t)bytes, stream);
    }
    tn_decoder_free(decoder);
    if (stream && fclose(stream) != 0) tn_report(engine->error, TN_FAILED, "out of memory");
    if (engine->error->status == TN_OK && (copy = tn_scope_allocate(engine, (int64_t)size + 1, 1)))
        memcpy(copy, text, size);
    free(text);
    return copy;
}

const char *tn_generate(tn_model *model, tn_tokenizer *tokenizer, tn_chat_template *template, const tn_generation *how,
                        FILE *echo) {
    tn_engine *engine = model->instance->caller.engine;
    tn_error *error = engine->error;
    const tn_text text = {how->prompt, (int64_t)strlen(how->prompt), .path = echo ? "--prompt" : "the prompt"};
    tn_ids prompt;
    if (how->chat ? tn_chat_encode_prompt(template, &text, &prompt, error)
                  : tn_tokenizer_encode(tokenizer, &text, TN_ADD_SPECIAL_TOKENS, &prompt, error))
        return NULL;
    int32_t *ids = prompt.count ? tn_scope_allocate(engine, prompt.count + how->max_tokens, sizeof *ids)
                                : tn_refuse_null(error, "the prompt is empty");
    tn_decoder *decoder = ids ? tn_decoder_new(tokenizer, !how->chat, error) : NULL;
    tn_kv_cache cache = {0};
    int64_t length = prompt.count;
    const bool done = decoder && continue_text(model, tokenizer, tn_chat_turn_end(template), &cache, how,
                                               memcpy(ids, prompt.items, (size_t)prompt.count * sizeof *ids), &length,
                                               decoder, echo) == TN_OK;
    tn_kv_cache_free(&cache);
    tn_decoder_free(decoder);
    free(prompt.items);
    return done ? tn_decode(engine, tokenizer, ids + prompt.count, length - prompt.count, !how->chat) : NULL;
}
