#include "host/export/gguf_file.h"

#include <stdlib.h>

#include "host/base/files.h"
#include "host/chat/chat.h"
#include "host/export/gguf_layout.h"
#include "host/tokenizer/gguf.h"

typedef struct writing {
    const tn_gguf *file;
    const tn_export_feed *feed;
    FILE *stream;
    const tn_gguf_tensor *tensor; // under way
} writing;

static tn_status write_values(const writing *job, const char *name, const float *values, int64_t count, void *encoded) {
    const tn_gguf_type type = job->tensor->entry.type;
    tn_error *error = job->file->arena->error;
    bool finite = true;
    for (int64_t i = 0; i < count; i++) finite &= isfinite(values[i]) != 0;
    if (!finite) return tn_refuse(error, "%s holds NaN or infinity", name);
    if (!tn_gguf_encode(encoded, type, values, count))
        return tn_refuse(error, "%s has values beyond the range of %s; choose bf16 or fp32", name,
                         type == TN_GGML_F16 ? "fp16" : "a block's fp16 scale");
    fwrite(encoded, 1, (size_t)tn_gguf_bytes(type, count), job->stream);
    return TN_OK;
}

// One index of the first axis at a time, so that reordering needs no second copy of the tensor.
static tn_status write_part(const tn_stored *stored, const void *values, void *context) {
    const writing *job = context;
    const tn_gguf_rule *rule = &job->tensor->rule;
    const bool transposed = rule->flags & TN_GGUF_TRANSPOSED && stored->tensor.rank == 2;
    const int64_t rows = stored->tensor.rank ? stored->tensor.shape[transposed] : 1,
                  width = stored->tensor.count / rows;
    const int64_t row_stride = transposed ? 1 : width, stride = transposed ? rows : 1;
    float *row = tn_allocate(job->file->arena->error, 2 * width, sizeof *row); // and room to encode it
    tn_status status = row ? TN_OK : TN_FAILED;
    for (int64_t index = 0; index < (rule->rows ? rule->row_count : rows) && status == TN_OK; index++) {
        const int64_t start = (rule->rows ? rule->rows[index] : index) * row_stride;
        for (int64_t i = 0; i < width; i++)
            memcpy(&row[i], (const char *)values + (start + i * stride) * (int64_t)sizeof *row, sizeof *row);
        for (int64_t i = 0; rule->shift != 0 && i < width; i++) row[i] += (float)rule->shift;
        status = write_values(job, stored->name, row, width, row + width);
    }
    free(row);
    return status;
}

static tn_status write_file(FILE *stream, const void *content, tn_error *error) {
    (void)error; // it is the arena's
    writing job = *(const writing *)content;
    job.stream = stream;
    TN_TRY(tn_gguf_write_header(stream, job.file));
    for (const tn_gguf_entry *entry = job.file->entries; entry && !ferror(stream); entry = entry->next) {
        job.tensor = (const tn_gguf_tensor *)entry;
        if (job.tensor->constant) fwrite(job.tensor->constant, sizeof(float), (size_t)entry->tensor.count, stream);
        for (const tn_gguf_part *part = job.tensor->parts; part; part = part->next)
            TN_TRY(tn_export_feed_use(job.feed, part->tensor, write_part, &job));
        tn_gguf_end_tensor(stream, entry);
    }
    return TN_OK;
}

// llama.cpp numbers a file's prevailing type otherwise than a tensor's.
static void put_file_type(tn_gguf *file, tn_gguf_type type) {
    enum { MOSTLY_Q8_0 = 7, MOSTLY_BF16 = 32, QUANTIZATION_VERSION = 2 };
    tn_gguf_put_integer(file, "general.file_type",
                        type == TN_GGML_Q8_0   ? MOSTLY_Q8_0
                        : type == TN_GGML_BF16 ? MOSTLY_BF16
                                               : (int)type);
    tn_gguf_put_integer(file, "general.quantization_version", QUANTIZATION_VERSION);
}

static tn_status put_chat_template(tn_gguf *file, tn_tokenizer *tokenizer) {
    tn_chat_template *template = tn_chat_template_new(tokenizer, file->arena->error);
    const tn_slice source = template ? tn_chat_template_source(template) : (tn_slice){0};
    if (source.bytes)
        tn_gguf_put_text(file, "tokenizer.chat_template",
                         tn_arena_format(file->arena, "%.*s", (int)source.bytes, source.at));
    tn_chat_template_free(template);
    return file->arena->error->status;
}

static void free_tokenizer(void *tokenizer) { tn_tokenizer_free(tokenizer); }

tn_status tn_gguf_write_model(tn_arena *arena, const char *path, const tn_export_feed *feed, const char *folder,
                              tn_gguf_type type) {
    tn_gguf file = {.arena = arena};
    TN_TRY(tn_gguf_lay_out(&file, feed, type));
    put_file_type(&file, type);
    const tn_gguf_tensor *embedding = tn_gguf_find(&file, "token_embd.weight");
    if (!embedding)
        return tn_fail(arena->error, "model %s has no token_embd.weight in GGUF", feed->model->instance->choice.name);
    tn_tokenizer *tokenizer = tn_tokenizer_open(folder, arena->error);
    if (!tokenizer) return tn_failure(arena->error);
    TN_TRY(tn_arena_defer(arena, free_tokenizer, tokenizer));
    TN_TRY(tn_tokenizer_put_gguf(tokenizer, embedding->entry.tensor.shape[0], &file));
    TN_TRY(put_chat_template(&file, tokenizer));
    return tn_write_file(arena, path, write_file, &(writing){&file, .feed = feed});
}
