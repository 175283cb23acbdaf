#include "host/generation/generate.h"

#include "host/base/console.h"
#include "host/engine/exchange.h"
#include "host/engine/kv_cache.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"
#include "host/generation/sampling.h"
#include "host/model/run.h"

#include <inttypes.h>
#include <stdlib.h>

enum { USUAL_NEW_TOKENS = 200, USUAL_BATCH_SIZE = 64 };

typedef struct row {
    tn_sequence text;
    int64_t shortest, longest; // that the text may end at
    int64_t start;             // of the part that the model sees
    int32_t turn_end;          // one more token that stops it, or -1
    bool stopped;
    tn_completion completion;
} row;

typedef struct job {
    const tn_generator *generator;
    tn_engine *engine;
    tn_generation_config how;
    int64_t context;     // the most tokens that the model can see
    tn_decoder *decoder; // for the echo, or NULL
} job;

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

static double overridden(double folders, double given, double off) {
    return given < 0 ? off : given > 0 ? given : folders;
}

static tn_status read_settings(const tn_generator *generator, tn_generation_config *how) {
    tn_model *model = generator->model;
    tn_arena *arena = model->instance->home->arena;
    const tn_sampling *given = &generator->sampling;
    if (!model->generation && !(model->generation = tn_generation_config_read(arena, model->folder, model->config)))
        return tn_failure(arena->error);
    *how = *model->generation;
    if (given->max_new_tokens) how->max_length = 0;
    if (given->min_new_tokens) how->min_length = 0;
    if (!how->max_new_tokens && !how->max_length) how->max_new_tokens = USUAL_NEW_TOKENS;
    if (given->temperature != 0) how->do_sample = given->temperature > 0;
    how->max_new_tokens = (int64_t)overridden((double)how->max_new_tokens, (double)given->max_new_tokens, 0);
    how->min_new_tokens = (int64_t)overridden((double)how->min_new_tokens, (double)given->min_new_tokens, 0);
    how->temperature = overridden(how->temperature, given->temperature, 1);
    how->top_k = (int64_t)overridden((double)how->top_k, (double)given->top_k, 0);
    how->top_p = overridden(how->top_p, given->top_p, 1);
    how->min_p = overridden(how->min_p, given->min_p, 0);
    how->repetition_penalty = overridden(how->repetition_penalty, given->repetition_penalty, 1);
    // The built-in tokenizers have no end, whatever default a model's config holds.
    if (tn_tokenizer_end(generator->tokenizer) < 0) how->eos_token_id.count = 0;
    return TN_OK;
}

// Ids that the model's folder names, or the tokenizer's, or the chat template.
static bool stops_at(const job *it, const row *r, int32_t id) {
    for (int64_t i = 0; i < it->how.eos_token_id.count; i++)
        if (it->how.eos_token_id.numbers[i] == id) return true;
    return id == r->turn_end || tn_tokenizer_stops_at(it->generator->tokenizer, id);
}

static bool is_done(const row *r) { return r->stopped || r->text.length >= r->longest; }

// The caller frees ids->items. The template knows where a turn ends only once it has laid out a chat.
static tn_status encode(const job *it, const tn_prompt *prompt, tn_ids *ids) {
    const tn_generator *generator = it->generator;
    tn_error *error = it->engine->error;
    const char *source = prompt->ids ? "?" : prompt->text;
    const tn_text text = {source, (int64_t)strlen(source), .path = generator->echo ? "--prompt" : "the prompt"};
    if (prompt->ids && (!prompt->chat || tn_chat_turn_end(generator->template) >= 0)) return TN_OK;
    return prompt->chat ? tn_chat_encode_prompt(generator->template, &text, ids, error)
                        : tn_tokenizer_encode(generator->tokenizer, &text, TN_ADD_SPECIAL_TOKENS, ids, error);
}

static tn_status start_row(const job *it, const tn_prompt *prompt, row *r) {
    const tn_generation_config *how = &it->how;
    tn_ids encoded = {0};
    TN_TRY(encode(it, prompt, &encoded));
    (void)tn_scope_own(it->engine, encoded.items, free); // a failure stays in the engine
    TN_TRY(it->engine->error->status);
    const int64_t length = prompt->ids ? prompt->count : encoded.count;
    if (length < 1) return tn_refuse(it->engine->error, "the prompt is empty");
    *r = (row){.text = {NULL, length, length, prompt->random},
               .shortest = how->min_new_tokens ? length + how->min_new_tokens : how->min_length,
               .longest = how->max_new_tokens ? length + how->max_new_tokens : tn_max(how->max_length, length),
               .start = tn_max(length - it->context, 0),
               .turn_end = prompt->chat ? tn_chat_turn_end(it->generator->template) : -1};
    if (!how->max_new_tokens && how->max_length && how->max_length <= length)
        return tn_refuse(it->engine->error,
                         "the prompt has %" PRId64 " tokens, and the model's max_length is %" PRId64
                         "; say how many new tokens it may have",
                         length, how->max_length);
    if (r->start) tn_say("warning: the model sees only the prompt's last %" PRId64 " tokens", it->context);
    if (!(r->text.ids = tn_scope_allocate(it->engine, r->longest, sizeof(int32_t)))) return TN_FAILED;
    memcpy(r->text.ids, prompt->ids ? prompt->ids : encoded.items, (size_t)length * sizeof(int32_t));
    return TN_OK;
}

// Adds a token to the row. `scratch` has room for twice the logits. False if one of them is NaN.
static bool extend(const job *it, row *r, const float *logits, int64_t count, float *scratch) {
    float *own = memcpy(scratch, logits, (size_t)count * sizeof *logits);
    for (int32_t id = 0; id < count && r->text.length < r->shortest; id++)
        if (stops_at(it, r, id)) own[id] = -INFINITY;
    const int32_t id = tn_choose_token(&it->how, &r->text, own, scratch + count, count);
    if (id < 0) return false;
    r->text.ids[r->text.length++] = id;
    r->stopped = stops_at(it, r, id);
    return true;
}

// Prints the newest token. If nobody reads the text any more, the row ends.
static void echo(const job *it, row *r) {
    int64_t bytes;
    if (!it->decoder || r->stopped) return;
    const char *part = tn_decoder_add(it->decoder, r->text.ids[r->text.length - 1], &bytes, it->engine->error);
    if (part) tn_print_text(it->generator->echo, part, bytes);
    if (fflush(it->generator->echo) != 0) r->longest = r->text.length;
}

// When the context is full, it goes on from the later half.
static tn_status complete(const job *it, row *r) {
    tn_engine *engine = it->engine;
    tn_kv_cache cache = {0};
    for (int64_t seen = r->start; !is_done(r) && engine->error->status == TN_OK; seen = r->text.length - 1) {
        if (r->text.length - r->start > it->context) {
            seen = r->start = r->text.length - tn_divide_up(it->context, 2);
            tn_kv_cache_free(&cache);
        }
        const tn_scope scope = tn_scope_open(engine);
        tn_tensor *last =
            next_logits(it->generator->model, &cache, r->text.ids + seen, r->text.length - seen, seen - r->start);
        const float *logits = last ? tn_read(engine, last, TN_F32) : NULL;
        float *scratch = logits ? tn_scope_allocate(engine, 2 * last->count, sizeof *scratch) : NULL;
        if (scratch && !extend(it, r, logits, last->count, scratch))
            tn_report(engine->error, TN_FAILED, "the model's output is NaN");
        if (tn_scope_close(engine, scope) == TN_OK) echo(it, r);
    }
    tn_kv_cache_free(&cache);
    return engine->error->status;
}

static const tn_completion *completion_of(const job *it, row *r, bool chat) {
    const int32_t *ids = r->text.ids + r->text.prompt_length;
    const int64_t count = r->text.length - r->text.prompt_length;
    const char *text = tn_decode(it->engine, it->generator->tokenizer, ids, count - r->stopped, !chat);
    r->completion = (tn_completion){sizeof(tn_completion), ids, count, r->stopped, text};
    return &r->completion;
}

static void free_decoder(void *decoder) { tn_decoder_free(decoder); }

const tn_completion *const *tn_generate(const tn_generator *generator, const tn_prompt *prompts, int64_t count) {
    tn_engine *engine = generator->model->instance->caller.engine;
    job it = {generator, engine, .context = most_positions(generator->model)};
    row *rows = tn_scope_allocate(engine, count, sizeof *rows);
    const tn_completion **completions = tn_scope_allocate(engine, count, sizeof(tn_completion *));
    if (!rows || !completions || read_settings(generator, &it.how) != TN_OK) return NULL;
    for (int64_t i = 0; i < count; i++)
        if (start_row(&it, &prompts[i], &rows[i]) != TN_OK) return NULL;
    if (generator->echo)
        it.decoder =
            tn_scope_own(engine, tn_decoder_new(generator->tokenizer, !prompts->chat, engine->error), free_decoder);
    for (int64_t i = 0; i < count; i++)
        if (complete(&it, &rows[i]) != TN_OK) return NULL;
    int64_t bytes;
    const char *rest = it.decoder ? tn_decoder_finish(it.decoder, &bytes, engine->error) : NULL;
    if (rest) tn_print_text(generator->echo, rest, bytes), fputc('\n', generator->echo);
    for (int64_t i = 0; i < count; i++) completions[i] = completion_of(&it, &rows[i], prompts[i].chat);
    return engine->error->status == TN_OK ? completions : NULL;
}
