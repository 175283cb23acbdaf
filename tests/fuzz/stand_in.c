#include "tests/fuzz/stand_in.h"

#include <stdlib.h>
#include <tenter/model_config.h>

#include "host/base/files.h"
#include "host/config/options.h"
#include "host/config/yaml_io.h"
#include "host/formats/json.h"
#include "host/formats/safetensors.h"
#include "host/records/batch.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_FIELDS = 16, LARGEST_SIDE_READ = 64, MOST_OUTPUTS = 1000 };

typedef struct instance {
    tn_instance instance;
    tn_arena arena;
    tn_tokenizer *tokenizer;
    tn_chat_template *template;
    const char *task;
    int64_t outputs; // of the model
    tn_corpus corpus;
} instance;

typedef struct tensor {
    tn_tensor face;
    const void *data;
} tensor;

struct tn_batch {
    int count;
    const char *names[MOST_FIELDS];
    tn_tensor *fields[MOST_FIELDS];
};

static tn_arena *arena_of(tn_instance *self) { return &((instance *)self)->arena; }

TN_PRINTF(3, 4) static tn_status fail(tn_instance *self, tn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tn_report_list(arena_of(self)->error, status, format, arguments);
    va_end(arguments);
    return status;
}

TN_PRINTF(3, 4) static void log_line(tn_instance *self, int32_t level, const char *format, ...) {
    (void)level;
    va_list arguments;
    va_start(arguments, format);
    tn_arena_format_list(arena_of(self), format, arguments);
    va_end(arguments);
}

static const char *setting(tn_instance *self, const char *key) { return (void)self, (void)key, NULL; }

static void *allocate(tn_instance *self, int64_t count, int64_t size) {
    return tn_arena_allocate(arena_of(self), count, size);
}

// ---- Tensors and batches ----

static tn_tensor *new_tensor(tn_instance *self, tn_dtype dtype, int32_t rank, const int64_t *shape) {
    tensor *made = allocate(self, 1, sizeof *made);
    made->face = (tn_tensor){dtype, rank, .count = 1};
    for (int32_t i = 0; i < rank; i++) made->face.count *= made->face.shape[i] = shape[i];
    made->data = allocate(self, made->face.count, tn_dtype_size(dtype));
    return &made->face;
}

static const void *read_values(tn_instance *self, tn_tensor *from, tn_dtype dtype) {
    void *values = allocate(self, from->count, tn_dtype_size(dtype));
    tn_convert(values, dtype, ((tensor *)from)->data, from->dtype, from->count);
    return values;
}

static void *edit(tn_instance *self, tn_tensor *changed, tn_dtype dtype) {
    ((tensor *)changed)->data = read_values(self, changed, dtype);
    changed->dtype = dtype;
    return (void *)((tensor *)changed)->data;
}

static int index_of(const tn_batch *batch, const char *name) {
    int index = 0;
    while (index < batch->count && strcmp(batch->names[index], name) != 0) index++;
    return index;
}

static tn_tensor *field(tn_instance *self, const tn_batch *batch, const char *name) {
    (void)self;
    return index_of(batch, name) < batch->count ? batch->fields[index_of(batch, name)] : NULL;
}

static tn_status set_field(tn_instance *self, tn_batch *batch, const char *name, tn_tensor *value) {
    const int index = index_of(batch, name);
    if (index == MOST_FIELDS) return fail(self, TN_BAD_INPUT, "%s: too many fields", fuzz_folder());
    batch->count += index == batch->count;
    batch->names[index] = name;
    batch->fields[index] = value;
    return TN_OK;
}

static int64_t samples(tn_instance *self, const tn_batch *batch) { return (void)self, batch->fields[0]->shape[0]; }

// ---- data/1 ----

static tn_batch *map_arrays(tn_instance *self, const char *path) {
    tn_batch *batch = allocate(self, 1, sizeof *batch);
    tn_stored *stored = NULL;
    if (tn_safetensors_read(arena_of(self), path, &stored) != TN_OK) return NULL;
    for (; stored; stored = stored->next) {
        tensor *mapped = allocate(self, 1, sizeof *mapped);
        *mapped = (tensor){stored->tensor, stored->data};
        if (set_field(self, batch, stored->name, &mapped->face) != TN_OK) return NULL;
        if (mapped->face.shape[0] != samples(self, batch)) break;
    }
    return batch->count && !stored ? batch : tn_refuse_null(arena_of(self)->error, "%s: not a batch", path);
}

static tn_status copy_rows(tn_instance *self, tn_batch *to, const tn_batch *from, const int64_t *rows, int64_t count) {
    for (int i = 0; i < from->count; i++) {
        tensor like = *(tensor *)from->fields[i];
        const int64_t each = like.face.count / like.face.shape[0] * tn_dtype_size(like.face.dtype);
        like.face.shape[0] = count;
        tensor *part = (tensor *)new_tensor(self, like.face.dtype, like.face.rank, like.face.shape);
        for (int64_t row = 0; row < count; row++)
            memcpy((char *)part->data + row * each, (const char *)like.data + rows[row] * each, (size_t)each);
        set_field(self, to, from->names[i], &part->face);
    }
    return TN_OK;
}

static int64_t vocabulary(tn_instance *self) { return tn_tokenizer_size(((instance *)self)->tokenizer); }

// ---- records/1 ----

static tn_status create_records(tn_instance *self, tn_records *options, tn_record_scan *scan) {
    instance *own = (instance *)self;
    own->corpus = (tn_corpus){self,
                              scan,
                              &own->arena,
                              {*options, own->tokenizer, .chat_template = own->template, .task = own->task},
                              .key.small = true,
                              .outputs = &own->outputs};
    return tn_corpus_create(&own->corpus);
}

static tn_status open_records(tn_instance *self, tn_data_info *info) {
    instance *own = (instance *)self;
    TN_TRY(tn_corpus_open(&own->corpus, info));
    own->outputs = info->classes;
    if (info->real_labels && info->classes > MOST_OUTPUTS) info->samples = 0; // as the model would refuse them
    return TN_OK;
}

static tn_status read_records(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    return tn_corpus_read(&((instance *)self)->corpus, indices, count, batch);
}

// ---- model-config/1 ----

static const char *read_config(tn_instance *self, const char *file, const char **place) {
    *place = tn_path_join(arena_of(self), fuzz_folder(), file);
    json_t *value = tn_path_exists(*place) ? tn_json_read(arena_of(self), *place) : NULL;
    char *dumped = value ? json_dumps(value, 0) : NULL;
    const char *text = dumped ? tn_arena_format(arena_of(self), "%s", dumped) : NULL;
    free(dumped);
    json_decref(value);
    return text;
}

static tn_status write_config(tn_instance *self, const char *file, const char *json) {
    json_decref(tn_json_parse(json, (int64_t)strlen(json), 0, file, arena_of(self)->error));
    return TN_OK;
}

static const char *task(tn_instance *self) { return ((instance *)self)->task; }

static tn_status label_classes(tn_instance *self, const char *place, const char *const *names, int64_t count,
                               int64_t *labels) {
    (void)self, (void)place, (void)names;
    for (int64_t i = 0; i < count; i++) labels[i] = i;
    return TN_OK;
}

static const void *service(tn_instance *self, const char *id) {
    (void)self;
    static const tn_model_config_services model_config = {sizeof model_config, read_config, write_config,
                                                          label_classes,       task,        NULL};
    static const tn_data_services data = {
        .size = sizeof data, .map_arrays = map_arrays, .copy_rows = copy_rows, .vocabulary = vocabulary};
    static const tn_record_services records = {sizeof records, create_records, open_records, read_records};
    if (strcmp(id, "records/1") == 0) return &records;
    return strcmp(id, "data/1") == 0 ? (const void *)&data : &model_config;
}

static void open_and_read(tn_instance *self, const tn_dataset_table *dataset) {
    const tn_error *error = arena_of(self)->error;
    tn_data_info info = {.size = sizeof info, .largest_id = -1};
    if (dataset->open(self, &info) != TN_OK) FUZZ_REQUIRE(error->status != TN_OK);
    if (error->status != TN_OK || info.samples < 1 || tn_max(info.height, info.width) > LARGEST_SIDE_READ) return;
    const int64_t indices[] = {info.samples - 1, 0, info.samples / 2};
    tn_batch batch = {0};
    if (dataset->read(self, indices, TN_COUNT(indices), &batch) != TN_OK) {
        FUZZ_REQUIRE(error->status != TN_OK && info.channels); // only images are not all read at the start
        return;
    }
    for (int i = 0; i < batch.count; i++) {
        FUZZ_REQUIRE(batch.fields[i]->shape[0] == TN_COUNT(indices));
        if (strcmp(batch.names[i], "input_ids") != 0 && strcmp(batch.names[i], "labels") != 0) continue;
        const bool are_classes = info.classes && strcmp(batch.names[i], "labels") == 0;
        if (are_classes && (info.real_labels || info.classes > INT32_MAX)) continue; // real, or refused with the model
        const int64_t largest = are_classes ? info.classes - 1 : tn_max(info.largest_id, 0);
        const int64_t *ids = read_values(self, batch.fields[i], TN_I64);
        for (int64_t at = 0; at < batch.fields[i]->count; at++)
            FUZZ_REQUIRE(ids[at] == TN_IGNORED_LABEL || (ids[at] >= 0 && ids[at] <= largest));
    }
}

void fuzz_dataset(const tn_plugin *plugin, const char *options, tn_tokenizer *tokenizer, const char *model_task,
                  tn_error *error) {
    static const tn_run run = {.size = sizeof run};
    static const tn_host host = {.size = sizeof host,
                                 .service = service,
                                 .fail = fail,
                                 .log = log_line,
                                 .setting = setting,
                                 .scratch = allocate,
                                 .allocate = allocate,
                                 .new_tensor = new_tensor,
                                 .read = read_values,
                                 .edit = edit,
                                 .samples = samples,
                                 .field = field,
                                 .set_field = set_field};
    tn_tokenizer *used = tokenizer ? tokenizer : tn_tokenizer_built_in(false, NULL, &(bool){0}, error);
    instance own = {{&host, &run, .id = plugin->name},
                    {.error = error},
                    used,
                    .template = tn_chat_template_new(used, error),
                    .task = model_task};
    tn_instance *self = &own.instance;
    self->state = allocate(self, 1, (int64_t)plugin->state_size);
    const tn_node *given = tn_yaml_read_value(&own.arena, options, (tn_origin){"options", fuzz_folder()});
    const tn_options table = {plugin->options.items, plugin->options.count, plugin->name};
    FUZZ_REQUIRE(given);
    const bool accepted = tn_options_read(&own.arena, table, given, self->state) == TN_OK; // a Git LFS pointer is not
    if (accepted && (!plugin->create || plugin->create(self) == TN_OK))
        open_and_read(self, *(const tn_dataset_table *const *)plugin->tables.items);
    if (accepted && plugin->destroy) plugin->destroy(self);
    tn_chat_template_free(own.template);
    if (!tokenizer) tn_tokenizer_free(own.tokenizer);
    tn_arena_free(&own.arena);
}
