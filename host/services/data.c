// "data/1": files and the tokenizer, for datasets.
#include "host/base/steady_file.h"
#include "host/base/versioned.h"
#include "host/formats/safetensors.h"
#include "host/formats/text_file.h"
#include "host/generation/generate.h"
#include "host/services/context.h"
#include "host/services/services.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_FIELDS = 256 };

typedef struct tn_mapped_arrays {
    tn_batch batch;
    tn_steady_file file;
    tn_stored *tensors;
    struct tn_mapped_arrays *next;
} mapped_arrays;

static const void *map_file(tn_instance *self, const char *path, int64_t *bytes) {
    return tn_arena_map(&tn_instance_of(self)->arena, path, bytes);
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

static void clear_batch(void *batch) { tn_batch_clear(batch); }

static tn_batch *map_arrays(tn_instance *self, const char *path) {
    tn_plugin_instance *instance = tn_instance_of(self);
    tn_engine *engine = tn_engine_of(self);
    mapped_arrays *arrays = tn_arena_allocate(&instance->arena, 1, sizeof *arrays);
    if (!arrays || read_arrays(&instance->arena, path, arrays) != TN_OK) return NULL;
    if (tn_arena_defer(&instance->arena, clear_batch, &arrays->batch) != TN_OK) return NULL;
    arrays->next = instance->mapped;
    instance->mapped = arrays;
    for (const tn_stored *stored = arrays->tensors; stored && engine->error->status == TN_OK; stored = stored->next) {
        const tn_tensor *like = &stored->tensor;
        (void)tn_batch_set_field(
            engine, &arrays->batch, stored->name,
            tn_borrowed_tensor(engine, like->dtype, like->rank, like->shape, stored->data)); // the error is sticky
    }
    if (engine->error->status == TN_OK && tn_batch_check(engine, &arrays->batch) == TN_OK) return &arrays->batch;
    tn_locate(engine->error, "%s", path);
    return NULL;
}

// Whether the plugin has left the batch as it is in the file.
static bool is_as_stored(tn_instance *self, const mapped_arrays *arrays) {
    int64_t count = 0;
    for (const tn_stored *stored = arrays->tensors; stored; stored = stored->next, count++) {
        const tn_tensor *field = tn_batch_field(&arrays->batch, stored->name);
        if (!field || tn_data(field) != stored->data) return false;
    }
    return !self->host->field_name(self, &arrays->batch, count);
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
    const mapped_arrays *arrays = tn_instance_of(self)->mapped;
    while (arrays && &arrays->batch != from) arrays = arrays->next;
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
        return tn_fail_null(tn_error_of(self), "`open_text` needs a path, and flags that it has");
    return tn_text_file_open(&tn_instance_of(self)->arena, path, flags);
}

static tn_status read_text(tn_instance *self, const tn_text_file *file, char *out, int64_t offset, int64_t bytes) {
    tn_error *error = tn_error_of(self);
    return file && out ? tn_text_file_read(file, out, offset, bytes, error)
                       : tn_fail(error, "the file or `out` is NULL");
}

static tn_tokenizer *tokenizer_of(tn_instance *self) {
    tn_context_of(self)->data->tokenizes = true;
    return tn_datasets_tokenizer(tn_context_of(self)->data, tn_error_of(self));
}

static int32_t learning(tn_instance *self) {
    const tn_tokenizer *tokenizer = tokenizer_of(self);
    return tokenizer && tn_tokenizer_is_learning(tokenizer);
}

static tn_status learn(tn_instance *self, const tn_text *text) {
    tn_error *error = tn_error_of(self);
    tn_tokenizer *tokenizer = text && text->text ? tokenizer_of(self) : NULL;
    return tokenizer ? tn_tokenizer_learn(tokenizer, text, error) : tn_fail(error, "the text is NULL");
}

// NULL unless it is ready to encode.
static tn_tokenizer *encoder_of(tn_instance *self, bool has_text) {
    tn_error *error = tn_error_of(self);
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
    tn_tokens *copy = tn_allocate(tn_error_of(self), 1, sizeof *copy);
    if (copy)
        *copy = tokens;
    else
        free_arrays(&tokens);
    return copy;
}

static const tn_tokens *encode(tn_instance *self, const tn_text *text, uint32_t flags) {
    tn_error *error = tn_error_of(self);
    if (flags & ~(uint32_t)(TN_ADD_SPECIAL_TOKENS | TN_ADD_END | TN_CONTINUES))
        return tn_fail_null(error, "`encode` has no such flag");
    tn_tokenizer *tokenizer = encoder_of(self, text && text->text);
    if (flags & TN_ADD_END) tn_context_of(self)->data->ends_documents = true;
    tn_ids ids;
    return tokenizer && tn_tokenizer_encode(tokenizer, text, flags, &ids, error) == TN_OK ? hand_over(self, ids, ids)
                                                                                          : NULL;
}

static const tn_tokens *encode_chat(tn_instance *self, const tn_chat *given) {
    tn_chat copy, *chat = &copy;
    if (TN_COPY_IN(tn_error_of(self), tn_chat, line, chat, given) != TN_OK) return NULL;
    bool whole = !chat->json && chat->messages;
    for (int64_t i = 0; whole && i < chat->count; i++) whole = chat->messages[i].role && chat->messages[i].content;
    tn_tokenizer *tokenizer = encoder_of(self, whole || chat->json);
    tn_ids ids, targets;
    if (!tokenizer ||
        tn_chat_encode(tn_context_of(self)->data->chat_template, chat, &ids, &targets, tn_error_of(self)) != TN_OK)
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

static const char *decode(tn_instance *self, const int32_t *ids, int64_t count, uint32_t flags, int64_t *bytes) {
    if (flags & ~(uint32_t)TN_SKIP_SPECIAL_TOKENS) return tn_fail_null(tn_error_of(self), "`decode` has no such flag");
    const tn_tokenizer *tokenizer = encoder_of(self, ids && count >= 0);
    int32_t *shown = tokenizer ? tn_scope_allocate(tn_engine_of(self), count, sizeof *shown) : NULL;
    if (!shown) return NULL;
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++)
        if (!(flags & TN_SKIP_SPECIAL_TOKENS && tn_tokenizer_is_special(tokenizer, ids[i]))) shown[kept++] = ids[i];
    return tn_decode(tn_engine_of(self), tokenizer, shown, kept, false, bytes ? bytes : &(int64_t){0});
}

static int32_t special_token(tn_instance *self, const char *role) {
    const tn_tokenizer *tokenizer = tokenizer_of(self);
    return tokenizer ? tn_tokenizer_id(tokenizer, tn_json_text(tn_tokenizer_named_tokens(tokenizer), role)) : -1;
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
    .decode = decode,
    .special_token = special_token,
};
