// An autotune_file, in which a key is looked up and then settled.
#include "kernels/cuda/autotune.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { KEY = 0xabc, OFFERED = 5 };
    tn_arena arena = {.error = &(tn_error){0}};
    const char *path = fuzz_file(&arena, "choices", (tn_slice){(const char *)data, (int64_t)size});
    int first, settled = OFFERED, again;
    if (tn_autotune_recall(path, KEY, &first, arena.error) == TN_OK) {
        // The first choice for a key stands, and a file that could be read still can.
        FUZZ_REQUIRE(tn_autotune_settle(path, KEY, &settled, "1 x 2 x 3", arena.error) == TN_OK);
        FUZZ_REQUIRE(settled == (first < 0 ? OFFERED : first));
        FUZZ_REQUIRE(tn_autotune_recall(path, KEY, &again, arena.error) == TN_OK && again == settled);
    }
    fuzz_check_outcome(arena.error, path);
    tn_arena_free(&arena);
    return 0;
}
