#include "host/checkpoint/fingerprint.h"

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/base/globs.h"
#include "host/engine/batch.h"
#include "host/engine/values.h"
#include "host/formats/checksum.h"

#include <sys/stat.h>

// What a start may cost, however large the data is. These are part of the checkpoint's format.
enum { FILE_BYTES = 256 << 20, ALL_BYTES = 1 << 30, FEWEST_BYTES = 1 << 20, SAMPLES = 8 };

typedef struct file_sums {
    uint64_t files, sizes;
} file_sums;

// A folder is judged by its files' names. Their sizes are summed apart, so that a damaged one may be replaced.
static tn_status add_path(tn_arena *arena, const char *path, int64_t most_bytes, file_sums *sums) {
    struct stat about;
    uint64_t content = 0;
    tn_entry_name *entry = NULL;
    if (stat(path, &about) != 0) return TN_OK;
    if (S_ISDIR(about.st_mode)) TN_TRY(tn_list_folder(arena, path, true, &entry));
    for (; entry; entry = entry->next)
        if (!entry->is_folder && !tn_is_clutter(entry->name))
            *sums = (file_sums){tn_key_text(sums->files, entry->name), tn_key(sums->sizes, (uint64_t)entry->bytes)};
    if (!S_ISREG(about.st_mode)) return TN_OK;
    TN_TRY(tn_checksum_file(path, most_bytes, &content, arena->error));
    sums->files = tn_key(tn_key(sums->files, content), (uint64_t)about.st_size);
    return TN_OK;
}

static tn_status add_files(tn_arena *arena, const tn_plugin_instance *dataset, file_sums *sums) {
    const tn_options *options = &dataset->module.options;
    for (const tn_option *option = options->items; option < options->items + options->count; option++) {
        const tn_list paths = tn_option_files(option, dataset->caller.instance.state);
        for (int64_t i = 0; i < paths.count; i++)
            TN_TRY(add_path(arena, paths.texts[i], tn_max(tn_min(ALL_BYTES / paths.count, FILE_BYTES), FEWEST_BYTES),
                            sums));
    }
    return TN_OK;
}

// A few samples as they are read, which shows a change of tokenizer or template. Only integers count, since the last
// bit of a pixel may differ from one library's version to the next.
static tn_status add_samples(tn_engine *engine, const tn_samples *samples, uint64_t *sum) {
    const tn_scope scope = tn_scope_open(engine);
    const int64_t count = tn_min(SAMPLES, samples->count);
    int64_t indices[SAMPLES];
    tn_batch batch = {0};
    for (int64_t i = 0; i < count; i++)
        indices[i] = tn_sample_index(samples, (tn_samples_in_reach(samples) - 1) / tn_max(count - 1, 1) * i);
    (void)tn_samples_read(samples, engine, indices, count, &batch); // closing the scope reports it
    for (int64_t i = 0; i < batch.field_count && engine->error->status == TN_OK; i++) {
        tn_tensor *field = batch.fields[i].tensor;
        const void *values = tn_dtype_is_float(field->dtype) || field->rank > 2 ? NULL : tn_read(engine, field, TN_I64);
        *sum += tn_checksum_add(tn_key_text((uint64_t)field->count, batch.fields[i].name), values,
                                values ? field->count * (int64_t)sizeof(int64_t) : 0);
    }
    tn_batch_clear(&batch);
    return tn_scope_close(engine, scope);
}

// This and the next take all the evaluation sets together.
static file_sums sum_files(tn_engine *engine, const tn_samples *samples) {
    tn_arena arena = {.error = engine->error};
    file_sums sums = {0};
    for (; samples && samples->dataset && engine->error->status == TN_OK; samples = samples->next)
        (void)add_files(&arena, samples->dataset, &sums); // the error is sticky
    tn_arena_free(&arena);
    return sums;
}

static json_t *fingerprint(tn_engine *engine, const tn_samples *samples, file_sums sums) {
    uint64_t content = 0;
    int64_t count = 0;
    for (; samples; samples = samples->next) {
        if (!samples->dataset || engine->error->status != TN_OK || add_samples(engine, samples, &content) != TN_OK)
            return json_null();
        count += samples->count;
    }
    return json_pack("{s:I,s:s,s:s,s:s}", "samples", (json_int_t)count, "files", tn_checksum_spell(sums.files).text,
                     "sizes", tn_checksum_spell(sums.sizes).text, "content", tn_checksum_spell(content).text);
}

// The path only tells a folder that has changed from another one, so it is kept as a sum too.
static json_t *fingerprint_start(const tn_settings *settings, tn_error *error) {
    const char *folder = settings->model_path;
    return json_pack("{s:s,s:o}", "path",
                     tn_checksum_spell(tn_key_text(0, folder ? settings->given_model_path : "")).text, "weights",
                     folder ? tn_checksum_folder(folder, TN_WEIGHT_FILES, error) : json_null());
}

json_t *tn_fingerprint_run(const tn_datasets *data, tn_engine *engine) {
    file_sums sums = sum_files(engine, data->parts ? data->parts : &data->train);
    json_t *train = fingerprint(engine, &data->train, sums);
    if (data->eval.dataset != data->train.dataset) sums = sum_files(engine, &data->eval);
    json_t *eval = fingerprint(engine, &data->eval, sums), *start = fingerprint_start(data->settings, engine->error);
    json_t *all =
        json_pack("{s:o,s:o,s:o,s:i}", "train", train, "eval", eval, "model", start, "revision", TN_DATA_REVISION);
    if (all && engine->error->status == TN_OK) return all;
    json_decref(all);
    return tn_fail_null(engine->error, "out of memory");
}
