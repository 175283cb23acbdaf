#include "host/export/folder.h"

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"

typedef struct weights_file {
    const tn_export_feed *feed;
    const tn_stored *tensors; // in the file's type. Each one's data is the feed's tensor
    tn_arena *arena;
    tn_dtype dtype;
    FILE *stream;
    tn_error *error;
} weights_file;

static tn_status write_converted(const tn_stored *stored, const void *values, void *context) {
    enum { PIECE = 4096 };
    const weights_file *file = context;
    if (stored->tensor.dtype == TN_I64) {
        fwrite(values, sizeof(int64_t), (size_t)stored->tensor.count, file->stream);
        return TN_OK;
    }
    for (int64_t done = 0; done < stored->tensor.count; done += PIECE) {
        const int64_t count = tn_min(PIECE, stored->tensor.count - done);
        float piece[PIECE];
        tn_convert(piece, file->dtype, (const char *)values + done * (int64_t)sizeof(float), TN_F32, count);
        for (int64_t i = 0; file->dtype == TN_F16 && i < count; i++)
            if (!isfinite(tn_load(piece, TN_F16, i)))
                return tn_refuse(file->error, "%s has values beyond the range of fp16; choose bf16 or fp32",
                                 stored->name);
        fwrite(piece, (size_t)tn_dtype_size(file->dtype), (size_t)count, file->stream);
    }
    return TN_OK;
}

static tn_status write_tensors(FILE *stream, const void *content, tn_error *error) {
    weights_file file = *(const weights_file *)content;
    file.stream = stream;
    file.error = error;
    int64_t bytes;
    const char *header = tn_safetensors_header(file.arena, file.tensors, &bytes);
    if (!header) return tn_failure(error);
    fwrite(header, 1, (size_t)bytes, stream);
    for (const tn_stored *stored = file.tensors; stored && !ferror(stream); stored = stored->next)
        TN_TRY(tn_export_feed_use(file.feed, stored->data, write_converted, &file));
    return TN_OK;
}

static tn_status state_type(tn_arena *arena, const char *folder, tn_dtype dtype) {
    const char *path = tn_path_join(arena, folder, "config.json");
    const char *type = dtype == TN_F32 ? "float32" : dtype == TN_BF16 ? "bfloat16" : "float16";
    json_t *config = tn_json_read(arena, path);
    if (!config) return tn_failure(arena->error);
    json_object_set_new(config, "dtype", json_string(type));
    json_object_set_new(config, "torch_dtype", json_string(type));
    return tn_json_write(arena, path, config);
}

tn_status tn_folder_write_weights(tn_arena *arena, const char *folder, const tn_export_feed *feed, tn_dtype dtype,
                                  int64_t shard_bytes) {
    tn_stored *tensors = NULL, **end = &tensors;
    for (const tn_stored *stored = feed->tensors; stored; stored = stored->next, end = &(*end)->next) {
        if (!(*end = tn_arena_allocate(arena, 1, sizeof **end))) return TN_FAILED;
        **end = (tn_stored){stored->name, .tensor = stored->tensor, .data = stored};
        if (stored->tensor.dtype != TN_I64) (*end)->tensor.dtype = dtype;
    }
    tn_shards shards;
    TN_TRY(state_type(arena, folder, dtype));
    TN_TRY(tn_shards_split(arena, TN_MODEL_WEIGHTS, tensors, shard_bytes, &shards));
    for (const tn_shard_file *shard = shards.items; shard < shards.items + shards.count; shard++)
        TN_TRY(tn_write_file(arena, tn_path_join(arena, folder, shard->name), write_tensors,
                             &(weights_file){feed, shard->tensors, arena, .dtype = dtype}));
    return tn_shards_write_index(arena, folder, &shards);
}
