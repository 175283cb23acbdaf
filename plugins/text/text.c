// Plain text as one stream of tokens, cut into windows that follow one another: seq_len inputs, and the seq_len tokens
// one further on as their targets. Several files are joined in the order given.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "stretch.h"

typedef struct entry {
    stretch part;
    int64_t first, end;      // its place in the stream
    const tn_tokens *tokens; // NULL if `read` must make them again
} entry;

typedef struct text {
    tn_list path;
    int64_t seq_len, keep_crlf, cached_tokens;
    const tn_text_file **files;
    entry *entries; // malloc'ed
    int64_t count, capacity, total, warned;
    char largest_place[512];
} text;

static tn_status create(tn_instance *self) {
    text *dataset = self->state;
    const tn_data_services *data = tn_get_data(self);
    if (!(dataset->files = self->host->allocate(self, dataset->path.count, sizeof(tn_text_file *)))) return TN_FAILED;
    for (int64_t i = 0; i < dataset->path.count; i++) {
        dataset->files[i] = data->open_text(self, dataset->path.texts[i], dataset->keep_crlf ? 0 : TN_CRLF_AS_LF);
        if (!dataset->files[i] || (data->learning(self) && stretch_teach(self, dataset->files[i]) != TN_OK))
            return TN_FAILED;
    }
    return TN_OK;
}

static void destroy(tn_instance *self) {
    const text *dataset = self->state;
    for (int64_t i = 0; i < dataset->count; i++) tn_get_data(self)->free_tokens(self, dataset->entries[i].tokens);
    free(dataset->entries);
}

static tn_status make_room(tn_instance *self) {
    text *dataset = self->state;
    if (dataset->count < dataset->capacity) return TN_OK;
    dataset->capacity = 2 * dataset->capacity + 64;
    entry *grown = realloc(dataset->entries, (size_t)dataset->capacity * sizeof *grown);
    if (!grown) return self->host->fail(self, TN_FAILED, "out of memory for the index");
    dataset->entries = grown;
    return TN_OK;
}

static tn_status index_file(tn_instance *self, const tn_text_file *file, tn_data_info *info) {
    text *dataset = self->state;
    const int64_t file_start = dataset->total;
    cursor at = {file, .line = 1};
    while (at.offset < file->bytes) {
        if (make_room(self) != TN_OK) return TN_FAILED;
        entry *added = &dataset->entries[dataset->count];
        int64_t own;
        if (!(added->tokens = stretch_next(self, &at, &added->part, &own))) return TN_FAILED;
        dataset->count++;
        added->first = dataset->total;
        for (int64_t t = 0; t < own; t++) {
            if (added->tokens->ids[t] <= info->largest_id) continue;
            info->largest_id = added->tokens->ids[t];
            snprintf(dataset->largest_place, sizeof dataset->largest_place, "%s, token %" PRId64, file->path,
                     added->first - file_start + t);
        }
        added->end = dataset->total += own;
        if (dataset->total <= dataset->cached_tokens) continue;
        tn_get_data(self)->free_tokens(self, added->tokens);
        added->tokens = NULL;
    }
    // A tokenizer that needs characters has refused it by now. One of bytes takes any, which may be what is wanted.
    if (at.odd_line && !dataset->warned++)
        self->host->log(self, TN_WARNING,
                        "%s:%" PRId64 ": this is not UTF-8 text, so its bytes are trained on as they are", file->path,
                        at.odd_line);
    return TN_OK;
}

static tn_status open_text(tn_instance *self, tn_data_info *info) {
    text *dataset = self->state;
    for (int64_t i = 0; i < dataset->path.count; i++)
        if (index_file(self, dataset->files[i], info) != TN_OK) return TN_FAILED;
    if (dataset->total <= dataset->seq_len)
        return self->host->fail(self, TN_BAD_INPUT, "%s has %" PRId64 " tokens, and one window needs seq_len + 1",
                                dataset->path.texts[0], dataset->total);
    info->samples = (dataset->total - 1) / dataset->seq_len;
    info->longest = dataset->seq_len;
    info->vocabulary = tn_get_data(self)->vocabulary(self);
    info->largest_id_place = dataset->largest_place;
    return TN_OK;
}

static int by_place(const void *key, const void *item) {
    const int64_t place = *(const int64_t *)key;
    const entry *candidate = item;
    return (place >= candidate->end) - (place < candidate->first);
}

static tn_status read_window(tn_instance *self, int64_t start, int64_t *inputs, int64_t *targets) {
    const text *dataset = self->state;
    const int64_t last = start + dataset->seq_len;
    const entry *from = bsearch(&start, dataset->entries, (size_t)dataset->count, sizeof *from, by_place);
    for (int64_t at = start; at <= last; from++) {
        const tn_tokens *tokens =
            from->tokens ? from->tokens : stretch_again(self, &from->part, from->end - from->first);
        if (!tokens) return TN_FAILED;
        for (; at <= last && at < from->end; at++) {
            if (at < last) *inputs++ = tokens->ids[at - from->first];
            if (at > start) *targets++ = tokens->ids[at - from->first];
        }
        if (!from->tokens) tn_get_data(self)->free_tokens(self, tokens);
    }
    return TN_OK;
}

static tn_status read_windows(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    static const char *const names[] = {"input_ids", "labels"};
    const int64_t length = ((const text *)self->state)->seq_len, shape[] = {count, length};
    int64_t *fields[2];
    for (int i = 0; i < 2; i++) {
        tn_tensor *tensor = self->host->new_tensor(self, TN_I64, 2, shape);
        if (!(fields[i] = self->host->edit(self, tensor, TN_I64))) return TN_FAILED;
        self->host->set_field(self, batch, names[i], tensor);
    }
    for (int64_t i = 0; i < count; i++)
        if (read_window(self, indices[i] * length, fields[0] + i * length, fields[1] + i * length) != TN_OK)
            return TN_FAILED;
    return TN_OK;
}

static const tn_option options[] = {
    TN_PATHS(text, path, NULL, "a file, a glob, or a list of them"),
    TN_INTEGER(text, seq_len, NULL, 1, 1e9, "tokens in a sample"),
    TN_FLAG(text, keep_crlf, "false", "do not read CRLF as LF"),
    TN_INTEGER(text, cached_tokens, "4000000", 0, 1e15, "how many stay in memory; others are tokenized at each use"),
};
static const tn_dataset_table dataset_table = {.table = TN_DATASET_TABLE, .open = open_text, .read = read_windows};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "text",
    .version = "1.0",
    .summary = "plain text, in windows of a fixed number of tokens",
    .state_size = sizeof(text),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = destroy,
};
