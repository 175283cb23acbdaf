// A chat template, parsed and then rendered on a short chat.
#include <stdlib.h>

#include "host/chat/jinja_render.h"
#include "tests/fuzz/fuzz.h"

static void define_chat(tn_rendering *job) {
    static const char *const turns[][2] = {{"system", " Be brief. "}, {"user", "h\xc3\xa9?"}, {"assistant", ""}};
    tn_value *messages = tn_jinja_allocate(job, TN_COUNT(turns), sizeof *messages);
    for (int64_t i = 0; i < TN_COUNT(turns); i++) {
        messages[i] = tn_jinja_object(job, TN_VALUE_MAP);
        tn_jinja_put(job, messages[i], tn_slice_of("role"), tn_text_of(tn_slice_of(turns[i][0])));
        tn_jinja_put(job, messages[i], tn_slice_of("content"), tn_text_of(tn_slice_of(turns[i][1])));
    }
    tn_jinja_define(job, tn_slice_of("messages"), tn_sequence_of(TN_VALUE_LIST, messages, TN_COUNT(turns)));
    tn_jinja_define(job, tn_slice_of("eos_token"), tn_text_of(tn_slice_of("</s>")));
}

static bool is_utf8(tn_slice text) {
    return tn_check_utf8(&(tn_text){.text = text.at, .bytes = text.bytes}, &(tn_error){0}) == TN_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const tn_slice source = {(const char *)data, (int64_t)size};
    if (!is_utf8(source)) return 0; // as both files that hold templates are checked to be
    tn_arena arena = {.error = &(tn_error){0}};
    const tn_syntax *syntax = tn_jinja_parse(&arena, source);
    if (syntax) {
        tn_rendering job = {.arena = &arena, .budget = 1 << 18};
        define_chat(&job);
        if (tn_jinja_render(&job, syntax) == TN_OK) FUZZ_REQUIRE(is_utf8(tn_pile_text(&job.output)));
        free(job.output.items);
    }
    fuzz_check_outcome(arena.error, "");
    tn_arena_free(&arena);
    return 0;
}
