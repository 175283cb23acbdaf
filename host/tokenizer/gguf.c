#include "host/tokenizer/gguf.h"

#include <inttypes.h>

#include "host/base/console.h"
#include "host/base/scalar.h"
#include "host/tokenizer/gguf_pipeline.h"
#include "host/tokenizer/state.h"

#define KEY(name) "tokenizer.ggml." name

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };

// By id.
typedef struct vocabulary {
    tn_gguf_text *texts;
    int32_t *types;
    int64_t rows;
} vocabulary;

static tn_slice text_at(const vocabulary *tokens, int64_t id) {
    return (tn_slice){tokens->texts[id].at, tokens->texts[id].bytes};
}

static tn_status set_token(vocabulary *tokens, int32_t id, tn_slice text, int32_t type, tn_error *error) {
    if (!text.bytes || memchr(text.at, 0, (size_t)text.bytes))
        return tn_refuse(error, "llama.cpp cannot read token %d, which is empty or holds U+0000", id);
    if (tokens->types[id] && !tn_same(text_at(tokens, id), text)) return tn_refuse(error, "two tokens have id %d", id);
    tokens->texts[id] = (tn_gguf_text){text.at, text.bytes};
    tokens->types[id] = type;
    return TN_OK;
}

static tn_status list_tokens(const tn_tokenizer *tokenizer, vocabulary *tokens, tn_error *error) {
    const tn_bpe *bpe = &tokenizer->bpe;
    const tn_added_set *sets[] = {&tokenizer->raw_tokens, &tokenizer->normalized_tokens};
    for (const tn_token *token = bpe->tokens; token <= bpe->tokens + bpe->token_mask; token++)
        if (token->text.at) TN_TRY(set_token(tokens, token->id, token->text, NORMAL, error));
    for (int64_t set = 0; set < TN_COUNT(sets); set++)
        for (const tn_added_token *token = sets[set]->tokens; token < sets[set]->tokens + sets[set]->count; token++)
            TN_TRY(set_token(tokens, token->id, token->content, token->special ? CONTROL : USER_DEFINED, error));
    return TN_OK;
}

static tn_status put_byte_level(tn_gguf *file, const char *splitting, const tn_gguf_text *merges, int64_t count) {
    tn_gguf_put_text(file, KEY("model"), "gpt2");
    tn_gguf_put_text(file, KEY("pre"), splitting);
    tn_gguf_put_array(file, KEY("merges"), TN_GGUF_TEXT, merges, count);
    return file->arena->error->status;
}

// A merge that the file repeats counts at its last place, so the ranks may have gaps.
static tn_status put_merges(const tn_bpe *bpe, const vocabulary *tokens, const char *splitting, tn_gguf *file) {
    const int64_t slots = (int64_t)bpe->merge_mask + 1;
    tn_gguf_text *merges = tn_arena_allocate(file->arena, slots, sizeof *merges);
    if (!merges) return TN_FAILED;
    for (const tn_merge *merge = bpe->merges; merge < bpe->merges + slots; merge++) {
        if (!merge->rank) continue;
        const tn_slice left = text_at(tokens, merge->left), right = text_at(tokens, merge->right);
        const char *line =
            tn_arena_format(file->arena, "%.*s %.*s", (int)left.bytes, left.at, (int)right.bytes, right.at);
        if (!line) return TN_FAILED;
        merges[merge->rank] = (tn_gguf_text){line, left.bytes + 1 + right.bytes};
    }
    int64_t count = 0;
    for (int64_t rank = 1; rank < slots; rank++)
        if (merges[rank].at) merges[count++] = merges[rank];
    return put_byte_level(file, splitting, merges, count);
}

static tn_status put_scores(const tn_tokenizer *tokenizer, vocabulary *tokens, bool prefixes_space, tn_gguf *file) {
    const tn_bpe *bpe = &tokenizer->bpe;
    tn_error *error = file->arena->error;
    float *scores = tn_arena_allocate(file->arena, tokens->rows, sizeof *scores);
    if (!scores) return TN_FAILED;
    for (int64_t id = 0; id < tokens->rows; id++)
        if (tokens->types[id] == NORMAL) TN_TRY(tn_gguf_score(tokenizer, text_at(tokens, id), &scores[id], error));
    for (int byte = 0; byte < 256; byte++) tokens->types[bpe->fallback[byte]] = BYTE;
    for (const tn_merge *merge = bpe->merges; merge <= bpe->merges + bpe->merge_mask; merge++)
        if (merge->rank && (tokens->types[merge->left] == BYTE || tokens->types[merge->right] == BYTE))
            return tn_refuse(error, "llama.cpp does not merge the tokens of byte_fallback, as merge %d does",
                             merge->rank);
    if (bpe->unknown >= 0 && tokens->types[bpe->unknown] == CONTROL) tokens->types[bpe->unknown] = UNKNOWN;
    if (bpe->unknown >= 0) tn_gguf_put_integer(file, KEY("unknown_token_id"), bpe->unknown);
    tn_gguf_put_text(file, KEY("model"), "llama");
    tn_gguf_put_text(file, KEY("pre"), "default");
    tn_gguf_put_array(file, KEY("scores"), TN_GGUF_NUMBER, scores, tokens->rows);
    tn_gguf_put_flag(file, KEY("add_space_prefix"), prefixes_space);
    return error->status;
}

// llama.cpp stops at each of these keys' tokens.
static void put_stops(const tn_tokenizer *tokenizer, tn_gguf *file) {
    static const char *const keys[] = {KEY("eos_token_id"), KEY("eot_token_id"), KEY("eom_token_id")};
    const int32_t *stops = tokenizer->stops.items;
    for (int64_t i = 0, used = 0; i < tokenizer->stops.count; i++) {
        int64_t first = 0;
        while (stops[first] != stops[i]) first++;
        if (first < i) continue;
        if (used < TN_COUNT(keys))
            tn_gguf_put_integer(file, keys[used++], stops[i]);
        else
            tn_say("warning: a GGUF file names three tokens that end a text, so llama.cpp may not stop at id %d",
                   stops[i]);
    }
}

// For an id that is left out, llama.cpp takes one that may be an ordinary token here. So none is.
static tn_status put_special_ids(const tn_tokenizer *tokenizer, tn_gguf *file) {
    const int32_t *before = tokenizer->before.items, *after = tokenizer->after.items, end = tn_tokenizer_end(tokenizer);
    const int32_t named = tn_tokenizer_id(tokenizer, tn_json_text(tokenizer->named, "bos_token")),
                  padding = tn_tokenizer_id(tokenizer, tn_json_text(tokenizer->named, "pad_token"));
    if (end < 0)
        return tn_refuse(file->arena->error, "llama.cpp needs an eos_token; name one in tokenizer_config.json");
    if (tokenizer->before.count > 1 || tokenizer->after.count > 1 || (tokenizer->after.count && *after != end))
        return tn_refuse(file->arena->error,
                         "its post_processor adds more than one token before a text and the eos_token after it");
    tn_gguf_put_integer(file, KEY("bos_token_id"), tokenizer->before.count ? *before : named >= 0 ? named : end);
    put_stops(tokenizer, file);
    if (padding >= 0) tn_gguf_put_integer(file, KEY("padding_token_id"), padding);
    return file->arena->error->status;
}

static tn_status put_bpe(const tn_tokenizer *tokenizer, vocabulary *tokens, tn_gguf *file) {
    tn_gguf_pipeline pipeline;
    TN_TRY(tn_gguf_pipeline_find(tokenizer, &pipeline, file->arena->error));
    TN_TRY(list_tokens(tokenizer, tokens, file->arena->error));
    if (pipeline.is_phi3) tn_gguf_put_text(file, "general.name", "Phi-3");
    TN_TRY(pipeline.splitting ? put_merges(&tokenizer->bpe, tokens, pipeline.splitting, file)
                              : put_scores(tokenizer, tokens, pipeline.prefixes_space, file));
    return put_special_ids(tokenizer, file);
}

// A byte-level BPE without merges, however its text is split. It has no end, so a byte that UTF-8 never holds is named.
static tn_status put_bytes(vocabulary *tokens, tn_gguf *file) {
    enum { NEVER_IN_TEXT = 0xff };
    char(*spellings)[2] = tn_arena_allocate(file->arena, 256, sizeof *spellings);
    if (!spellings) return TN_FAILED;
    for (int byte = 0; byte < 256; byte++)
        TN_TRY(set_token(tokens, byte, tn_spell_byte((uint8_t)byte, spellings[byte]), NORMAL, file->arena->error));
    tn_gguf_put_integer(file, KEY("bos_token_id"), NEVER_IN_TEXT);
    tn_gguf_put_integer(file, KEY("eos_token_id"), NEVER_IN_TEXT);
    return put_byte_level(file, "gpt-2", NULL, 0);
}

static tn_status put_tokenizer(const tn_tokenizer *tokenizer, int64_t rows, tn_gguf *file) {
    tn_arena *arena = file->arena;
    if (tokenizer->word_piece || tokenizer->unigram) return tn_refuse(arena->error, "only BPE is implemented for it");
    if (tokenizer->kind == TN_BY_CHARACTER)
        return tn_refuse(arena->error, "llama.cpp has none of characters; train with \"tokenizer: bytes\" instead");
    if (tokenizer->size > rows)
        return tn_refuse(arena->error, "it has %" PRId64 " ids, and the model's embedding only %" PRId64,
                         tokenizer->size, rows);
    vocabulary tokens = {tn_arena_allocate(arena, rows, sizeof *tokens.texts),
                         tn_arena_allocate(arena, rows, sizeof *tokens.types), rows};
    if (!tokens.texts || !tokens.types) return TN_FAILED;
    TN_TRY(tokenizer->kind == TN_BY_BYTE ? put_bytes(&tokens, file) : put_bpe(tokenizer, &tokens, file));
    for (int32_t id = 0; id < rows; id++) {
        if (tokens.types[id]) continue;
        const char *filler = tn_arena_format(arena, "[PAD%d]", id);
        TN_TRY(filler ? set_token(&tokens, id, tn_slice_of(filler), UNUSED, arena->error) : TN_FAILED);
    }
    tn_gguf_put_array(file, KEY("tokens"), TN_GGUF_TEXT, tokens.texts, rows);
    tn_gguf_put_array(file, KEY("token_type"), TN_GGUF_SIGNED, tokens.types, rows);
    tn_gguf_put_flag(file, KEY("add_bos_token"), tokenizer->before.count);
    tn_gguf_put_flag(file, KEY("add_eos_token"), tokenizer->after.count);
    return arena->error->status;
}

tn_status tn_tokenizer_put_gguf(const tn_tokenizer *tokenizer, int64_t rows, tn_gguf *file) {
    const tn_status status = put_tokenizer(tokenizer, rows, file);
    if (status != TN_OK) tn_locate(file->arena->error, "the tokenizer of %s cannot go into GGUF", tokenizer->folder);
    return status;
}
