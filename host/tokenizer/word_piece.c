#include "host/tokenizer/word_piece.h"

#include "host/base/encoding.h"
#include "host/base/scalar.h"

// A word takes time in proportion to the cube of its length.
enum { USUAL_CHARACTERS = 100, MOST_CHARACTERS = 1000, MOST_MIB = 64 };

tn_word_piece *tn_word_piece_read(tn_arena *arena, tn_bpe *vocabulary, const json_t *model) {
    const json_t *most = json_object_get(model, "max_input_chars_per_word");
    const tn_slice unknown = tn_json_text(model, "unk_token");
    tn_word_piece *own = tn_arena_allocate(arena, 1, sizeof *own);
    if (!own || tn_bpe_read_vocabulary(arena, vocabulary, json_object_get(model, "vocab")) != TN_OK) return NULL;
    if ((vocabulary->unknown = tn_bpe_id(vocabulary, unknown)) < 0)
        return tn_refuse_null(arena->error, "model.vocab lacks the unk_token \"%.*s\"", TN_QUOTED(unknown));
    *own = (tn_word_piece){vocabulary, tn_keep(arena, tn_json_text(model, "continuing_subword_prefix")),
                           json_integer_value(most)};
    if (own->most_characters < 1 || own->most_characters > MOST_CHARACTERS || own->prefix.bytes > TN_LONGEST_SOUGHT)
        return tn_refuse_null(arena->error,
                              "model.max_input_chars_per_word must be from 1 to %d, and the prefix at most %d bytes",
                              MOST_CHARACTERS, TN_LONGEST_SOUGHT);
    return own->prefix.at ? own : NULL;
}

json_t *tn_word_piece_describe(tn_arena *arena, const char *path) {
    tn_slice text;
    if (!path || !(text.at = tn_read_text(arena, path, MOST_MIB, &text.bytes))) return NULL;
    json_t *tokens = json_object();
    bool failed = false;
    for (int64_t start = 0, id = 0, end; start < text.bytes && !failed; start = end + 1, id++) {
        if ((end = tn_find(text, start, tn_slice_of("\n"))) < 0) end = text.bytes;
        const int64_t bytes = end - start - (end > start && text.at[end - 1] == '\r');
        failed = json_object_setn_new_nocheck(tokens, text.at + start, (size_t)bytes, json_integer(id)) != 0;
    }
    json_t *json = failed
                       ? NULL
                       : json_pack("{s:{s:s,s:s,s:i,s:O}}", "model", "unk_token", "[UNK]", "continuing_subword_prefix",
                                   "##", "max_input_chars_per_word", USUAL_CHARACTERS, "vocab", tokens);
    json_decref(tokens);
    return json ? json : tn_fail_null(arena->error, "out of memory");
}

// Of the longest token that `rest` starts with, or -1. *bytes is its length after the prefix.
static int32_t longest_token(const tn_bpe *vocabulary, tn_slice rest, int64_t prefix, int64_t *bytes) {
    for (int64_t end = rest.bytes; end > prefix; tn_previous_character(rest, &end)) {
        const int32_t id = tn_bpe_id(vocabulary, tn_between(rest, 0, end));
        *bytes = end - prefix;
        if (id >= 0) return id;
    }
    return -1;
}

tn_status tn_word_piece_encode(const tn_word_piece *model, tn_slice word, tn_bpe_work *work, tn_error *error) {
    const int64_t start = work->ids.count;
    int64_t characters = 0;
    for (int64_t at = 0; at < word.bytes; at += tn_character_bytes(word.at[at])) characters++;
    int32_t id = characters > model->most_characters ? -1 : 0;
    for (int64_t at = 0, bytes = 0; at < word.bytes && id >= 0; at += bytes) {
        const tn_slice prefix = at ? model->prefix : tn_slice_of("");
        work->symbols.count = 0;
        TN_TRY(tn_pile_write(&work->symbols, prefix, error));
        TN_TRY(tn_pile_write(&work->symbols, tn_between(word, at, word.bytes), error));
        id = longest_token(model->vocabulary, tn_pile_text(&work->symbols), prefix.bytes, &bytes);
        TN_TRY(tn_pile_add(&work->ids, &id, 1, sizeof id, error));
    }
    if (id >= 0) return TN_OK;
    work->ids.count = start;
    return tn_pile_add(&work->ids, &model->vocabulary->unknown, 1, sizeof id, error);
}
