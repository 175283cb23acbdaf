// A byte that chooses the format, then one or two files: IDX, token shards, arrays, or a plugin's ELF.
#include "host/loader/elf_file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stand_in.h"

extern const tn_plugin fuzz_idx, fuzz_tokens, fuzz_arrays;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct {
        const tn_plugin *plugin;
        const char *options;
    } formats[] = {{&fuzz_idx, "{images: a, labels: b}"},
                   {&fuzz_tokens, "{path: [a, b, a], seq_len: 5}"},
                   {&fuzz_tokens, "{path: [b, a], seq_len: 1, dtype: uint32}"},
                   {&fuzz_arrays, "{path: a}"},
                   {NULL, NULL}};
    tn_slice input = {(const char *)data, (int64_t)size};
    tn_arena arena = {.error = &(tn_error){0}};
    const int64_t chosen = fuzz_choice(&input) % TN_COUNT(formats);
    const char *first = fuzz_file(&arena, "a", fuzz_part(&input));
    fuzz_file(&arena, "b", fuzz_part(&input));
    tn_elf_symbol *symbols;
    int64_t count = 0;
    if (formats[chosen].plugin)
        fuzz_dataset(formats[chosen].plugin, formats[chosen].options, NULL, NULL, arena.error);
    else if (tn_elf_symbols(&arena, first, &symbols, &count) != TN_OK)
        tn_locate(arena.error, "%s", first);
    else
        for (int64_t i = 0; i < count; i++) FUZZ_REQUIRE(strlen(symbols[i].name) < size);
    fuzz_check_outcome(arena.error, fuzz_folder());
    tn_arena_free(&arena);
    return 0;
}
