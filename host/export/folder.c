#include "host/export/folder.h"

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/formats/json.h"

typedef struct weights_file {
    const tn_feed *feed;
    tn_stored *header; // the feed's tensors, in the file's type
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
    TN_TRY(tn_safetensors_write_header(stream, file.header, error));
    for (const tn_stored *stored = file.feed->tensors; stored && !ferror(stream); stored = stored->next)
        TN_TRY(tn_feed_use(file.feed, stored, write_converted, &file));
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

tn_status tn_folder_write_weights(tn_arena *arena, const char *folder, const tn_feed *feed, tn_dtype dtype) {
    weights_file file = {feed, .dtype = dtype};
    tn_stored **end = &file.header;
    for (const tn_stored *stored = feed->tensors; stored; stored = stored->next, end = &(*end)->next) {
        if (!(*end = tn_arena_allocate(arena, 1, sizeof **end))) return TN_FAILED;
        **end = (tn_stored){stored->name, .tensor = stored->tensor};
        if (stored->tensor.dtype != TN_I64) (*end)->tensor.dtype = dtype;
    }
    TN_TRY(state_type(arena, folder, dtype));
    return tn_write_file(arena, tn_path_join(arena, folder, "model.safetensors"), write_tensors, &file);
}
