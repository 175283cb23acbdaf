#include "host/tokenizer/tokenizer.h"

#include <pthread.h>
#include <stdlib.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/chat/chat.h"
#include "host/formats/json.h"
#include "kernels/random.h"
#include "tests/unit/unit.h"

enum { A, B, AB, SPACE, C3, A9, END, TURN_END, TEXT_BYTES = 3000, ROUNDS = 200 };

static void write_json(tn_arena *arena, const char *folder, const char *name, const char *text) {
    char *json = tn_arena_format(arena, "%s", text);
    for (char *quote = json; (quote = strchr(quote, '`'));) *quote = '"';
    ASSERT_OK(tn_json_write(arena, tn_path_join(arena, folder, name), json_loads(json, 0, NULL)), arena->error);
}

static tn_tokenizer *open_small(tn_error *error) {
    tn_arena arena = {.error = error};
    char *folder = mkdtemp(tn_arena_format(&arena, "%s/tenter-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp"));
    ck_assert_ptr_nonnull(folder);
    write_json(&arena, folder, "tokenizer.json",
               "{`model`: {`vocab`: {`a`: 0, `b`: 1, `ab`: 2, ` `: 3, `<0xC3>`: 4, `<0xA9>`: 5}, `merges`: [`a b`]},"
               " `added_tokens`: [{`content`: `</s>`}, {`content`: `<|im_end|>`}],"
               " `pre_tokenizer`: {`type`: `Split`, `pattern`: {`Regex`: ` +`}, `behavior`: `Isolated`},"
               " `decoder`: {`type`: `Sequence`, `decoders`: [{`type`: `ByteFallback`}, {`type`: `Fuse`},"
               "                                              {`type`: `Strip`, `content`: ` `, `start`: 1}]}}");
    write_json(&arena, folder, "tokenizer_config.json",
               "{`eos_token`: `</s>`, `chat_template`:"
               " `{% for m in messages %}<|im_start|>{{ m.role }}\\n{{ m.content }}<|im_end|>{% endfor %}`}");
    tn_tokenizer *tokenizer = tn_tokenizer_open(folder, error);
    tn_discard_folder(folder);
    tn_arena_free(&arena);
    ASSERT_OK(error->status, error);
    return tokenizer;
}

TEST_EACH(decoding_holds_back_half_a_character_and_drops_only_a_texts_first_space, 2) {
    const bool continues = _i;
    const struct {
        int32_t id;
        const char *text;
    } steps[] = {{SPACE, continues ? " " : ""}, {SPACE, " "}, {C3, ""}, {A9, "é"}, {99, ""}, {C3, ""},
                 {AB, "\xef\xbf\xbd\x61\x62"},  {C3, ""}};
    tn_error error = {0};
    tn_tokenizer *tokenizer = open_small(&error);
    tn_decoder *decoder = tn_decoder_new(tokenizer, continues, &error);
    int64_t bytes;
    for (int64_t i = 0; i < TN_COUNT(steps); i++) {
        ck_assert_str_eq(tn_decoder_add(decoder, steps[i].id, &bytes, &error), steps[i].text);
        ck_assert_int_eq(bytes, strlen(steps[i].text));
    }
    ck_assert_str_eq(tn_decoder_finish(decoder, &bytes, &error), "\xef\xbf\xbd");
    tn_decoder_free(decoder);
    tn_tokenizer_free(tokenizer);
}

TEST(generation_stops_at_the_end_of_text_and_in_a_chat_at_the_end_of_a_turn) {
    tn_error error = {0};
    tn_tokenizer *tokenizer = open_small(&error);
    ck_assert_int_eq(tn_tokenizer_end(tokenizer), END);
    ck_assert(tn_tokenizer_stops(tokenizer).count == 1 && tn_tokenizer_stops(tokenizer).items[0] == END);
    tn_ids ids;
    tn_chat_template *template = tn_chat_template_new(tokenizer, &error);
    ck_assert_int_eq(tn_chat_turn_end(template), -1);
    ASSERT_OK(tn_chat_encode_prompt(template, &(tn_text){.text = "ab", .bytes = 2}, &ids, &error), &error);
    ck_assert_int_eq(tn_chat_turn_end(template), TURN_END);
    tn_chat_template_free(template);
    free(ids.items);
    tn_tokenizer_free(tokenizer);
}

typedef struct worker {
    tn_tokenizer *tokenizer;
    tn_random random;
    int wrong;
} worker;

static void *encode_random_texts(void *context) {
    worker *own = context;
    for (int round = 0; round < ROUNDS; round++) {
        char text[TEXT_BYTES + 1] = "";
        int32_t wanted[TEXT_BYTES];
        int64_t count = 0;
        for (int at = 0; at < TEXT_BYTES; at++) text[at] = "aabb "[tn_random_bits(&own->random) % 5];
        for (const char *at = text; *at; at += wanted[count++] == AB ? 2 : 1)
            wanted[count] = *at == ' ' ? SPACE : *at == 'b' ? B : at[1] == 'b' ? AB : A;
        tn_ids ids;
        tn_tokenizer_encode(own->tokenizer, &(tn_text){.text = text, .bytes = TEXT_BYTES}, 0, &ids, &(tn_error){0});
        own->wrong += ids.count != count || memcmp(ids.items, wanted, (size_t)count * sizeof *wanted) != 0;
        free(ids.items);
    }
    return NULL;
}

TEST(two_threads_can_share_a_tokenizer) {
    tn_tokenizer *tokenizer = open_small(&(tn_error){0});
    worker one = {tokenizer, {1, 0}, 0}, other = {tokenizer, {2, 0}, 0};
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, encode_random_texts, &other), 0);
    encode_random_texts(&one);
    pthread_join(thread, NULL);
    ck_assert_int_eq(one.wrong + other.wrong, 0);
    tn_tokenizer_free(tokenizer);
}
