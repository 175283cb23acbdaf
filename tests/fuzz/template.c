// A chat template, rendered on a chat in which the assistant's turns are then found. The chat may follow, as JSON.
#include <stdlib.h>

#include "host/chat/turns.h"
#include "tests/fuzz/fuzz.h"

static const char usual_chat[] =
    "{\"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"a\": [1, 0.5, null, true]}}}], \"messages\": ["
    "{\"role\": \"system\", \"content\": \" Be brief. \"}, {\"role\": \"user\", \"content\": \"h\xc3\xa9?\"},"
    "{\"role\": \"assistant\", \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": \"{}\"}}]},"
    "{\"role\": \"tool\", \"content\": \"1\"}, {\"role\": \"assistant\", \"content\": \"\"}]}";

static bool is_utf8(tn_slice text) {
    return tn_check_utf8(&(tn_text){.text = text.at, .bytes = text.bytes}, &(tn_error){0}) == TN_OK;
}

static void find_turns(tn_arena *arena, tn_renderer *renderer, const tn_conversation *chat, tn_rendered *whole) {
    tn_turn_style style = {0};
    if (tn_turns_learn(arena, renderer, false, &style) != TN_OK) return;
    tn_tokenizer *tokenizer = tn_tokenizer_built_in(false, NULL, &(bool){0}, arena->error);
    uint8_t *flags = tn_arena_allocate(arena, whole->text.count, 1);
    if (tokenizer && flags)
        (void)tn_turns_find(&style, renderer, tokenizer, chat, whole, flags, arena->error); // it stays
    tn_tokenizer_free(tokenizer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tn_slice input = {(const char *)data, (int64_t)size};
    const tn_slice source = fuzz_part(&input);
    if (!is_utf8(source)) return 0; // as both files that hold templates are checked to be
    tn_arena arena = {.error = &(tn_error){0}};
    json_t *tokens = json_pack("{ss}", "eos_token", "</s>");
    tn_renderer renderer = {tn_jinja_parse(&arena, source), tokens, .is_tight = true};
    tn_conversation chat = {0};
    tn_rendered whole = {0};
    if (renderer.syntax &&
        tn_conversation_read(&(tn_chat){.json = input.bytes ? tn_keep(&arena, input).at : usual_chat}, &chat,
                             arena.error) == TN_OK &&
        tn_conversation_render(&chat, &renderer, (int64_t)json_array_size(tn_conversation_messages(&chat)), false,
                               &whole, arena.error) == TN_OK) {
        FUZZ_REQUIRE(is_utf8(tn_pile_text(&whole.text)));
        find_turns(&arena, &renderer, &chat, &whole);
    }
    fuzz_check_outcome(arena.error, "");
    tn_rendered_free(&whole);
    tn_conversation_free(&chat);
    json_decref(tokens);
    tn_arena_free(&arena);
    return 0;
}
