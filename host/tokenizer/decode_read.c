// The decoders here work on each token by itself, so what an id decodes to is worked out once, for all of them.
#include <ctype.h>
#include <stdlib.h>

#include "host/tokenizer/state.h"

enum { SPELLINGS = 512 };

typedef struct decoder {
    tn_slice space; // what stands for one, if not empty
    tn_slice joins; // of WordPiece: what a token starts with unless a space goes before it
    bool byte_level, byte_fallback, fused, drops_first_space;
    int byte_plus_one[SPELLINGS]; // by ByteLevel's spelling
} decoder;

static tn_status read_decoder(decoder *to, const json_t *component, tn_error *error) {
    if (!component || json_is_null(component)) return TN_OK;
    const tn_slice type = tn_json_text(component, "type");
    const bool of_a_space = tn_spells(tn_json_text(component, "content"), " ");
    const tn_slice replaced = tn_json_text(json_object_get(component, "pattern"), "String");
    if (tn_spells(type, "Sequence")) {
        const json_t *parts = json_object_get(component, "decoders");
        for (size_t i = 0; i < json_array_size(parts); i++) TN_TRY(read_decoder(to, json_array_get(parts, i), error));
    } else if (tn_spells(type, "ByteLevel")) {
        to->byte_level = to->fused = true;
        for (int byte = 0; byte < 256; byte++) to->byte_plus_one[tn_byte_spelling((uint8_t)byte)] = byte + 1;
    } else if (tn_spells(type, "ByteFallback")) {
        to->byte_fallback = true;
    } else if (tn_spells(type, "WordPiece") && tn_json_text(component, "prefix").bytes) {
        to->joins = tn_json_text(component, "prefix");
        to->drops_first_space = true;
    } else if (tn_spells(type, "Fuse")) {
        to->fused = true;
    } else if (tn_spells(type, "Metaspace") && !to->space.bytes) {
        to->space = tn_json_text(component, "replacement");
        to->drops_first_space = tn_metaspace_prepends(component);
    } else if (tn_spells(type, "Replace") && of_a_space && replaced.bytes && !to->space.bytes) {
        to->space = replaced;
    } else if (tn_spells(type, "Strip") && of_a_space && to->fused &&
               json_integer_value(json_object_get(component, "start")) <= 1 &&
               json_integer_value(json_object_get(component, "stop")) == 0) {
        to->drops_first_space |= json_integer_value(json_object_get(component, "start")) == 1;
    } else {
        return tn_refuse_component(
            error, "decoder", component,
            "ByteFallback, ByteLevel, Fuse, Metaspace, WordPiece, one Replace of a string by a space, "
            "and after Fuse a Strip of the first space");
    }
    return TN_OK;
}

// Gives the count of bytes, or -1 if the token is not in ByteLevel's spelling.
static int64_t unspell(const decoder *how, tn_slice token, char *out) {
    int64_t count = 0;
    for (int64_t at = 0; at < token.bytes;) {
        const int32_t character = tn_next_character(token, &at);
        if (character >= SPELLINGS || !how->byte_plus_one[character]) return -1;
        out[count++] = (char)(how->byte_plus_one[character] - 1);
    }
    return count;
}

// Gives the count of bytes, which is at most one more than the token's.
static int64_t decode_token(const decoder *how, tn_slice token, char *out) {
    if (how->byte_fallback && token.bytes == 6 && tn_starts_with(token, tn_slice_of("<0x")) &&
        isxdigit((uint8_t)token.at[3]) && isxdigit((uint8_t)token.at[4]) && token.at[5] == '>') {
        *out = (char)strtol(token.at + 3, NULL, 16);
        return 1;
    }
    int64_t count = how->byte_level ? unspell(how, token, out) : -1;
    if (count >= 0) return count;
    const bool joins = how->joins.bytes && tn_starts_with(token, how->joins);
    count = 0;
    if (how->joins.bytes && !joins) out[count++] = ' ';
    for (int64_t at = joins ? how->joins.bytes : 0; at < token.bytes; count++) {
        const bool space = how->space.bytes && tn_starts_with(tn_between(token, at, token.bytes), how->space);
        out[count] = (char)(space ? ' ' : token.at[at]);
        at += space ? how->space.bytes : 1;
    }
    return count;
}

static void decode_added(tn_tokenizer *tokenizer, const tn_added_set *set, const decoder *how) {
    for (const tn_added_token *token = set->tokens; token < set->tokens + set->count; token++) {
        // Some vocabularies list their byte tokens as added ones too.
        const bool byte = how->byte_fallback && tokenizer->decoded[token->id].bytes == 1;
        const bool word = how->joins.bytes && tokenizer->decoded[token->id].at;
        if (!byte && !word) tokenizer->decoded[token->id] = token->content;
    }
}

tn_status tn_decoded_read(tn_tokenizer *tokenizer, const json_t *component) {
    tn_arena *arena = &tokenizer->arena;
    decoder how = {0};
    TN_TRY(read_decoder(&how, component, arena->error));
    if (how.space.bytes > TN_LONGEST_SOUGHT)
        return tn_refuse(arena->error, "the decoder's pattern has more than %d bytes", TN_LONGEST_SOUGHT);
    tokenizer->drops_first_space = how.drops_first_space;
    const tn_token *tokens = tokenizer->bpe.tokens, *end = tokens + tokenizer->bpe.token_mask + 1;
    int64_t bytes = 0;
    for (const tn_token *token = tokens; token < end; token++) bytes += token->text.at ? token->text.bytes + 1 : 0;
    char *out = tn_arena_allocate(arena, bytes, 1);
    if (!out || !(tokenizer->decoded = tn_arena_allocate(arena, tokenizer->size, sizeof(tn_slice)))) return TN_FAILED;
    for (const tn_token *token = tokens; token < end; token++) {
        if (!token->text.at) continue;
        tokenizer->decoded[token->id] = (tn_slice){out, decode_token(&how, token->text, out)};
        out += token->text.bytes + 1;
    }
    decode_added(tokenizer, &tokenizer->raw_tokens, &how);
    decode_added(tokenizer, &tokenizer->normalized_tokens, &how);
    return TN_OK;
}
