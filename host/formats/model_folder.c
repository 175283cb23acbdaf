#include "host/formats/model_folder.h"

#include <strings.h>

#include "host/base/console.h"
#include "host/base/encoding.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/formats/json.h"

enum { MOST_MIB = 128 };

static const struct {
    const char *name;
    tn_side_files kind;
} side_files[] = {
    {"tokenizer.json", TN_TOKENIZER_FILES},
    {"tokenizer_config.json", TN_TOKENIZER_FILES},
    {"tokenizer.model", TN_TOKENIZER_FILES},
    {"special_tokens_map.json", TN_TOKENIZER_FILES},
    {"added_tokens.json", TN_TOKENIZER_FILES},
    {"vocab.json", TN_TOKENIZER_FILES},
    {"vocab.txt", TN_TOKENIZER_FILES},
    {"sentencepiece.bpe.model", TN_TOKENIZER_FILES},
    {"merges.txt", TN_TOKENIZER_FILES},
    {"chat_template.jinja", TN_TOKENIZER_FILES},
    {"chat_template.json", TN_TOKENIZER_FILES},
    {"generation_config.json", TN_PROCESSING_FILES},
    {"preprocessor_config.json", TN_PROCESSING_FILES},
    {"processor_config.json", TN_PROCESSING_FILES},
};

json_t *tn_folder_read_config(tn_arena *arena, const char *folder) {
    json_t *config = tn_json_read(arena, tn_path_join(arena, folder, "config.json"));
    if (json_object_size(json_object_get(config, "auto_map")))
        tn_say(
            "warning: %s/config.json: auto_map names code of the model's own, which is not run; the model is that of "
            "its model_type, as in transformers without trust_remote_code",
            folder);
    return config;
}

tn_status tn_folder_check_name(const char *path, tn_error *error) {
    static const char *const formats[] = {".ggml", ".safetensors", ".bin", ".pt",  ".pth", ".ckpt", ".onnx",
                                          ".h5",   ".tflite",      ".npz", ".zip", ".tar", ".gz",   ".tgz"};
    const char *extension = strrchr(path, '.');
    for (int64_t i = 0; extension && i < TN_COUNT(formats); i++)
        if (strcasecmp(extension, formats[i]) == 0)
            return tn_refuse(error,
                             "%s: writing a %s file is not implemented, only a transformers folder or a .gguf file; "
                             "choose another name, or end this one with / if you mean a folder",
                             path, formats[i]);
    return TN_OK;
}

tn_status tn_folder_read_weights(tn_arena *arena, const char *folder, tn_stored **tensors) {
    if (tn_shards_exist(arena, folder, TN_MODEL_WEIGHTS))
        return tn_shards_read(arena, folder, TN_MODEL_WEIGHTS, tensors);
    if (tn_path_exists(tn_path_join(arena, folder, "pytorch_model.bin")) ||
        tn_path_exists(tn_path_join(arena, folder, "pytorch_model.bin.index.json")))
        return tn_refuse(
            arena->error,
            "%s holds its weights only as a pickle; convert it to safetensors by loading it in transformers "
            "with from_pretrained and writing it with save_pretrained",
            folder);
    return tn_refuse(arena->error, "%s has no model.safetensors", folder);
}

// Text is passed on as plain UTF-8 and strict JSON, which is all that transformers reads.
static const void *read_side_file(tn_arena *arena, const char *path, int64_t *bytes) {
    if (tn_word_in(path, "*.json")) return tn_json_read_text(arena, path, bytes);
    if (tn_word_in(path, "*.jinja")) return tn_read_text(arena, path, MOST_MIB, bytes);
    const void *content = tn_arena_map(arena, path, bytes);
    if (!content || *bytes <= (int64_t)MOST_MIB << 20) return content;
    return tn_refuse_null(arena->error, "%s is larger than the limit for such a file, %d MiB", path, MOST_MIB);
}

tn_status tn_folder_read_side_files(tn_arena *arena, const char *folder, tn_side_files which, tn_side_file **files) {
    tn_arena mapped = {.error = arena->error};
    for (int64_t i = 0; i < TN_COUNT(side_files); i++) {
        const char *path = tn_path_join(&mapped, folder, side_files[i].name);
        const tn_side_file *earlier = *files;
        while (earlier && earlier->name != side_files[i].name) earlier = earlier->next;
        if (side_files[i].kind != which || earlier || !tn_path_is_listed(path)) continue;
        int64_t bytes;
        const void *content = read_side_file(&mapped, path, &bytes);
        tn_side_file *file = content ? tn_arena_allocate(arena, 1, (int64_t)sizeof *file + bytes) : NULL;
        if (!file) break;
        *file = (tn_side_file){side_files[i].name, memcpy(file + 1, content, (size_t)bytes), bytes, *files};
        *files = file;
    }
    tn_arena_free(&mapped);
    return arena->error->status;
}
