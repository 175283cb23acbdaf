// A text file of any size, tokenized a line at a time as the run needs it, and from its start again after its end.
// There is no index and no wait before the first step. The price is that nothing is shuffled, and that a resumed run
// reads its way back to where it was.
#define _POSIX_C_SOURCE 200809L // NOLINT(*reserved*,*dcl*): for getline
#include <tenter/dataset.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct stream {
    const char *path;
    int64_t seq_len;
    FILE *file;
    char *line;
    size_t room;
    const tn_tokens *tokens; // of the last line
    int64_t first, end;      // their places in the stream
} stream;

// The token at a place in the stream, or -1 after a failure.
static int32_t token_at(tn_instance *self, int64_t place) {
    const tn_data_services *data = tn_get_data(self);
    stream *it = self->state;
    if (place < it->first && fseek(it->file, 0, SEEK_SET) == 0) it->first = it->end = 0;
    for (int ends = 0; place >= it->end;) {
        const int64_t bytes = getline(&it->line, &it->room, it->file);
        if (bytes < 0) {
            if (ferror(it->file) || ends++ || fseek(it->file, 0, SEEK_SET) != 0)
                return self->host->fail(self, TN_BAD_INPUT, "cannot read text from %s", it->path), -1;
            continue;
        }
        data->free_tokens(self, it->tokens);
        if (!(it->tokens = data->encode(self, &(tn_text){it->line, bytes, it->path, 0, 0}, 0))) return -1;
        it->first = it->end;
        it->end += it->tokens->count;
        ends *= !it->tokens->count;
    }
    return it->tokens->ids[place - it->first];
}

static tn_status open_file(tn_instance *self, tn_data_info *info) {
    stream *it = self->state;
    if (!(it->file = fopen(it->path, "re"))) return self->host->fail(self, TN_BAD_INPUT, "cannot open %s", it->path);
    info->samples = TN_ENDLESS;
    info->longest = it->seq_len;
    info->vocabulary = tn_get_data(self)->vocabulary(self);
    return TN_OK;
}

static tn_status read_rows(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    const tn_host *host = self->host;
    const int64_t length = ((const stream *)self->state)->seq_len, shape[] = {count, length};
    tn_tensor *inputs = host->new_tensor(self, TN_I32, 2, shape), *labels = host->new_tensor(self, TN_I32, 2, shape);
    int32_t *ids = host->edit(self, inputs, TN_I32), *next = host->edit(self, labels, TN_I32);
    for (int64_t i = 0; ids && next && i < inputs->count; i++) {
        const int64_t place = indices[i / length] * length + i % length;
        if ((ids[i] = token_at(self, place)) < 0 || (next[i] = token_at(self, place + 1)) < 0) return TN_FAILED;
    }
    host->set_field(self, batch, "input_ids", inputs);
    return host->set_field(self, batch, "labels", labels);
}

static void destroy(tn_instance *self) {
    stream *it = self->state;
    tn_get_data(self)->free_tokens(self, it->tokens);
    free(it->line);
    if (it->file) (void)fclose(it->file);
}

static const tn_option options[] = {
    TN_PATH(stream, path, NULL, "the text"),
    TN_INTEGER(stream, seq_len, "64", 1, 1e7, "tokens in a sample"),
};
static const tn_dataset_table dataset = {.table = TN_DATASET_TABLE, .open = open_file, .read = read_rows};
static const tn_table *const tables[] = {&dataset.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "stream",
    .version = "1.0",
    .summary = "reads text as the run goes, with no index",
    .state_size = sizeof(stream),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .destroy = destroy,
};
