// Files of token ids, as nanoGPT (bare) and llm.c (with a header) write them. The shards are one stream, in the order
// given, cut into windows that follow one another: seq_len inputs, and the seq_len tokens one further on as targets.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenter/dataset.h>

#include "shard.h"

enum { SCANNED_AT_ONCE = 1 << 15 };

typedef struct tokens {
    tn_list path;
    int64_t seq_len;
    const char *dtype;
    shard *shards;
    char largest_place[512];
} tokens;

static tn_status find_largest(tn_instance *self, const shard *file, int64_t *ids, tn_data_info *info) {
    tokens *dataset = self->state;
    int64_t largest = info->largest_id, place = -1;
    for (int64_t start = 0, count; start < file->count; start += count) {
        count = file->count - start < SCANNED_AT_ONCE ? file->count - start : SCANNED_AT_ONCE;
        if (shard_read(self, file, start, count, ids) != TN_OK) return TN_BAD_INPUT;
        for (int64_t at = 0; at < count; at++)
            if (ids[at] > largest) largest = ids[at], place = start + at;
    }
    if (place < 0) return TN_OK;
    info->largest_id = largest;
    snprintf(dataset->largest_place, sizeof dataset->largest_place, "%s, token %" PRId64, file->path, place);
    return TN_OK;
}

static tn_status open_tokens(tn_instance *self, tn_data_info *info) {
    tokens *dataset = self->state;
    int64_t *buffer = self->host->scratch(self, SCANNED_AT_ONCE, sizeof *buffer);
    if (!buffer || !(dataset->shards = self->host->allocate(self, dataset->path.count, sizeof(shard))))
        return TN_FAILED;
    int64_t total = 0;
    for (int64_t i = 0; i < dataset->path.count; i++) {
        shard *file = &dataset->shards[i];
        *file = (shard){.path = dataset->path.texts[i], .first = total};
        if (shard_open(self, file, dataset->dtype) != TN_OK || find_largest(self, file, buffer, info) != TN_OK)
            return TN_BAD_INPUT;
        total += file->count;
    }
    if (total <= dataset->seq_len)
        return self->host->fail(self, TN_BAD_INPUT, "%s has %" PRId64 " tokens, and one window needs seq_len + 1",
                                dataset->path.texts[0], total);
    info->samples = (total - 1) / dataset->seq_len;
    info->longest = dataset->seq_len;
    info->largest_id_place = dataset->largest_place;
    // A tokenizer that the run names goes into the exported folder, so a new model needs all of its ids.
    const char *tokenizer = self->host->setting(self, "tokenizer");
    if (tokenizer && strcmp(tokenizer, "chars") != 0) info->vocabulary = tn_get_data(self)->vocabulary(self);
    return TN_OK;
}

static int by_place(const void *key, const void *item) {
    const int64_t place = *(const int64_t *)key;
    const shard *file = item;
    return (place >= file->first + file->count) - (place < file->first);
}

static tn_status read_stream(tn_instance *self, int64_t start, int64_t count, int64_t *out) {
    const tokens *dataset = self->state;
    const shard *file = bsearch(&start, dataset->shards, (size_t)dataset->path.count, sizeof *file, by_place);
    for (int64_t done = 0, own; done < count; done += own, file++) {
        own = file->first + file->count - (start + done);
        if (own > count - done) own = count - done;
        if (shard_read(self, file, start + done - file->first, own, out + done) != TN_OK) return TN_BAD_INPUT;
    }
    return TN_OK;
}

static tn_status read_windows(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    static const char *const names[] = {"input_ids", "labels"};
    const int64_t length = ((const tokens *)self->state)->seq_len, shape[] = {count, length};
    int64_t *window = self->host->scratch(self, length + 1, sizeof *window), *fields[2];
    for (int shift = 0; shift < 2; shift++) {
        tn_tensor *tensor = self->host->new_tensor(self, TN_I64, 2, shape);
        if (!window || !(fields[shift] = self->host->edit(self, tensor, TN_I64))) return TN_FAILED;
        self->host->set_field(self, batch, names[shift], tensor);
    }
    for (int64_t i = 0; i < count; i++) {
        if (read_stream(self, indices[i] * length, length + 1, window) != TN_OK) return TN_BAD_INPUT;
        for (int shift = 0; shift < 2; shift++)
            memcpy(fields[shift] + i * length, window + shift, (size_t)length * sizeof *window);
    }
    return TN_OK;
}

static const tn_option options[] = {
    TN_PATHS(tokens, path, NULL, "a file, a glob, or a list of them"),
    TN_INTEGER(tokens, seq_len, NULL, 1, 1e9, "tokens in a sample"),
    TN_TEXT(tokens, dtype, "", "uint16|uint32", "of the ids in a file that has no header; by default uint16"),
};
static const tn_dataset_table dataset_table = {.table = TN_DATASET_TABLE, .open = open_tokens, .read = read_windows};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "tokens",
    .version = "1.0",
    .summary = "nanoGPT and llm.c files of token ids, in windows of a fixed number",
    .state_size = sizeof(tokens),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
