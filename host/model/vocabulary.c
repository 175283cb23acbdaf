#include "host/model/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/formats/adapter_folder.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"

// Names are compared by their ends, since a folder may leave out a prefix such as "transformer.".
static bool is_copy_of(const char *saved, const char *own) {
    static const char wrapped[] = ".base_layer.weight";
    if (!tn_word_in(own, "*.weight") || !tn_word_in(saved, "*.weight")) return false;
    const size_t module = strlen(own) - strlen(".weight"),
                 end = strlen(saved) - strlen(tn_word_in(saved, "*.base_layer.weight") ? wrapped : ".weight");
    return end > module && saved[end - module - 1] == '.' && strncmp(saved + end - module, own, module) == 0;
}

// PEFT's config does not say that the embedding was resized, but PEFT then saves it with the adapter. A file that
// cannot be read is reported when the weights are loaded.
static int64_t rows_in_adapter(const char *folder, const char *adapter, int64_t rows) {
    tn_arena files = {.error = &(tn_error){0}};
    tn_stored *base = NULL, *saved = NULL;
    int64_t found = rows;
    if (tn_folder_read_weights(&files, folder, &base) != TN_OK ||
        tn_safetensors_read(&files, tn_path_join(&files, adapter, TN_ADAPTER_WEIGHTS), &saved) != TN_OK)
        base = NULL;
    for (; base && found == rows; base = base->next) {
        if (base->tensor.rank != 2 || base->tensor.shape[0] != rows) continue;
        for (const tn_stored *copy = saved; copy; copy = copy->next)
            if (copy->tensor.rank == 2 && copy->tensor.shape[1] == base->tensor.shape[1] &&
                is_copy_of(copy->name, base->name))
                found = copy->tensor.shape[0];
    }
    tn_arena_free(&files);
    return found;
}

tn_status tn_vocabulary_decide(tn_vocabulary *own, tn_arena *arena, const json_t *config, tn_node *options,
                               const char *folder, const char *adapter) {
    const tn_node *given = tn_node_find(options, "vocab_size");
    if (own->end_id) tn_node_put(options, "eos_token_id", tn_node_scalar(arena, own->end_id, false, options->origin));
    int64_t stored, rows;
    if (!tn_json_integer(json_object_get(config, "vocab_size"), &stored) || stored < 1 ||
        (given && !tn_node_integer(given, &rows))) // the plugin reports those
        return arena->error->status;
    if (!given) rows = adapter ? rows_in_adapter(folder, adapter, stored) : stored;
    own->stored = stored;
    own->rows = tn_max(rows, own->needed);
    own->may_shrink = adapter != NULL;
    if (own->rows != (given ? rows : stored))
        tn_node_put(options, "vocab_size",
                    tn_node_scalar(arena, tn_arena_format(arena, "%" PRId64, own->rows), false, options->origin));
    return arena->error->status;
}

bool tn_vocabulary_resizes(const tn_vocabulary *own, const tn_stored *stored, const tn_tensor *wanted) {
    const tn_tensor *old = &stored->tensor;
    return own->rows != own->stored && tn_dtype_is_float(old->dtype) && old->count && old->rank == wanted->rank &&
           wanted->shape[0] == own->rows && (old->shape[0] < own->rows || own->may_shrink) &&
           memcmp(old->shape + 1, wanted->shape + 1, sizeof old->shape - sizeof *old->shape) == 0;
}

void *tn_vocabulary_resized(const tn_stored *stored, int64_t rows, tn_dtype dtype, tn_error *error) {
    const tn_tensor *old = &stored->tensor;
    const int64_t kept = tn_min(old->shape[0], rows), width = old->count / old->shape[0],
                  row_bytes = width * tn_dtype_size(dtype);
    double *mean = tn_allocate(error, width, sizeof *mean);
    char *values = mean ? tn_allocate(error, rows, row_bytes) : NULL;
    if (values) tn_convert(values, dtype, stored->data, old->dtype, kept * width);
    for (int64_t row = 0; values && kept < rows && row < kept; row++)
        for (int64_t i = 0; i < width; i++) mean[i] += tn_load(values, dtype, row * width + i) / (double)kept;
    for (int64_t row = kept; values && row < rows; row++)
        tn_convert(values + row * row_bytes, dtype, mean, TN_F64, width);
    free(mean);
    return values;
}
