// A byte that chooses the options, then an image, preprocessor_config.json, config.json and processor_config.json.
#include <sanitizer/asan_interface.h>

#include "host/base/files.h"
#include "plugins/image-folder/image.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stand_in.h"

extern const tn_plugin fuzz_image_folder;

// An image within the limits may take seconds and a gigabyte, which would leave no time for others.
const char *__asan_default_options(void) { return "allocator_may_return_null=1:max_allocation_size_mb=24"; }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const options[] = {"", "size: 5", "size: 9, resample: lanczos, verify: true", "size: 3, std: 2"};
    const int orientation = exif_orientation(data, size); // which in a PNG lies behind a checksum
    FUZZ_REQUIRE(orientation >= 1 && orientation <= 8);
    tn_slice input = {(const char *)data, (int64_t)size};
    tn_arena arena = {.error = &(tn_error){0}};
    const char *chosen = options[fuzz_choice(&input) % TN_COUNT(options)];
    tn_make_folder(&arena, tn_path_join(&arena, fuzz_folder(), "photos/cat"));
    fuzz_file(&arena, "photos/cat/1.png", fuzz_part(&input));
    fuzz_optional_file(&arena, "preprocessor_config.json", fuzz_part(&input));
    fuzz_optional_file(&arena, "config.json", fuzz_part(&input));
    fuzz_optional_file(&arena, "processor_config.json", fuzz_part(&input));
    fuzz_dataset(&fuzz_image_folder, tn_arena_format(&arena, "{path: photos, workers: 1, %s}", chosen), NULL, NULL,
                 arena.error);
    if (!strstr(arena.error->message, "1.png does not fit in memory")) fuzz_check_outcome(arena.error, fuzz_folder());
    tn_arena_free(&arena);
    return 0;
}
