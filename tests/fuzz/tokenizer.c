// tokenizer.json, a text, and the files beside it. The text is encoded, decoded, and used in a chat.
#include <stdlib.h>

#include "host/chat/chat.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_IN_PAIR = 11 };

static void decode(const tn_tokenizer *tokenizer, const tn_ids *ids, tn_error *error) {
    tn_decoder *decoder = tn_decoder_new(tokenizer, false, error);
    for (int64_t i = 0; i <= ids->count; i++) {
        FUZZ_REQUIRE(i == ids->count || (ids->items[i] >= 0 && ids->items[i] < tn_tokenizer_size(tokenizer)));
        tn_text piece = {0};
        piece.text = i < ids->count ? tn_decoder_add(decoder, ids->items[i], &piece.bytes, error)
                                    : tn_decoder_finish(decoder, &piece.bytes, error);
        FUZZ_REQUIRE(piece.text && tn_check_utf8(&piece, error) == TN_OK);
    }
    tn_decoder_free(decoder);
}

static void use(tn_tokenizer *tokenizer, tn_slice content, tn_error *error) {
    const tn_text text = {content.at, content.bytes, fuzz_folder(), 1, 0};
    const tn_message turns[] = {{"user", text.text, text.bytes}, {"assistant", text.text, text.bytes}};
    const tn_chat chat = {sizeof chat, turns, TN_COUNT(turns), text.path, 1, NULL};
    tn_ids ids, targets;
    if (tn_tokenizer_encode(tokenizer, &text, TN_ADD_SPECIAL_TOKENS | TN_ADD_END, &ids, error) != TN_OK) return;
    decode(tokenizer, &ids, error);
    tn_text_pair pair;
    if (tn_tokenizer_join(tokenizer, ids, ids, MOST_IN_PAIR, &pair, &(tn_error){0}) == TN_OK)
        FUZZ_REQUIRE(pair.ids.count <= MOST_IN_PAIR && pair.typed <= pair.ids.count);
    free(pair.ids.items);
    free(ids.items);
    tn_chat_template *template = tn_chat_template_new(tokenizer, error);
    const tn_status status = tn_chat_encode(template, &chat, &ids, &targets, error);
    tn_chat_template_free(template);
    if (status != TN_OK) return;
    for (int64_t i = 0; i < ids.count; i++)
        FUZZ_REQUIRE(targets.items[i] == ids.items[i] || targets.items[i] == TN_IGNORED_LABEL);
    free(ids.items);
    free(targets.items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tn_slice input = {(const char *)data, (int64_t)size};
    tn_arena arena = {.error = &(tn_error){0}};
    fuzz_optional_file(&arena, "tokenizer.json", fuzz_part(&input));
    const tn_slice text = fuzz_part(&input);
    fuzz_optional_file(&arena, "tokenizer_config.json", fuzz_part(&input));
    fuzz_optional_file(&arena, "config.json", fuzz_part(&input));
    fuzz_optional_file(&arena, "special_tokens_map.json", fuzz_part(&input));
    fuzz_optional_file(&arena, "added_tokens.json", fuzz_part(&input));
    fuzz_optional_file(&arena, "vocab.txt", fuzz_part(&input));
    tn_tokenizer *tokenizer = tn_tokenizer_open(fuzz_folder(), arena.error);
    if (tokenizer) use(tokenizer, text, arena.error);
    tn_tokenizer_free(tokenizer);
    fuzz_check_outcome(arena.error, fuzz_folder());
    tn_arena_free(&arena);
    return 0;
}
