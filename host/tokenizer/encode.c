// added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> merges, or another model
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/tokenizer/state.h"

typedef struct tn_workspace {
    tn_matcher matcher;
    struct tn_cached_word *cache;
    struct tn_workspace *next;
} workspace;

static workspace *borrow(tn_tokenizer *tokenizer, tn_error *error) {
    pthread_mutex_lock(&tokenizer->lending);
    workspace *idle = tokenizer->idle;
    if (idle) tokenizer->idle = idle->next;
    pthread_mutex_unlock(&tokenizer->lending);
    return idle ? idle : tn_allocate(error, 1, sizeof *idle);
}

static void give_back(tn_tokenizer *tokenizer, workspace *borrowed) {
    pthread_mutex_lock(&tokenizer->lending);
    borrowed->next = tokenizer->idle;
    tokenizer->idle = borrowed;
    pthread_mutex_unlock(&tokenizer->lending);
}

void tn_workspaces_free(workspace *first) {
    for (workspace *next; first; first = next) {
        next = first->next;
        tn_matcher_free(&first->matcher);
        free(first->cache);
        free(first);
    }
}

typedef struct encoder {
    tn_tokenizer *tokenizer;
    tn_error *error;
    tn_flow normalizer, pre_tokenizer;
    tn_bpe_work work;
    int64_t room; // bytes that the text's words may still have
} encoder;

static tn_status add_ids(encoder *job, const int32_t *ids, int64_t count) {
    return count ? tn_pile_add(&job->work.ids, ids, count, sizeof *ids, job->error) : TN_OK;
}

// What lies between the added tokens goes on to `rest`.
static tn_status cut_out(encoder *job, const tn_added_set *set, tn_slice text, bool first, tn_flow *rest) {
    for (int64_t at = 0;;) {
        tn_match match;
        const tn_added_token *token = tn_added_next(set, text, at, &match);
        TN_TRY(tn_flow_run(rest, tn_between(text, at, token ? match.start : text.bytes), first && at == 0));
        if (!token) return TN_OK;
        TN_TRY(add_ids(job, &token->id, 1));
        at = match.end;
    }
}

static tn_status take_normalized(void *context, tn_slice text, bool first) {
    encoder *job = context;
    return cut_out(job, &job->tokenizer->normalized_tokens, text, first, &job->pre_tokenizer);
}

static tn_status take_word(void *context, tn_slice word, bool first) {
    (void)first;
    encoder *job = context;
    if ((job->room -= word.bytes) < 0) return tn_refuse_growth(job->error);
    const tn_tokenizer *tokenizer = job->tokenizer;
    if (tokenizer->word_piece) return tn_word_piece_encode(tokenizer->word_piece, word, &job->work, job->error);
    if (tokenizer->unigram) return tn_unigram_encode(tokenizer->unigram, word, &job->work, job->error);
    return tn_bpe_encode(&tokenizer->bpe, word, &job->work, job->error);
}

static tn_status add_text(encoder *job, const tn_text *text) {
    const tn_tokenizer *tokenizer = job->tokenizer;
    if (tokenizer->kind != TN_BY_MERGES) return tn_builtin_encode(tokenizer, text, &job->work.ids, job->error);
    TN_TRY(tn_check_utf8(text, job->error));
    if (cut_out(job, &tokenizer->raw_tokens, (tn_slice){text->text, text->bytes}, true, &job->normalizer) == TN_OK)
        return TN_OK;
    return tn_locate_in_text(job->error, text, -1);
}

// Whether the ids from `at` on start with those of `part`.
static bool holds(const tn_pile *ids, int64_t at, const tn_pile *part) {
    return part->count && at + part->count <= ids->count &&
           memcmp((const int32_t *)ids->items + at, part->items, (size_t)part->count * sizeof(int32_t)) == 0;
}

// A text that spells out what goes around it, such as Llama's <s>, does not get that a second time.
static tn_status encode(encoder *job, const tn_text *text, uint32_t flags) {
    const tn_tokenizer *tokenizer = job->tokenizer;
    const tn_pile nothing = {0}, *before = flags & TN_ADD_SPECIAL_TOKENS ? &tokenizer->before : &nothing,
                  *after = flags & TN_ADD_SPECIAL_TOKENS ? &tokenizer->after : &nothing;
    tn_pile *ids = &job->work.ids;
    if (!tn_pile_room(ids, 0, sizeof(int32_t), job->error)) return TN_FAILED;
    TN_TRY(add_ids(job, before->items, before->count));
    const int64_t start = ids->count;
    TN_TRY(add_text(job, text));
    if (holds(ids, start, before)) {
        ids->count -= start;
        memmove(ids->items, (int32_t *)ids->items + start, (size_t)ids->count * sizeof(int32_t));
    }
    if (!holds(ids, tn_max(ids->count - after->count, start), after)) TN_TRY(add_ids(job, after->items, after->count));
    const int32_t end = flags & TN_ADD_END ? tn_tokenizer_end(tokenizer) : -1;
    const bool ended = ids->count > start && ((int32_t *)ids->items)[ids->count - 1] == end;
    return add_ids(job, &end, end >= 0 && !ended);
}

tn_status tn_tokenizer_encode(tn_tokenizer *tokenizer, const tn_text *text, uint32_t flags, tn_ids *ids,
                              tn_error *error) {
    workspace *own = borrow(tokenizer, error);
    *ids = (tn_ids){0};
    if (!own) return TN_FAILED;
    encoder job = {
        .work.cache = own->cache,
        .tokenizer = tokenizer,
        .error = error,
        .room = tn_most_grown(text->bytes),
        .normalizer = {.steps = &tokenizer->normalizer, .take = take_normalized, .context = &job, .error = error},
        .pre_tokenizer = {.steps = &tokenizer->pre_tokenizer, .take = take_word, .context = &job, .error = error}};
    job.normalizer.continues = job.pre_tokenizer.continues = flags & TN_CONTINUES;
    job.normalizer.matcher = job.pre_tokenizer.matcher = &own->matcher;
    const tn_status status = encode(&job, text, flags);
    own->cache = job.work.cache;
    give_back(tokenizer, own);
    tn_flow_finish(&job.normalizer);
    tn_flow_finish(&job.pre_tokenizer);
    free(job.work.symbols.items);
    free(job.work.queue.items);
    if (status != TN_OK) free(job.work.ids.items);
    *ids = status == TN_OK ? (tn_ids){job.work.ids.items, job.work.ids.count} : (tn_ids){0};
    return status;
}

tn_ids tn_tokenizer_before(const tn_tokenizer *tokenizer) {
    return (tn_ids){tokenizer->before.items, tokenizer->before.count};
}
tn_ids tn_tokenizer_after(const tn_tokenizer *tokenizer) {
    return (tn_ids){tokenizer->after.items, tokenizer->after.count};
}
