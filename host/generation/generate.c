#include "host/generation/generate.h"

#include "host/base/clock.h"
#include "host/base/console.h"
#include "host/generation/passes.h"
#include "host/generation/sampling.h"

#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>

enum { USUAL_NEW_TOKENS = 200, USUAL_BATCH_SIZE = 64 };

typedef struct row {
    tn_sequence text;
    int64_t shortest, longest; // that the text may end at
    int64_t start;             // of the part that the model sees
    int32_t turn_end;          // one more token that stops it, or -1
    bool stopped;
    tn_completion completion;

    // In the batch under way.
    tn_key_runs runs;
    int64_t room;   // for its own keys
    int64_t logits; // their row in the last pass
} row;

typedef struct job {
    tn_generator *generator;
    tn_engine *engine;
    tn_generation_config how;
    tn_ids stops;        // that the model's folder names, or the tokenizer's
    int64_t context;     // the most tokens that the model can see
    tn_decoder *decoder; // for the echo, or NULL
} job;

const char *tn_decode(tn_engine *engine, const tn_tokenizer *tokenizer, const int32_t *ids, int64_t count,
                      bool continues, int64_t *length) {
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
    *length = (int64_t)size;
    return copy;
}

static double overridden(double folders, double given, double off) {
    return given < 0 ? off : given > 0 ? given : folders;
}

tn_status tn_generator_settings(const tn_generator *generator, tn_generation_config *how) {
    tn_model *model = generator->model;
    tn_arena *arena = model->instance->home->arena;
    const tn_sampling *given = &generator->sampling;
    TN_TRY(tn_task_need_causal_lm(&model->task, "generating text", arena->error));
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
    return TN_OK;
}

// The built-in tokenizers have no end, whatever default a model's config holds.
static tn_status list_stops(job *it) {
    const tn_tokenizer *tokenizer = it->generator->tokenizer;
    const tn_ids own = tn_tokenizer_stops(tokenizer);
    const tn_list *named = &it->how.eos_token_id;
    it->stops.count = own.count ? own.count + named->count : 0;
    if (!(it->stops.items = tn_scope_allocate(it->engine, it->stops.count, sizeof(int32_t)))) return TN_FAILED;
    for (int64_t i = 0; i < it->stops.count; i++)
        it->stops.items[i] = i < own.count ? own.items[i] : (int32_t)named->numbers[i - own.count];
    return TN_OK;
}

static int64_t seen_length(const row *r) { return r->text.length - r->start; }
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
    if (it->engine->device->counting) r->shortest = r->longest;
    if (r->start) tn_say("warning: the model sees only the prompt's last %" PRId64 " tokens", it->context);
    if (!(r->text.ids = tn_scope_allocate(it->engine, r->longest, sizeof(int32_t)))) return TN_FAILED;
    memcpy(r->text.ids, prompt->ids ? prompt->ids : encoded.items, (size_t)length * sizeof(int32_t));
    return TN_OK;
}

// Adds a token to the row. `scratch` has room for twice the logits. False if one of them is NaN.
static bool extend(const job *it, row *r, const float *logits, int64_t count, float *scratch) {
    float *own = memcpy(scratch, logits, (size_t)count * sizeof *logits);
    for (int64_t i = 0; i <= it->stops.count && r->text.length < r->shortest; i++) {
        const int32_t stop = i < it->stops.count ? it->stops.items[i] : r->turn_end;
        if (stop >= 0 && stop < count) own[stop] = -INFINITY;
    }
    const int32_t id = tn_choose_token(&it->how, &r->text, own, scratch + count, count);
    if (id < 0) return false;
    r->text.ids[r->text.length++] = id;
    r->stopped = id == r->turn_end;
    for (int64_t i = 0; i < it->stops.count; i++) r->stopped |= id == it->stops.items[i];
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

// `logits` is NULL if their pass has failed.
static tn_status extend_all(const job *it, row *const *rows, int64_t count, const float *logits, int64_t vocabulary) {
    const int threads = it->how.do_sample && count > 1 ? omp_get_max_threads() : 1;
    float *scratch = logits ? tn_scope_allocate(it->engine, 2 * vocabulary * threads, sizeof *scratch) : NULL;
    if (!scratch) return tn_failure(it->engine->error);
    bool sound = true;
#pragma omp parallel for num_threads(threads) schedule(dynamic) reduction(& : sound)
    for (int64_t i = 0; i < count; i++)
        sound &= extend(it, rows[i], logits + rows[i]->logits * vocabulary, vocabulary,
                        scratch + 2 * vocabulary * omp_get_thread_num());
    if (!sound) return tn_fail(it->engine->error, "the model's output is NaN");
    echo(it, rows[0]);
    return TN_OK;
}

// Equal prompts become neighbours.
static int longer_first(const void *a, const void *b) {
    const row *x = *(row *const *)a, *y = *(row *const *)b;
    if (seen_length(x) != seen_length(y)) return seen_length(x) < seen_length(y) ? 1 : -1;
    return memcmp(x->text.ids + x->start, y->text.ids + y->start, (size_t)seen_length(x) * sizeof(int32_t));
}

// Gives each row its places. One that may go on for very long gets room for a part of that, and then a new batch.
static tn_status share_out(const job *it, row **rows, int64_t count, tn_kv_cache *cache) {
    enum { ENOUGH = 4096 };
    qsort(rows, (size_t)count, sizeof(row *), longer_first);
    for (int64_t i = 0; i < count; i++) {
        row *r = rows[i];
        const int64_t length = seen_length(r), limit = tn_cache_limit(it->generator->model, length);
        const bool repeats = i && longer_first(&rows[i - 1], &rows[i]) == 0;
        const int64_t prompt = repeats ? rows[i - 1]->runs.prompt : cache->capacity;
        const int64_t own = cache->capacity + (repeats ? 0 : length);
        r->room = tn_min(tn_min(r->longest - r->text.length - 1, limit - length), tn_max(length, ENOUGH));
        r->runs = (tn_key_runs){(int32_t)prompt, (int32_t)length, (int32_t)own, 0};
        if ((cache->capacity = own + r->room) > INT32_MAX)
            return tn_refuse(it->engine->error, "a batch of prompts has too many tokens; make it smaller");
    }
    return TN_OK;
}

// One pass over as many of the next prompts as are short and of about one length. *taken says how many rows that is.
static tn_status run_prompts(const job *it, tn_kv_cache *cache, row **rows, int64_t count, int64_t *taken) {
    enum { MOST_TOKENS = 1024, MOST_PADDING = 24 };
    tn_cached_text *texts = tn_scope_allocate(it->engine, count, sizeof *texts);
    if (!texts) return TN_FAILED;
    const int64_t length = rows[0]->runs.prompt_keys;
    int64_t prompts = 0, vocabulary = 0;
    for (*taken = 0; *taken < count; rows[(*taken)++]->logits = prompts - 1) {
        const row *r = rows[*taken];
        if (prompts && r->runs.prompt == texts[prompts - 1].runs.prompt) continue;
        if (prompts && ((prompts + 1) * length > MOST_TOKENS || length - r->runs.prompt_keys > MOST_PADDING)) break;
        it->generator->prefill.tokens += r->runs.prompt_keys;
        texts[prompts++] = (tn_cached_text){r->text.ids + r->start, r->runs};
    }
    const float *logits = tn_run_prompts(it->generator->model, cache, texts, prompts, &vocabulary);
    return extend_all(it, rows, *taken, logits, vocabulary);
}

static tn_status run_newest(const job *it, tn_kv_cache *cache, row **rows, int64_t count) {
    tn_cached_text *texts = tn_scope_allocate(it->engine, count, sizeof *texts);
    if (!texts) return TN_FAILED;
    for (int64_t i = 0; i < count; i++) {
        rows[i]->runs.own_keys++;
        rows[i]->logits = i;
        texts[i] = (tn_cached_text){rows[i]->text.ids + rows[i]->start, rows[i]->runs};
    }
    it->generator->decode.tokens += count;
    int64_t vocabulary = 0;
    const float *logits = tn_run_newest(it->generator->model, cache, texts, count, &vocabulary);
    TN_TRY(extend_all(it, rows, count, logits, vocabulary));
    // A dry run has now seen all the memory that generating takes, and goes on with the longest completions.
    for (int64_t i = 0; i < count && it->engine->device->counting; i++) rows[i]->text.length = rows[i]->longest;
    return TN_OK;
}

// Keeps those that go on with this cache, and gives their number.
static int64_t keep_going(row **rows, int64_t count) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++)
        if (!is_done(rows[i]) && rows[i]->runs.own_keys < rows[i]->room) rows[kept++] = rows[i];
    return kept;
}

// Until each row is done or out of room. A model that cannot tell where a lone token is gets whole texts every time.
static tn_status run_batch(const job *it, row **rows, int64_t count) {
    tn_kv_cache cache = {0};
    tn_status status = share_out(it, rows, count, &cache);
    const double start = tn_seconds();
    for (int64_t first = 0, taken = 0; first < count && status == TN_OK; first += taken)
        status = TN_SCOPED(it->engine, run_prompts(it, &cache, rows + first, count - first, &taken));
    const double middle = tn_seconds();
    while (status == TN_OK && cache.positioned && (count = keep_going(rows, count)))
        status = TN_SCOPED(it->engine, run_newest(it, &cache, rows, count));
    it->generator->prefill.seconds += middle - start;
    it->generator->decode.seconds += tn_seconds() - middle;
    tn_kv_cache_free(&cache);
    return status;
}

// The first rows that are not done and may share passes. One that has filled the context goes on from its later half.
static int64_t next_batch(const job *it, row *rows, int64_t count, row **batch) {
    const int64_t most = it->generator->sampling.batch_size ?: USUAL_BATCH_SIZE;
    int64_t size = 0, limit = 0;
    for (row *r = rows; r < rows + count && size < most; r++) {
        if (is_done(r)) continue;
        if (seen_length(r) > it->context) r->start = r->text.length - tn_divide_up(it->context, 2);
        if (!size) limit = tn_cache_limit(it->generator->model, seen_length(r));
        if (tn_cache_limit(it->generator->model, seen_length(r)) == limit) batch[size++] = r;
    }
    return size;
}

static const tn_completion *completion_of(const job *it, row *r, bool chat) {
    const int32_t *ids = r->text.ids + r->text.prompt_length;
    const int64_t count = r->text.length - r->text.prompt_length;
    int64_t bytes;
    const char *text = tn_decode(it->engine, it->generator->tokenizer, ids, count - r->stopped, !chat, &bytes);
    r->completion = (tn_completion){sizeof(tn_completion), ids, count, r->stopped, text, bytes};
    return &r->completion;
}

static void free_decoder(void *decoder) { tn_decoder_free(decoder); }

const tn_completion *const *tn_generate(tn_generator *generator, const tn_prompt *prompts, int64_t count) {
    tn_engine *engine = generator->model->instance->caller.engine;
    job it = {generator, engine, .context = tn_context_length(generator->model)};
    row *rows = tn_scope_allocate(engine, count, sizeof *rows);
    const tn_completion **completions = tn_scope_allocate(engine, count, sizeof(tn_completion *));
    row **batch = tn_scope_allocate(engine, count, sizeof(row *));
    if (!rows || !completions || !batch || tn_generator_settings(generator, &it.how) != TN_OK ||
        list_stops(&it) != TN_OK)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        if (start_row(&it, &prompts[i], &rows[i]) != TN_OK) return NULL;
    if (generator->echo)
        it.decoder =
            tn_scope_own(engine, tn_decoder_new(generator->tokenizer, !prompts->chat, engine->error), free_decoder);
    for (int64_t size; (size = next_batch(&it, rows, count, batch));)
        if (run_batch(&it, batch, size) != TN_OK) return NULL;
    int64_t bytes;
    const char *rest = it.decoder ? tn_decoder_finish(it.decoder, &bytes, engine->error) : NULL;
    if (rest) tn_print_text(generator->echo, rest, bytes), fputc('\n', generator->echo);
    for (int64_t i = 0; i < count; i++) completions[i] = completion_of(&it, &rows[i], prompts[i].chat);
    return engine->error->status == TN_OK ? completions : NULL;
}
