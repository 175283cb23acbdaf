// model.safetensors or else a second shard, the index of shards, the first shard, and config.json.
#include "host/formats/model_folder.h"

#include <sys/stat.h>

#include "host/base/files.h"
#include "host/formats/bitsandbytes.h"
#include "host/formats/config_keys.h"
#include "host/formats/json.h"
#include "host/formats/rope_keys.h"
#include "tests/fuzz/fuzz.h"

static void check_within_file(const tn_stored *stored) {
    struct stat about;
    int64_t count = 1;
    for (int32_t i = 0; i < stored->tensor.rank; i++) count *= stored->tensor.shape[i];
    FUZZ_REQUIRE(count == stored->tensor.count && stat(stored->file, &about) == 0);
    FUZZ_REQUIRE(stored->offset >= 8 && stored->offset + count * tn_dtype_size(stored->tensor.dtype) <= about.st_size);
    if (count) tn_load(stored->data, stored->tensor.dtype, count - 1);
}

static void read_weights(tn_arena *arena) {
    tn_stored *tensors = NULL;
    if (tn_folder_read_weights(arena, fuzz_folder(), &tensors) != TN_OK) return;
    for (const tn_stored *stored = tensors; stored; stored = stored->next) check_within_file(stored);
    const tn_stored *codes = tn_stored_find(tensors, "w");
    const tn_4_bit_parts parts = codes ? tn_4_bit_take(&tensors, codes) : (tn_4_bit_parts){0};
    tn_4_bit_matrix matrix;
    if (!parts.state || tn_4_bit_read(arena, codes, &parts, &matrix) != TN_OK) return;
    const int64_t last = matrix.outputs * matrix.inputs - 1;
    FUZZ_REQUIRE(last >> matrix.shift < parts.scales->tensor.count &&
                 last / 2 < codes->tensor.count * tn_dtype_size(codes->tensor.dtype));
}

static void read_config(tn_arena *arena, const char *path) {
    static const char keys[] = "a:flag|b:integer?|c:integers?|d:number|e:text|f:texts|g:mapping|h:names|i*:ids|j:flag="
                               "true|" TN_UNIMPLEMENTED_KEYS;
    json_t *config = tn_json_read(arena, path);
    const tn_node *tree = config ? tn_json_to_node(arena, config, (tn_origin){path, NULL}) : NULL;
    json_t *back = tree ? tn_json_from_node(tree) : NULL;
    FUZZ_REQUIRE(json_object_size(back) == json_object_size(config));
    if (tree) tn_config_keys_convert(arena, keys, tree, config);
    const tn_node *given = tn_node_find(tree, "given");
    if (given && given->kind == TN_NODE_MAP) tn_rope_overrides(arena, tree, given);
    json_decref(back);
    json_decref(config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tn_slice input = {(const char *)data, (int64_t)size};
    tn_arena arena = {.error = &(tn_error){0}};
    const tn_slice weights = fuzz_part(&input), index = fuzz_part(&input);
    fuzz_optional_file(&arena, "model.safetensors", index.bytes ? tn_slice_of("") : weights);
    fuzz_optional_file(&arena, "2", index.bytes ? weights : tn_slice_of(""));
    fuzz_optional_file(&arena, "model.safetensors.index.json", index);
    fuzz_optional_file(&arena, "1", fuzz_part(&input));
    const char *config = fuzz_file(&arena, "config.json", fuzz_part(&input));
    read_weights(&arena);
    fuzz_check_outcome(arena.error, fuzz_folder());
    arena.error->status = TN_OK;
    read_config(&arena, config);
    fuzz_check_outcome(arena.error, config);
    tn_arena_free(&arena);
    return 0;
}
