// Tokenizers with one id per byte, or per character of the data. Each is stored as a tokenizer.json with no merges,
// which transformers reads too.
#include <inttypes.h>
#include <utf8proc.h>

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/formats/json.h"
#include "host/tokenizer/state.h"

enum { CODE_POINTS = 0x110000, LONGEST_CHARACTER = 4 };

static tn_status fill_decoded(tn_tokenizer *tokenizer) {
    char *texts = tn_arena_allocate(&tokenizer->arena, tokenizer->size, LONGEST_CHARACTER);
    if (!texts || !(tokenizer->decoded = tn_arena_allocate(&tokenizer->arena, tokenizer->size, sizeof(tn_slice))))
        return TN_FAILED;
    for (int32_t id = 0, character = 0; id < tokenizer->size; id++, texts += LONGEST_CHARACTER) {
        *texts = (char)id;
        tokenizer->decoded[id] = (tn_slice){texts, 1};
        if (tokenizer->kind == TN_BY_BYTE) continue;
        while (!tokenizer->id_plus_one[character]) character++;
        tokenizer->decoded[id].bytes = utf8proc_encode_char(character++, (uint8_t *)texts);
    }
    return TN_OK;
}

tn_status tn_builtin_become(tn_tokenizer *tokenizer, tn_tokenizer_kind kind) {
    tokenizer->kind = kind;
    tokenizer->size = kind == TN_BY_BYTE ? 256 : 0;
    if (kind == TN_BY_BYTE) return fill_decoded(tokenizer);
    tokenizer->learning = true;
    return (tokenizer->id_plus_one = tn_arena_allocate(&tokenizer->arena, CODE_POINTS, sizeof(int32_t))) ? TN_OK
                                                                                                         : TN_FAILED;
}

bool tn_tokenizer_is_new(const tn_tokenizer *tokenizer) { return !tokenizer->folder; }
bool tn_tokenizer_is_learning(const tn_tokenizer *tokenizer) { return tokenizer->learning; }

tn_status tn_tokenizer_learn(tn_tokenizer *tokenizer, const tn_text *text, tn_error *error) {
    if (!tokenizer->learning) return TN_OK;
    TN_TRY(tn_check_utf8(text, error));
    for (int64_t at = 0; at < text->bytes;) {
        if (!text->text[at]) { // which tokenizer.json could not hold, and which UTF-16 is full of
            tn_report(error, TN_BAD_INPUT, "this is not UTF-8 text; convert the file, or use tokenizer: bytes");
            return tn_locate_in_text(error, text, at);
        }
        tokenizer->id_plus_one[tn_next_character((tn_slice){text->text, text->bytes}, &at)] = 1;
    }
    return TN_OK;
}

static tn_status number_characters(tn_tokenizer *tokenizer) {
    for (int32_t character = 0; character < CODE_POINTS; character++)
        if (tokenizer->id_plus_one[character]) tokenizer->id_plus_one[character] = (int32_t)++tokenizer->size;
    tokenizer->learning = false;
    return fill_decoded(tokenizer);
}

tn_status tn_tokenizer_finish_learning(tn_tokenizer *tokenizer, tn_error *error) {
    tokenizer->arena.error = error;
    const tn_status status = tokenizer->learning ? number_characters(tokenizer) : TN_OK;
    tokenizer->arena.error = NULL;
    return status;
}

tn_status tn_builtin_encode(const tn_tokenizer *tokenizer, const tn_text *text, tn_pile *ids, tn_error *error) {
    if (tokenizer->kind == TN_BY_CHARACTER) TN_TRY(tn_check_utf8(text, error));
    int32_t *id = tn_pile_room(ids, text->bytes, sizeof *id, error);
    if (!id) return TN_FAILED;
    for (int64_t at = 0; at < text->bytes; id++, ids->count++) {
        if (tokenizer->kind == TN_BY_BYTE) {
            *id = (uint8_t)text->text[at++];
            continue;
        }
        const int32_t character = tn_next_character((tn_slice){text->text, text->bytes}, &at);
        if ((*id = tokenizer->id_plus_one[character] - 1) >= 0) continue;
        tn_report(error, TN_BAD_INPUT, "the model's tokenizer has no character U+%04" PRIX32, character);
        return tn_locate_in_text(error, text, at - 1);
    }
    return TN_OK;
}

static bool add_token(json_t *vocabulary, int32_t character, int64_t id) {
    uint8_t text[5] = {0};
    utf8proc_encode_char(character, text);
    return json_object_set_new(vocabulary, (const char *)text, json_integer(id)) == 0;
}

static json_t *vocabulary_of(const tn_tokenizer *tokenizer) {
    json_t *vocabulary = json_object();
    bool whole = true;
    if (tokenizer->kind == TN_BY_CHARACTER) {
        for (int32_t character = 0; character < CODE_POINTS; character++)
            if (tokenizer->id_plus_one[character])
                whole &= add_token(vocabulary, character, tokenizer->id_plus_one[character] - 1);
    } else {
        for (int byte = 0; byte < 256; byte++) whole &= add_token(vocabulary, tn_byte_spelling((uint8_t)byte), byte);
    }
    if (!whole) json_decref(vocabulary);
    return whole ? vocabulary : NULL;
}

static json_t *byte_level(void) {
    return json_pack("{s:s,s:b,s:b,s:b}", "type", "ByteLevel", "add_prefix_space", 0, "trim_offsets", 0, "use_regex",
                     0);
}

static json_t *json_of(const tn_tokenizer *tokenizer) {
    const bool bytes = tokenizer->kind == TN_BY_BYTE;
    return json_pack("{s:s,s:[],s:n,s:o,s:n,s:o,s:{s:s,s:o,s:[]}}", "version", "1.0", "added_tokens", "normalizer",
                     "pre_tokenizer", bytes ? byte_level() : json_null(), "post_processor", "decoder",
                     bytes ? byte_level() : json_pack("{s:s}", "type", "Fuse"), "model", "type", "BPE", "vocab",
                     vocabulary_of(tokenizer), "merges");
}

tn_status tn_tokenizer_write(tn_arena *arena, const char *folder, const tn_tokenizer *tokenizer) {
    TN_TRY(tn_json_write(arena, tn_path_join(arena, folder, "tokenizer.json"), json_of(tokenizer)));
    return tn_json_write(arena, tn_path_join(arena, folder, "tokenizer_config.json"),
                         json_pack("{s:s}", "tokenizer_class", "PreTrainedTokenizerFast"));
}

static bool describes(const json_t *json, const tn_tokenizer *tokenizer) {
    json_t *ours = json_of(tokenizer);
    const bool same = json_equal(json, ours);
    json_decref(ours);
    return same;
}

// A file is ours if we would write just that for its characters.
tn_status tn_builtin_adopt(tn_tokenizer *tokenizer, const json_t *json) {
    const json_t *model = json_object_get(json, "model");
    json_t *vocabulary = json_object_get(model, "vocab");
    if (json_array_size(json_object_get(model, "merges")) == 0) {
        const bool bytes = json_is_object(json_object_get(json, "pre_tokenizer"));
        TN_TRY(tn_builtin_become(tokenizer, bytes ? TN_BY_BYTE : TN_BY_CHARACTER));
        for (void *entry = json_object_iter(vocabulary); entry; entry = json_object_iter_next(vocabulary, entry)) {
            const tn_slice token = tn_slice_of(json_object_iter_key(entry));
            TN_TRY(tn_tokenizer_learn(tokenizer, &(tn_text){.text = token.at, .bytes = token.bytes},
                                      tokenizer->arena.error));
        }
        if (!bytes) TN_TRY(number_characters(tokenizer));
        if (describes(json, tokenizer)) return TN_OK;
    }
    tokenizer->kind = TN_BY_MERGES;
    return TN_OK;
}
