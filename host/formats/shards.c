#include "host/formats/shards.h"

#include <inttypes.h>

#include "host/base/files.h"
#include "host/base/words.h"
#include "host/formats/json.h"

static const char *index_of(tn_arena *arena, const char *folder, const char *name) {
    return tn_path_join(arena, folder, tn_arena_format(arena, "%s" TN_INDEX_SUFFIX, name));
}

static tn_status name_shards(tn_arena *arena, tn_shards *shards) {
    const int stem = (int)(strlen(shards->name) - strlen(".safetensors"));
    for (int64_t i = 0; i < shards->count; i++)
        shards->items[i].name = shards->count == 1
                                    ? shards->name
                                    : tn_arena_format(arena, "%.*s-%05" PRId64 "-of-%05" PRId64 ".safetensors", stem,
                                                      shards->name, i + 1, shards->count);
    return arena->error->status;
}

tn_status tn_shards_split(tn_arena *arena, const char *name, tn_stored *tensors, int64_t most_bytes,
                          tn_shards *shards) {
    int64_t count = 1;
    for (const tn_stored *stored = tensors; stored; stored = stored->next) count++;
    *shards = (tn_shards){name, tn_arena_allocate(arena, count, sizeof(tn_shard_file)), 0};
    if (!shards->items) return TN_FAILED;
    tn_shard_file open = {0};
    for (tn_stored *stored, **end = &open.tensors; (stored = tensors);) {
        const int64_t bytes = tn_stored_bytes(stored);
        tensors = stored->next;
        stored->next = NULL;
        if (bytes > most_bytes) {
            shards->items[shards->count++] = (tn_shard_file){NULL, stored, bytes};
            continue;
        }
        if (open.bytes + bytes > most_bytes) {
            shards->items[shards->count++] = open;
            open = (tn_shard_file){0};
            end = &open.tensors;
        }
        *end = stored;
        end = &stored->next;
        open.bytes += bytes;
    }
    if (open.tensors || !shards->count) shards->items[shards->count++] = open;
    return name_shards(arena, shards);
}

// The only buffers that models have are batch norm's, which a file tells by PyTorch's names for them.
static bool is_parameter(const tn_stored *stored) {
    const char *dot = strrchr(stored->name, '.');
    return !dot || !tn_word_in(dot + 1, "running_mean|running_var|num_batches_tracked");
}

tn_status tn_shards_write_index(tn_arena *arena, const char *folder, const tn_shards *shards) {
    if (shards->count == 1) return TN_OK;
    json_t *map = json_object();
    json_int_t total = 0, parameters = 0;
    bool whole = true;
    for (const tn_shard_file *shard = shards->items; shard < shards->items + shards->count; shard++)
        for (const tn_stored *stored = shard->tensors; stored; stored = stored->next) {
            whole &= json_object_set_new(map, stored->name, json_string(shard->name)) == 0;
            total += tn_stored_bytes(stored);
            parameters += is_parameter(stored) ? stored->tensor.count : 0;
        }
    json_t *metadata = strcmp(shards->name, TN_MODEL_WEIGHTS) == 0
                           ? json_pack("{s:I,s:I}", "total_parameters", parameters, "total_size", total)
                           : json_pack("{s:I}", "total_size", total);
    json_t *index = whole ? json_pack("{s:O,s:O}", "metadata", metadata, "weight_map", map) : NULL;
    json_decref(metadata);
    json_decref(map);
    return tn_json_write(arena, index_of(arena, folder, shards->name), index);
}

// `shards` is a set of the names that have been read.
static tn_status read_shard(tn_arena *arena, const char *folder, const char *name, const json_t *map, json_t *shards,
                            tn_stored **tensors) {
    if (json_object_get(shards, name)) return TN_OK;
    if (json_object_set_new(shards, name, json_true())) return tn_fail(arena->error, "out of memory");
    const tn_stored *earlier = *tensors;
    TN_TRY(tn_safetensors_read(arena, tn_path_join(arena, folder, name), tensors));
    // Otherwise the order of the index would choose between two tensors of one name.
    for (const tn_stored *stored = *tensors; stored != earlier; stored = stored->next) {
        const char *listed = json_string_value(json_object_get(map, stored->name));
        if (listed && strcmp(listed, name) != 0)
            return tn_refuse(arena->error, "%s holds %s, which the index puts in %s", stored->file, stored->name,
                             listed);
    }
    return TN_OK;
}

static tn_status read_shards(tn_arena *arena, const char *folder, const char *index, json_t *map, tn_stored **tensors) {
    if (!json_is_object(map)) return tn_refuse(arena->error, "%s has no weight_map", index);
    json_t *shards = json_object();
    tn_status status = TN_OK;
    for (void *entry = json_object_iter(map); entry && status == TN_OK; entry = json_object_iter_next(map, entry)) {
        const char *name = json_string_value(json_object_iter_value(entry));
        status = name && !strchr(name, '/') && !tn_word_in(name, "|.|..")
                     ? read_shard(arena, folder, name, map, shards, tensors)
                     : tn_refuse(arena->error, "%s: %s must be in a file of the same folder", index,
                                 json_object_iter_key(entry));
    }
    json_decref(shards);
    return status;
}

bool tn_shards_exist(tn_arena *arena, const char *folder, const char *name) {
    return tn_path_is_listed(tn_path_join(arena, folder, name)) || tn_path_is_listed(index_of(arena, folder, name));
}

tn_status tn_shards_read(tn_arena *arena, const char *folder, const char *name, tn_stored **tensors) {
    const char *single = tn_path_join(arena, folder, name), *index = index_of(arena, folder, name);
    if (tn_path_is_listed(single) || !tn_path_is_listed(index)) return tn_safetensors_read(arena, single, tensors);
    json_t *json = tn_json_read(arena, index);
    const tn_status status = json ? read_shards(arena, folder, index, json_object_get(json, "weight_map"), tensors)
                                  : tn_failure(arena->error);
    json_decref(json);
    return status;
}
