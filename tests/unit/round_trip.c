// Random texts come back from their ids, under each kind of tokenizer that loses nothing, with random merges.
#include <stdlib.h>
#include <utf8proc.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/formats/json.h"
#include "host/tokenizer/text.h"
#include "host/tokenizer/tokenizer.h"
#include "kernels/random.h"
#include "tests/unit/unit.h"

enum { BYTE_LEVEL, FALLBACK, BYTES, CHARACTERS, KINDS, CASES = 5 * KINDS, MERGES = 150, TEXTS = 100, LONGEST = 60 };

static int64_t below(tn_random *random, int64_t count) { return (int64_t)(tn_random_bits(random) % (uint64_t)count); }

// Any character but NUL, which `chars` refuses, and U+2581, which stands for a space.
static tn_text random_text(tn_arena *arena, tn_random *random) {
    static const char *const common[] = {"a",  "b",  "ab", " ",         " ",  "  ", "\n",    "\r\n",
                                         "'s", "12", "é",  "e\xcc\x81", "猫", "😀",  "<0x41>"};
    char *text = tn_arena_allocate(arena, LONGEST + 1, 8), *end = text;
    for (int64_t left = below(random, LONGEST); left > 0; left--) {
        const int32_t rare = 1 + (int32_t)below(random, below(random, 2) ? 0x300 : 0x10ffff);
        if (below(random, 8) || rare == 0x2581 || !utf8proc_codepoint_valid(rare))
            end = stpcpy(end, common[below(random, TN_COUNT(common))]);
        else
            end += utf8proc_encode_char(rare, (uint8_t *)end);
    }
    return (tn_text){.text = text, .bytes = end - text};
}

static void add_token(json_t *vocabulary, const char *token) {
    if (!json_object_get(vocabulary, token))
        json_object_set_new(vocabulary, token, json_integer((json_int_t)json_object_size(vocabulary)));
}

static json_t *random_model(tn_arena *arena, tn_random *random, bool byte_level) {
    const char *tokens[4 + MERGES] = {"a", "b", byte_level ? "Ġ" : "▁", "1"};
    json_t *vocabulary = json_object(), *merges = json_array();
    add_token(vocabulary, "<unk>");
    for (int byte = 0; byte < 256; byte++) {
        char spelt[8] = "";
        if (byte_level)
            utf8proc_encode_char(tn_byte_spelling((uint8_t)byte), (uint8_t *)spelt);
        else
            snprintf(spelt, sizeof spelt, "<0x%02X>", byte);
        add_token(vocabulary, spelt);
    }
    for (int64_t count = 0; count < TN_COUNT(tokens); count++) {
        if (!tokens[count]) {
            const char *left = tokens[below(random, 1 + below(random, count))], *right = tokens[below(random, 4)];
            tokens[count] = tn_arena_format(arena, "%s%s", left, right);
            json_array_append_new(merges, json_pack("[ss]", left, right));
        }
        add_token(vocabulary, tokens[count]);
    }
    return json_pack("{so so sb ss}", "vocab", vocabulary, "merges", merges, "byte_fallback", !byte_level, "unk_token",
                     "<unk>");
}

static tn_tokenizer *random_bpe(tn_arena *arena, tn_random *random, bool byte_level) {
    static const char of_bytes[] = "{\"pre_tokenizer\": {\"type\": \"ByteLevel\", \"add_prefix_space\": false},"
                                   " \"decoder\": {\"type\": \"ByteLevel\"}, \"added_tokens\": [{\"content\": \"😀\"}]}";
    static const char of_pieces[] =
        "{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"Prepend\", \"prepend\": \"▁\"},"
        "   {\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, \"content\": \"▁\"}]},"
        " \"decoder\": {\"type\": \"Sequence\", \"decoders\": ["
        "   {\"type\": \"Replace\", \"pattern\": {\"String\": \"▁\"}, \"content\": \" \"}, {\"type\": "
        "\"ByteFallback\"},"
        "   {\"type\": \"Fuse\"}, {\"type\": \"Strip\", \"content\": \" \", \"start\": 1}]}}";
    json_t *json = json_loads(byte_level ? of_bytes : of_pieces, 0, NULL);
    json_object_set_new(json, "model", random_model(arena, random, byte_level));
    char *folder = mkdtemp(tn_arena_format(arena, "%s/tenter-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp"));
    ASSERT_OK(tn_json_write(arena, tn_path_join(arena, folder, "tokenizer.json"), json), arena->error);
    tn_tokenizer *tokenizer = tn_tokenizer_open(folder, arena->error);
    tn_discard_folder(folder);
    return tokenizer;
}

// Gives the number of ids.
static int64_t check_round_trip(tn_tokenizer *tokenizer, const tn_text *text, tn_error *error) {
    tn_ids ids;
    tn_pile back = {0};
    ASSERT_OK(tn_tokenizer_encode(tokenizer, text, 0, &ids, error), error);
    tn_decoder *decoder = tn_decoder_new(tokenizer, false, error);
    for (int64_t i = 0; i <= ids.count; i++) {
        tn_slice piece;
        piece.at = i < ids.count ? tn_decoder_add(decoder, ids.items[i], &piece.bytes, error)
                                 : tn_decoder_finish(decoder, &piece.bytes, error);
        tn_pile_write(&back, piece, error);
    }
    ck_assert_msg(tn_same(tn_pile_text(&back), (tn_slice){text->text, text->bytes}), "\"%s\" came back as \"%.*s\"",
                  text->text, TN_QUOTED(tn_pile_text(&back)));
    tn_decoder_free(decoder);
    free(back.items);
    free(ids.items);
    return ids.count;
}

TEST_EACH(any_text_comes_back_from_its_ids, CASES) {
    const int kind = _i % KINDS;
    tn_arena arena = {.error = &(tn_error){0}};
    tn_random random = {(uint64_t)_i, 0};
    tn_tokenizer *tokenizer = kind < BYTES ? random_bpe(&arena, &random, kind == BYTE_LEVEL)
                                           : tn_tokenizer_built_in(kind == CHARACTERS, NULL, &(bool){0}, arena.error);
    ASSERT_OK(arena.error->status, arena.error);
    tn_text texts[TEXTS];
    for (int i = 0; i < TEXTS; i++) {
        texts[i] = random_text(&arena, &random);
        ASSERT_OK(tn_tokenizer_learn(tokenizer, &texts[i], arena.error), arena.error);
    }
    ASSERT_OK(tn_tokenizer_finish_learning(tokenizer, arena.error), arena.error);
    int64_t bytes = 0, ids = 0;
    for (int i = 0; i < TEXTS; i++) {
        bytes += texts[i].bytes;
        ids += check_round_trip(tokenizer, &texts[i], arena.error);
    }
    ck_assert(kind == BYTES ? ids == bytes : ids < bytes);
    tn_tokenizer_free(tokenizer);
    tn_arena_free(&arena);
}
