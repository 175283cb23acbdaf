#include "host/tokenizer/unigram.h"

#include "host/base/scalar.h"

enum { UNKNOWN_PENALTY = 10, MOST_TOKEN_BYTES = 256 };

// Each entry is [token, score], and its place is its id.
static tn_status read_entries(tn_unigram *own, const json_t *entries, json_t *ids, tn_error *error) {
    own->unknown_score = INFINITY;
    for (size_t id = 0; id < json_array_size(entries); id++) {
        const json_t *entry = json_array_get(entries, id), *score = json_array_get(entry, 1);
        const tn_slice token = tn_json_slice(json_array_get(entry, 0));
        if (!json_is_number(score) || !token.bytes || token.bytes > MOST_TOKEN_BYTES)
            return tn_refuse(error, "entry %zu of model.vocab must be a token of 1 to %d bytes, and its score", id,
                             MOST_TOKEN_BYTES);
        own->scores[id] = json_number_value(score);
        own->unknown_score = fmin(own->unknown_score, own->scores[id] - UNKNOWN_PENALTY);
        own->longest = tn_max(own->longest, token.bytes);
        if (json_object_setn_new_nocheck(ids, token.at, (size_t)token.bytes, json_integer((json_int_t)id)) != 0)
            return tn_fail(error, "out of memory");
    }
    return TN_OK;
}

tn_unigram *tn_unigram_read(tn_arena *arena, tn_bpe *vocabulary, const json_t *model) {
    const json_t *entries = json_object_get(model, "vocab"), *unknown = json_object_get(model, "unk_id");
    const int64_t count = (int64_t)json_array_size(entries);
    if (!json_is_integer(unknown) || json_integer_value(unknown) < 0 || json_integer_value(unknown) >= count)
        return tn_refuse_null(arena->error, "model.unk_id must be a place in the list model.vocab");
    if (json_is_true(json_object_get(model, "byte_fallback")))
        return tn_refuse_null(arena->error, "model.byte_fallback is not implemented for Unigram");
    tn_unigram *own = tn_arena_allocate(arena, 1, sizeof *own);
    if (!own || !(own->scores = tn_arena_allocate(arena, count, sizeof *own->scores))) return NULL;
    json_t *ids = json_object();
    const tn_status status =
        read_entries(own, entries, ids, arena->error) ?: tn_bpe_read_vocabulary(arena, vocabulary, ids);
    json_decref(ids);
    vocabulary->count = count; // added tokens come after the list, even if that has a token twice
    vocabulary->unknown = (int32_t)json_integer_value(unknown);
    own->vocabulary = vocabulary;
    return status == TN_OK ? own : NULL;
}

// The best way to split the word up to some byte, by its last token.
typedef struct path {
    double score;
    int64_t start;
    int32_t id; // -1 while there is none
} path;

static void offer(path *best, path other) {
    if (best->id < 0 || other.score > best->score) *best = other;
}

// Viterbi's algorithm. Of paths with equal scores, the one whose last token is longest wins.
static void find_paths(const tn_unigram *model, tn_slice word, path *best) {
    for (int64_t at = 0; at <= word.bytes; at++) best[at] = (path){.id = -1};
    for (int64_t start = 0, next; start < word.bytes; start = next) {
        next = start + tn_character_bytes(word.at[start]);
        for (int64_t end = next; end == next || end - start <= model->longest;
             end += tn_character_bytes(word.at[end])) {
            const int32_t id = tn_bpe_id(model->vocabulary, tn_between(word, start, end));
            if (id >= 0)
                offer(&best[end], (path){best[start].score + model->scores[id], start, id});
            else if (end == next)
                offer(&best[end], (path){best[start].score + model->unknown_score, start, model->vocabulary->unknown});
            if (end == word.bytes) break;
        }
    }
}

tn_status tn_unigram_encode(const tn_unigram *model, tn_slice word, tn_bpe_work *work, tn_error *error) {
    path *best = tn_pile_room(&work->symbols, word.bytes + 1, sizeof *best, error);
    int32_t *ids = best ? tn_pile_room(&work->ids, word.bytes, sizeof *ids, error) : NULL;
    if (!ids) return TN_FAILED;
    find_paths(model, word, best);
    int64_t first = word.bytes;
    for (int64_t end = word.bytes; end > 0; end = best[end].start)
        if (first == word.bytes || ids[first] != model->vocabulary->unknown || best[end].id != ids[first])
            ids[--first] = best[end].id;
    memmove(ids, ids + first, (size_t)(word.bytes - first) * sizeof *ids);
    work->ids.count += word.bytes - first;
    return TN_OK;
}
