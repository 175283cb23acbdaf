#include "host/checkpoint/convert.h"

#include <unistd.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/base/scalar.h"
#include "host/checkpoint/store.h"
#include "host/formats/json.h"
#include "host/formats/safetensors.h"

// Each tensor's data is fp32, and its dtype what that is to become.
static tn_status write_converted(FILE *stream, const void *tensors, tn_error *error) {
    enum { PIECE = 4096 };
    TN_TRY(tn_safetensors_write_header(stream, tensors, error));
    for (const tn_stored *stored = tensors; stored && !ferror(stream); stored = stored->next) {
        const tn_dtype dtype = stored->tensor.dtype;
        for (int64_t done = 0; done < stored->tensor.count; done += PIECE) {
            const int64_t count = tn_min(PIECE, stored->tensor.count - done);
            float piece[PIECE];
            tn_convert(piece, dtype, (const char *)stored->data + done * (int64_t)sizeof(float), TN_F32, count);
            for (int64_t i = 0; dtype == TN_F16 && i < count; i++)
                if (!isfinite(tn_load(piece, dtype, i)))
                    return tn_refuse(error, "%s has values beyond the range of fp16; choose bf16 or fp32",
                                     stored->name);
            fwrite(piece, (size_t)tn_dtype_size(dtype), (size_t)count, stream);
        }
        tn_stored_forget(stored);
    }
    return TN_OK;
}

// What a plugin had stand in for the weights, such as their moving average, does so here too.
static tn_status write_weights(tn_arena *arena, const char *folder, const char *checkpoint, const json_t *record,
                               tn_dtype dtype) {
    const json_t *stand_in = json_object_get(json_object_get(record, "stand_ins"), "export");
    const char *plugin = json_string_value(json_object_get(stand_in, "plugin")),
               *state = json_string_value(json_object_get(stand_in, "state"));
    tn_stored *weights = NULL, *states = NULL;
    TN_TRY(tn_safetensors_read(arena, tn_path_join(arena, checkpoint, "model.safetensors"), &weights));
    if (plugin && state) {
        tn_say("the weights are \"%s\" of %s", state, plugin);
        TN_TRY(tn_safetensors_read(arena, tn_path_join(arena, checkpoint, TN_STATE_FILE), &states));
    }
    for (tn_stored *weight = weights; weight; weight = weight->next) {
        const tn_stored *other =
            states ? tn_stored_find(states, tn_state_name(arena, plugin, state, weight->name)) : NULL;
        const tn_stored *source = other ? other : weight;
        if (source->tensor.dtype != TN_F32 || source->tensor.count != weight->tensor.count)
            return tn_refuse(arena->error, "%s: %s is not an fp32 parameter", source->file, source->name);
        weight->data = source->data;
        weight->tensor.dtype = dtype;
    }
    return arena->error->status == TN_OK
               ? tn_write_file(arena, tn_path_join(arena, folder, "model.safetensors"), write_converted, weights)
               : tn_failure(arena->error);
}

static tn_status write_folder(tn_arena *arena, const char *folder, const char *checkpoint, const json_t *record,
                              tn_dtype dtype) {
    const json_t *names = json_object_get(record, "model_files");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && !strchr(name, '/'))
            TN_TRY(tn_copy_file(arena, tn_path_join(arena, folder, name), tn_path_join(arena, checkpoint, name)));
    }
    const char *path = tn_path_join(arena, folder, "config.json"), *type = dtype == TN_F32    ? "float32"
                                                                           : dtype == TN_BF16 ? "bfloat16"
                                                                                              : "float16";
    json_t *config = tn_json_read(arena, path);
    if (!config) return tn_failure(arena->error);
    json_object_set_new(config, "dtype", json_string(type));
    json_object_set_new(config, "torch_dtype", json_string(type));
    TN_TRY(tn_json_write(arena, path, config));
    return write_weights(arena, folder, checkpoint, record, dtype);
}

static json_t *open_source(tn_arena *arena, const char *source, const char **checkpoint) {
    const char *inner = tn_path_join(arena, source, TN_STORE_FOLDER);
    json_t *record = NULL;
    if (!tn_path_is_folder(source)) return tn_refuse_null(arena->error, "%s is not a folder", source);
    if (tn_path_exists(tn_path_join(arena, source, TN_RECORD_FILE))) return tn_store_open(arena, *checkpoint = source);
    if (tn_store_open_newest(arena, tn_path_is_folder(inner) ? inner : source, checkpoint, &record) != TN_OK)
        return NULL;
    return record ? record : tn_refuse_null(arena->error, "%s is not a checkpoint, and holds no whole one", source);
}

tn_status tn_checkpoint_convert(tn_arena *arena, const char *folder, const char *source, tn_dtype dtype) {
    tn_entry_name *entries;
    TN_TRY(tn_list_folder(arena, folder, false, &entries));
    if (entries) return tn_refuse(arena->error, "%s is not empty; choose a new folder", folder);
    const char *checkpoint, *partial = tn_arena_format(arena, "%s.partial-%d", folder, (int)getpid());
    json_t *record = partial ? open_source(arena, source, &checkpoint) : NULL;
    if (!record) return tn_failure(arena->error);
    if (tn_make_folder(arena, partial) == TN_OK && write_folder(arena, partial, checkpoint, record, dtype) == TN_OK &&
        tn_move(arena, folder, partial) == TN_OK)
        tn_say("wrote %s from %s", folder, checkpoint);
    tn_discard_folder(partial);
    json_decref(record);
    return arena->error->status;
}
