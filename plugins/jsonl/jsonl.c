// JSON objects with `text`, `prompt` and `completion`, or `messages`. A sample is one document or, with packing, as
// many whole ones in a row as fit. Only the place of each sample is kept; `read` tokenizes it again.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "document.h"

typedef struct sample {
    place start;
    int32_t documents, tokens;
} sample;

typedef struct jsonl {
    tn_list path, ignore_fields;
    int64_t seq_len, packing;
    const tn_text_file **files;
    sample *samples; // malloc'ed
    int64_t count, capacity;
    char largest_place[512];
} jsonl;

static records records_from(tn_instance *self, place start) {
    const jsonl *dataset = self->state;
    return (records){self, dataset->files, dataset->path.count, dataset->ignore_fields, .at = start};
}

static tn_status create(tn_instance *self) {
    jsonl *dataset = self->state;
    const tn_data_services *data = tn_get_data(self);
    if (!(dataset->files = self->host->allocate(self, dataset->path.count, sizeof(tn_text_file *)))) return TN_FAILED;
    for (int64_t i = 0; i < dataset->path.count; i++)
        if (!(dataset->files[i] = data->open_text(self, dataset->path.texts[i], 0))) return TN_FAILED;
    if (!data->learning(self)) return TN_OK;
    records in = records_from(self, (place){0});
    tn_status status = TN_OK;
    while (status == TN_OK && (status = records_next(&in)) == TN_OK && in.record) status = document_teach(&in);
    records_close(&in);
    return status;
}

static void destroy(tn_instance *self) { free(((jsonl *)self->state)->samples); }

static tn_status add_to_samples(tn_instance *self, place start, int32_t tokens) {
    jsonl *dataset = self->state;
    sample *last = dataset->packing && dataset->count ? &dataset->samples[dataset->count - 1] : NULL;
    if (last && last->tokens + tokens <= dataset->seq_len && last->documents < INT32_MAX) {
        *last = (sample){last->start, last->documents + 1, last->tokens + tokens};
        return TN_OK;
    }
    if (!dataset->samples || dataset->count == dataset->capacity) {
        dataset->capacity = 2 * dataset->capacity + 64;
        sample *grown = realloc(dataset->samples, (size_t)dataset->capacity * sizeof *grown);
        if (!grown) return self->host->fail(self, TN_FAILED, "out of memory for the index");
        dataset->samples = grown;
    }
    dataset->samples[dataset->count++] = (sample){start, 1, tokens};
    return TN_OK;
}

// Documents of one kind.
typedef struct tally {
    int64_t count;
    place first;
} tally;

static void note(tally *kind, place start) {
    if (kind->count++ == 0) kind->first = start;
}

static void warn(const records *in, tally kind, int64_t documents, const char *what) {
    if (!kind.count) return;
    in->self->host->log(in->self, TN_WARNING, "%" PRId64 " of %" PRId64 " samples %s; the first is at %s:%" PRId64,
                        kind.count, documents, what, in->files[kind.first.file]->path, kind.first.lines_before + 1);
}

static tn_status index_documents(records *in, document *next, tn_data_info *info) {
    jsonl *dataset = in->self->state;
    tally truncated = {0}, untargeted = {0}, mended = {0}, unread = {0};
    char about_unread[160] = "";
    int64_t documents = 0;
    tn_status status;
    for (; (status = document_next(in, dataset->seq_len, next)) == TN_OK && next->tokens; documents++) {
        int64_t targets = 0;
        for (int64_t at = 0; at < next->kept; at++) {
            targets += document_label(next, at) != TN_IGNORED_LABEL;
            if (next->tokens->ids[at] <= info->largest_id) continue;
            info->largest_id = next->tokens->ids[at];
            snprintf(dataset->largest_place, sizeof dataset->largest_place, "%s:%" PRId64,
                     in->files[in->start.file]->path, in->start.lines_before + 1);
        }
        if (next->tokens->count > next->kept) note(&truncated, in->start);
        if (!targets) note(&untargeted, in->start);
        if (in->mended) note(&mended, in->start);
        if (next->unread && !unread.count)
            snprintf(about_unread, sizeof about_unread,
                     "have a field in a message, such as \"%.60s\", that the chat template is not given", next->unread);
        if (next->unread) note(&unread, in->start);
        if (add_to_samples(in->self, in->start, (int32_t)next->kept) != TN_OK) return TN_FAILED;
    }
    if (status != TN_OK) return status;
    warn(in, truncated, documents, "are truncated to seq_len");
    warn(in, untargeted, documents, "are left with no target");
    warn(in, mended, documents, "have half of a surrogate pair, which is read as U+FFFD");
    warn(in, unread, documents, about_unread);
    if (!documents || untargeted.count < documents) return TN_OK;
    return in->self->host->fail(in->self, TN_BAD_INPUT, "no sample of %s has a target; %s", dataset->path.texts[0],
                                truncated.count ? "raise seq_len" : "give them a completion or an assistant's turn");
}

static tn_status open_jsonl(tn_instance *self, tn_data_info *info) {
    const jsonl *dataset = self->state;
    records in = records_from(self, (place){0});
    document next = {0};
    const tn_status status = index_documents(&in, &next, info);
    document_free(&in, &next);
    records_close(&in);
    info->samples = dataset->count;
    for (int64_t i = 0; i < dataset->count; i++)
        if (dataset->samples[i].tokens > info->longest)
            info->longest = dataset->samples[info->longest_sample = i].tokens;
    info->vocabulary = tn_get_data(self)->vocabulary(self);
    info->largest_id_place = dataset->largest_place;
    return status;
}

enum { INPUT_IDS, LABELS, ATTENTION_MASK, POSITION_IDS, FIELDS };

// `start` is the row's place in each field.
static tn_status read_sample(tn_instance *self, const sample *wanted, int64_t *const *fields, int64_t start) {
    const int64_t end = start + wanted->tokens;
    records in = records_from(self, wanted->start);
    document next = {0};
    tn_status status = TN_OK;
    for (int32_t i = 0; i < wanted->documents && status == TN_OK; i++, start += next.kept) {
        status = document_next(&in, ((const jsonl *)self->state)->seq_len, &next);
        for (int64_t at = 0; next.tokens && start + next.kept <= end && at < next.kept; at++) {
            fields[INPUT_IDS][start + at] = next.tokens->ids[at];
            fields[LABELS][start + at] = document_label(&next, at);
            fields[ATTENTION_MASK][start + at] = 1;
            if (fields[POSITION_IDS]) fields[POSITION_IDS][start + at] = at;
        }
    }
    document_free(&in, &next);
    records_close(&in);
    return status != TN_OK || start == end ? status : records_refuse(&in, "the file has changed since the run started");
}

static tn_status read_samples(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    static const char *const names[FIELDS] = {"input_ids", "labels", "attention_mask", "position_ids"};
    const jsonl *dataset = self->state;
    int64_t shape[] = {count, 1}, *fields[FIELDS] = {0};
    for (int64_t row = 0; row < count; row++)
        if (dataset->samples[indices[row]].tokens > shape[1]) shape[1] = dataset->samples[indices[row]].tokens;
    for (int i = 0; i < (dataset->packing ? FIELDS : POSITION_IDS); i++) {
        tn_tensor *tensor = self->host->new_tensor(self, TN_I64, 2, shape);
        if (!(fields[i] = self->host->edit(self, tensor, TN_I64))) return TN_FAILED;
        self->host->set_field(self, batch, names[i], tensor);
    }
    for (int64_t i = 0; i < count * shape[1]; i++) fields[LABELS][i] = TN_IGNORED_LABEL;
    for (int64_t row = 0; row < count; row++)
        if (read_sample(self, &dataset->samples[indices[row]], fields, row * shape[1]) != TN_OK) return TN_FAILED;
    return TN_OK;
}

static const tn_option options[] = {
    TN_PATHS(jsonl, path, NULL, "a file, a glob, or a list of them"),
    TN_INTEGER(jsonl, seq_len, "1024", 2, 1e9, "the most tokens in a sample; a longer document is truncated"),
    TN_FLAG(jsonl, packing, "false", "fill each sample with as many whole documents as fit"),
    TN_TEXTS(jsonl, ignore_fields, "", NULL, "fields of records and messages to treat as absent"),
};
static const tn_dataset_table dataset_table = {.table = TN_DATASET_TABLE, .open = open_jsonl, .read = read_samples};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "jsonl",
    .version = "1.0",
    .summary = "JSON lines of text, prompts with completions, or chats",
    .state_size = sizeof(jsonl),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = destroy,
};
