// Which tokens end a text, by the files beside tokenizer.json.
#include "host/base/scalar.h"
#include "host/formats/json.h"
#include "host/tokenizer/state.h"

int32_t tn_tokenizer_id(const tn_tokenizer *tokenizer, tn_slice content) {
    const tn_added_set *sets[] = {&tokenizer->raw_tokens, &tokenizer->normalized_tokens};
    for (int64_t set = 0; set < TN_COUNT(sets); set++)
        for (int64_t i = 0; i < sets[set]->count; i++)
            if (tn_same(sets[set]->tokens[i].content, content)) return sets[set]->tokens[i].id;
    return tokenizer->kind == TN_BY_MERGES && content.bytes ? tn_bpe_id(&tokenizer->bpe, content) : -1;
}

bool tn_tokenizer_is_special(const tn_tokenizer *tokenizer, int32_t id) {
    const tn_added_set *sets[] = {&tokenizer->raw_tokens, &tokenizer->normalized_tokens};
    for (int64_t set = 0; set < TN_COUNT(sets); set++)
        for (int64_t i = 0; i < sets[set]->count; i++)
            if (sets[set]->tokens[i].id == id) return sets[set]->tokens[i].special;
    return false;
}

static tn_status add_stop(tn_tokenizer *tokenizer, int64_t id, tn_error *error) {
    if (id < 0 || id >= tokenizer->size) return TN_OK;
    return tn_pile_add(&tokenizer->stops, &(int32_t){(int32_t)id}, 1, sizeof(int32_t), error);
}

// eos_token_id is one id or a list.
static tn_status read_stops(tn_tokenizer *tokenizer, tn_arena *files, const char *name) {
    json_t *config = tn_config_read_optional(tokenizer, files, name);
    const json_t *ids = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        int64_t number;
        if (tn_json_integer(id, &number))
            (void)add_stop(tokenizer, number, files->error); // the error is returned below
        else if (id && !json_is_null(id))
            tn_report(files->error, TN_BAD_INPUT, "%s/%s: eos_token_id must be a whole number or a list of them",
                      tokenizer->folder, name);
    }
    json_decref(config);
    return files->error->status;
}

tn_status tn_special_read(tn_tokenizer *tokenizer, tn_arena *files) {
    static const char *const usual_ends[] = {"<|endoftext|>", "<|end_of_text|>", "</s>"};
    tn_error *error = files->error;
    // The built-in ones have no end, whatever default a model's config holds.
    if (tokenizer->kind != TN_BY_MERGES) return TN_OK;
    TN_TRY(add_stop(tokenizer, tn_tokenizer_id(tokenizer, tn_json_text(tokenizer->named, "eos_token")), error));
    TN_TRY(read_stops(tokenizer, files, "config.json"));
    TN_TRY(read_stops(tokenizer, files, "generation_config.json"));
    for (int64_t i = 0; !tokenizer->stops.count && i < TN_COUNT(usual_ends); i++)
        TN_TRY(add_stop(tokenizer, tn_tokenizer_id(tokenizer, tn_slice_of(usual_ends[i])), error));
    return TN_OK;
}

int32_t tn_tokenizer_end(const tn_tokenizer *tokenizer) {
    return tokenizer->stops.count ? *(const int32_t *)tokenizer->stops.items : -1;
}

tn_ids tn_tokenizer_stops(const tn_tokenizer *tokenizer) {
    return (tn_ids){tokenizer->stops.items, tokenizer->stops.count};
}
