// A byte that chooses the dataset and the tokenizer, then a file of plain text, JSONL or CSV.
#include <tenter/model_config.h>

#include "host/base/encoding.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stand_in.h"

extern const tn_plugin fuzz_text, fuzz_jsonl, fuzz_csv;

enum {
    OF_RECORDS = 1 << 0,
    OTHER_OPTIONS = 1 << 1,
    OF_BYTES = 1 << 2,
    LONG = 7 << 3, // other values of these bits choose a task
    AS_A_TABLE = 1 << 6,
    BEST_FIT = 1 << 7
};

static tn_tokenizer *chat_tokenizer(tn_arena *arena) {
    static const char merges[] =
        "{\"pre_tokenizer\": {\"type\": \"Metaspace\", \"replacement\": \"_\", \"prepend_scheme\": \"first\"},"
        " \"added_tokens\": [{\"content\": \"<|im_start|>assistant\\n\"}, {\"content\": \"<|im_end|>\"},"
        " {\"content\": \"<|im_start|>\"}],"
        " \"model\": {\"vocab\": {\"?\": 0, \"_\": 1, \"a\": 2, \"aa\": 3, \"_aa\": 4}, \"unk_token\": \"?\","
        " \"merges\": [\"a a\", \"_ aa\"]}}";
    static const char config[] = "{\"eos_token\": \"<|im_end|>\", \"chat_template\": \"{% for m in messages %}"
                                 "<|im_start|>{{ m.role }}\\n{{ m.content }}<|im_end|>{% endfor %}\"}";
    static tn_tokenizer *made;
    if (made) return made;
    fuzz_file(arena, "tokenizer.json", tn_slice_of(merges));
    fuzz_file(arena, "tokenizer_config.json", tn_slice_of(config));
    FUZZ_REQUIRE(made = tn_tokenizer_open(fuzz_folder(), arena->error));
    return made;
}

// Repeated past the end of the first block and of the first stretches.
static tn_slice lengthen(tn_arena *arena, tn_slice part) {
    const int64_t bytes = part.bytes ? tn_round_up(TN_TEXT_BLOCK + 64, part.bytes) : 0;
    char *whole = tn_arena_allocate(arena, bytes, 1);
    for (int64_t at = 0; at < bytes; at += part.bytes) memcpy(whole + at, part.at, (size_t)part.bytes);
    return (tn_slice){whole, bytes};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const options[] = {"{path: a, seq_len: 3}", "{path: a, seq_len: 9}",
                                          "{path: [a, a], seq_len: 40, keep_crlf: true, cached_tokens: 0}",
                                          "{path: [a, a], seq_len: 40, packing: true}"};
    static const char best_fit[] =
        "{path: [a, a], seq_len: 70, packing: true, packing_strategy: bfd, columns: {text: body}}";
    static const char *const tasks[8] = {NULL, TN_MASKED_LM, TN_SEQUENCE_CLASSIFICATION, TN_TOKEN_CLASSIFICATION};
    tn_slice input = {(const char *)data, (int64_t)size};
    tn_arena arena = {.error = &(tn_error){0}};
    const uint8_t choice = fuzz_choice(&input);
    fuzz_file(&arena, "a", (choice & LONG) == LONG && !(choice & OF_RECORDS) ? lengthen(&arena, input) : input);
    const tn_plugin *reader = !(choice & OF_RECORDS) ? &fuzz_text : choice & AS_A_TABLE ? &fuzz_csv : &fuzz_jsonl;
    fuzz_dataset(reader,
                 choice & OF_RECORDS && choice & BEST_FIT ? best_fit : options[choice & (OF_RECORDS | OTHER_OPTIONS)],
                 choice & OF_BYTES ? NULL : chat_tokenizer(&arena), tasks[(choice & LONG) >> 3], arena.error);
    fuzz_check_outcome(arena.error, fuzz_folder());
    tn_arena_free(&arena);
    return 0;
}
