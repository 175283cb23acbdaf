#include <inttypes.h>
#include <stdlib.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/steady_file.h"
#include "host/formats/safetensors.h"
#include "host/formats/text_file.h"
#include "host/trainer/services.h"

enum { MOST_FIELDS = 256 };

typedef struct mapped_arrays {
    tn_mapped_batch mapped; // first, since the guest's list leads here
    tn_steady_file file;
    tn_stored *tensors;
} mapped_arrays;

static const void *map_file(tn_instance *self, const char *path, int64_t *bytes) {
    return tn_arena_map(&tn_guest_of(self)->arena, path, bytes);
}

static tn_status read_arrays(tn_arena *arena, const char *path, mapped_arrays *arrays) {
    tn_reading in;
    if (!(path = tn_arena_format(arena, "%s", path))) return TN_FAILED;
    TN_TRY(tn_reading_start(&in, &arrays->file, path, arena->error));
    TN_TRY(tn_reading_end(&in, tn_safetensors_read(arena, path, &arrays->tensors)));
    int64_t count = 0;
    for (const tn_stored *stored = arrays->tensors; stored; stored = stored->next) count++;
    if (count <= MOST_FIELDS) return TN_OK;
    return tn_refuse(arena->error, "%s has more than %d tensors; each is a field, with a row for each sample", path,
                     MOST_FIELDS);
}

static tn_batch *map_arrays(tn_instance *self, const char *path) {
    tn_guest *guest = tn_guest_of(self);
    tn_engine *engine = tn_engine_of(self);
    mapped_arrays *arrays = tn_arena_allocate(&guest->arena, 1, sizeof *arrays);
    if (!arrays || read_arrays(&guest->arena, path, arrays) != TN_OK) return NULL;
    tn_mapped_batch *mapped = &arrays->mapped;
    mapped->next = guest->mapped;
    guest->mapped = mapped;
    for (const tn_stored *stored = arrays->tensors; stored && engine->error->status == TN_OK; stored = stored->next) {
        const tn_tensor *like = &stored->tensor;
        tn_batch_set_field(engine, &mapped->batch, stored->name,
                           tn_borrowed_tensor(engine, like->dtype, like->rank, like->shape, stored->data));
    }
    if (engine->error->status == TN_OK && tn_batch_check(engine, &mapped->batch) == TN_OK) return &mapped->batch;
    tn_locate(engine->error, "%s", path);
    return NULL;
}

// Whether the plugin has left the batch as it is in the file.
static bool is_as_stored(tn_instance *self, const mapped_arrays *arrays) {
    int64_t count = 0;
    for (const tn_stored *stored = arrays->tensors; stored; stored = stored->next, count++) {
        const tn_tensor *field = tn_batch_field(&arrays->mapped.batch, stored->name);
        if (!field || tn_data(field) != stored->data) return false;
    }
    return !self->host->field_name(self, &arrays->mapped.batch, count);
}

static tn_status read_rows(tn_instance *self, const tn_reading *in, const tn_stored *stored, tn_batch *to,
                           const int64_t *rows, int64_t count) {
    tn_tensor like = stored->tensor;
    like.shape[0] = count;
    tn_tensor *field = self->host->new_tensor(self, like.dtype, like.rank, like.shape);
    char *values = self->host->edit(self, field, like.dtype);
    if (!values) return tn_failure(in->error);
    const int64_t samples = stored->tensor.shape[0], each = like.count / tn_max(samples, 1) * tn_dtype_size(like.dtype);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        if (rows[first] < 0 || rows[first] >= samples)
            return tn_fail(in->error, "%s has no row %" PRId64, stored->file, rows[first]);
        for (end++; end < count && rows[end] < samples && rows[end] == rows[end - 1] + 1;) end++;
        TN_TRY(tn_reading_get(in, values + first * each, stored->offset + rows[first] * each, (end - first) * each));
    }
    return self->host->set_field(self, to, stored->name, field);
}

// Rows come from the file and not from its mapping, which would raise SIGBUS if the file were cut short during the run.
static tn_status copy_rows(tn_instance *self, tn_batch *to, const tn_batch *from, const int64_t *rows, int64_t count) {
    tn_engine *engine = tn_engine_of(self);
    if (!to || !from) return tn_fail(engine->error, "a batch is NULL");
    const tn_mapped_batch *mapped = tn_guest_of(self)->mapped;
    while (mapped && &mapped->batch != from) mapped = mapped->next;
    const mapped_arrays *arrays = (const mapped_arrays *)mapped;
    if (!arrays || !is_as_stored(self, arrays)) return tn_batch_copy_rows(engine, to, from, rows, count);
    tn_reading in;
    TN_TRY(tn_reading_resume(&in, &arrays->file, engine->error));
    tn_status status = TN_OK;
    for (const tn_stored *stored = arrays->tensors; stored && status == TN_OK; stored = stored->next)
        status = read_rows(self, &in, stored, to, rows, count);
    return tn_reading_end(&in, status);
}

static const tn_text_file *open_text(tn_instance *self, const char *path, uint32_t flags) {
    if (!path || flags & ~(uint32_t)TN_CRLF_AS_LF)
        return tn_fail_null(tn_engine_of(self)->error, "`open_text` needs a path, and flags that it has");
    return tn_text_file_open(&tn_guest_of(self)->arena, path, flags);
}

static tn_status read_text(tn_instance *self, const tn_text_file *file, char *out, int64_t offset, int64_t bytes) {
    tn_error *error = tn_engine_of(self)->error;
    return file && out ? tn_text_file_read(file, out, offset, bytes, error)
                       : tn_fail(error, "the file or `out` is NULL");
}

// A model that was trained on characters keeps its own, since numbering another text's would scramble the ids.
static tn_tokenizer *choose_built_in(const char *name, const char *model, tn_error *error) {
    bool replaces;
    tn_tokenizer *tokenizer = tn_tokenizer_built_in(strcmp(name, "chars") == 0, model, &replaces, error);
    if (tokenizer && replaces)
        tn_say("warning: \"tokenizer: %s\" replaces the tokenizer of %s, so ids lose the meaning that the model has "
               "learnt; leave the key out to use the model's own",
               name, model);
    return tokenizer;
}

static tn_tokenizer *choose_tokenizer(const tn_settings *settings, tn_error *error) {
    const char *model = settings->model_path, *wanted = settings->tokenizer || model ? settings->tokenizer : "bytes";
    if (wanted && (strcmp(wanted, "bytes") == 0 || strcmp(wanted, "chars") == 0))
        return choose_built_in(wanted, model, error);
    const char *folder = wanted ? wanted : model;
    tn_arena paths = {.error = error};
    const bool present = tn_path_is_listed(tn_path_join(&paths, folder, "tokenizer.json"));
    tn_arena_free(&paths);
    if (present) return tn_tokenizer_open(folder, error);
    return tn_refuse_null(error, "%s has no tokenizer.json; set tokenizer to a folder that has, or to bytes or chars",
                          folder);
}

static tn_tokenizer *tokenizer_of(tn_instance *self) {
    tn_trainer *trainer = tn_trainer_of(self);
    if (!trainer->tokenizer) trainer->tokenizer = choose_tokenizer(&trainer->settings, tn_engine_of(self)->error);
    return trainer->tokenizer;
}

static int32_t learning(tn_instance *self) {
    const tn_tokenizer *tokenizer = tokenizer_of(self);
    return tokenizer && tn_tokenizer_is_learning(tokenizer);
}

static tn_status learn(tn_instance *self, const tn_text *text) {
    tn_error *error = tn_engine_of(self)->error;
    tn_tokenizer *tokenizer = text && text->text ? tokenizer_of(self) : NULL;
    return tokenizer ? tn_tokenizer_learn(tokenizer, text, error) : tn_fail(error, "the text is NULL");
}

// NULL unless it is ready to encode.
static tn_tokenizer *encoder_of(tn_instance *self, bool has_text) {
    tn_error *error = tn_engine_of(self)->error;
    tn_tokenizer *tokenizer = has_text ? tokenizer_of(self) : NULL;
    if (!tokenizer) return tn_fail_null(error, "the text is NULL");
    if (!tn_tokenizer_is_learning(tokenizer)) return tokenizer;
    return tn_fail_null(error, "text must go to `learn` in create, and to `encode` after that");
}

static void free_arrays(const tn_tokens *tokens) {
    if (tokens->targets != tokens->ids) free((void *)tokens->targets);
    free((void *)tokens->ids);
}

static const tn_tokens *hand_over(tn_instance *self, tn_ids ids, tn_ids targets) {
    const tn_tokens tokens = {sizeof tokens, ids.count, ids.items, targets.items};
    tn_tokens *copy = tn_allocate(tn_engine_of(self)->error, 1, sizeof *copy);
    if (copy)
        *copy = tokens;
    else
        free_arrays(&tokens);
    return copy;
}

static const tn_tokens *encode(tn_instance *self, const tn_text *text, uint32_t flags) {
    tn_error *error = tn_engine_of(self)->error;
    if (flags & ~(uint32_t)(TN_ADD_SPECIAL_TOKENS | TN_ADD_END | TN_CONTINUES))
        return tn_fail_null(error, "`encode` has no such flag");
    tn_tokenizer *tokenizer = encoder_of(self, text && text->text);
    tn_ids ids;
    return tokenizer && tn_tokenizer_encode(tokenizer, text, flags, &ids, error) == TN_OK ? hand_over(self, ids, ids)
                                                                                          : NULL;
}

static const tn_tokens *encode_chat(tn_instance *self, const tn_chat *chat) {
    bool whole = chat && chat->messages;
    for (int64_t i = 0; whole && i < chat->count; i++) whole = chat->messages[i].role && chat->messages[i].content;
    tn_tokenizer *tokenizer = encoder_of(self, whole);
    tn_ids ids, targets;
    if (!tokenizer || tn_tokenizer_encode_chat(tokenizer, chat, &ids, &targets, tn_engine_of(self)->error) != TN_OK)
        return NULL;
    return hand_over(self, ids, targets);
}

static void free_tokens(tn_instance *self, const tn_tokens *tokens) {
    (void)self;
    if (tokens) free_arrays(tokens);
    free((void *)tokens);
}

static int64_t vocabulary(tn_instance *self) {
    const tn_tokenizer *tokenizer = tokenizer_of(self);
    return tokenizer ? tn_tokenizer_size(tokenizer) : 0;
}

const tn_data_services tn_data_service_table = {
    .size = sizeof tn_data_service_table,
    .map_file = map_file,
    .map_arrays = map_arrays,
    .copy_rows = copy_rows,
    .open_text = open_text,
    .read_text = read_text,
    .learning = learning,
    .learn = learn,
    .encode = encode,
    .encode_chat = encode_chat,
    .free_tokens = free_tokens,
    .vocabulary = vocabulary,
};
