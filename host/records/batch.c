#include "host/records/batch.h"

#include "host/base/scalar.h"

// Each points at one sample's values. NULL for a field that the batch lacks.
typedef struct fields {
    int64_t *ids, *labels, *mask, *positions, *types, *word_starts;
    float *real_labels;
    int64_t length, outputs; // of a row, and of real_labels
} fields;

static void *add_field(const tn_corpus *corpus, tn_batch *batch, const char *name, tn_dtype dtype, int32_t rank,
                       const int64_t *shape) {
    tn_instance *self = corpus->reader;
    tn_tensor *tensor = self->host->new_tensor(self, dtype, rank, shape);
    void *values = self->host->edit(self, tensor, dtype);
    return values && self->host->set_field(self, batch, name, tensor) == TN_OK ? values : NULL;
}

static int64_t label_of(const tn_corpus *corpus, int64_t stored) {
    return corpus->labels && stored != TN_IGNORED_LABEL ? corpus->labels[stored] : stored;
}

static void put_labels(const tn_corpus *corpus, const tn_document *document, int64_t sample, const fields *to) {
    const double *labels = document->labels.items;
    for (int64_t i = 0; i < document->labels.count; i++)
        if (corpus->is_regression)
            to->real_labels[sample * to->outputs + i] = (float)labels[i];
        else if (corpus->has_class_sets)
            to->real_labels[sample * to->outputs + label_of(corpus, (int64_t)labels[i])] = 1;
        else
            to->labels[sample] = label_of(corpus, (int64_t)labels[i]);
}

// `start` is the document's place in the sample's first row.
static void put_document(const tn_corpus *corpus, const tn_document *document, int64_t sample, int64_t start,
                         const fields *to) {
    const int rows = tn_rows_of(document->kind);
    for (int side = 0; side < rows; side++) {
        const tn_row *row = &document->rows[side];
        for (int64_t at = 0, place = (sample * rows + side) * to->length + start; at < row->ids.count; at++, place++) {
            to->ids[place] = row->ids.items[at];
            to->mask[place] = 1;
            if (to->positions) to->positions[place] = at;
            if (to->types) to->types[place] = at >= row->ids.count - document->typed;
            if (to->word_starts) to->word_starts[place] = row->targets[at] != TN_IGNORED_LABEL;
            if (document->kind == TN_TAGGED)
                to->labels[place] = label_of(corpus, row->targets[at]);
            else if (tn_is_causal(document->kind) && at + 1 < row->ids.count)
                to->labels[place] = row->targets[at + 1];
        }
    }
    put_labels(corpus, document, sample, to);
}

static tn_status read_sample(tn_corpus *corpus, int64_t index, int64_t sample, const fields *to) {
    const tn_packing *packing = &corpus->packing;
    tn_status status = TN_OK;
    for (int64_t at = tn_packing_start(packing, index), start = 0;
         at < tn_packing_start(packing, index + 1) && status == TN_OK; at++) {
        tn_document document = {0};
        if ((status = tn_corpus_get(corpus, tn_packing_document(packing, at), &document)) == TN_OK)
            put_document(corpus, &document, sample, start, to);
        start += document.rows->ids.count;
        tn_document_free(&document);
    }
    return status;
}

static tn_status read_documents(tn_corpus *corpus, const int64_t *indices, int64_t count, tn_batch *batch) {
    const tn_document_kind kind = (tn_document_kind)corpus->store.summary.kind;
    fields to = {.length = 1};
    for (int64_t i = 0; i < count; i++)
        to.length = tn_max(to.length, tn_packing_tokens(&corpus->packing, &corpus->store, indices[i]));
    const int32_t rank = kind == TN_PAIR ? 3 : 2;
    const int64_t shape[] = {count, kind == TN_PAIR ? 2 : to.length, to.length};
    to.ids = add_field(corpus, batch, "input_ids", TN_I64, rank, shape);
    to.outputs = corpus->has_class_sets ? *corpus->outputs : corpus->store.summary.most_labels;
    if (kind == TN_LABELLED && (corpus->is_regression || corpus->has_class_sets))
        to.real_labels =
            add_field(corpus, batch, "labels", TN_F32, 1 + (to.outputs > 1), (int64_t[]){count, to.outputs});
    else if (kind != TN_UNLABELLED)
        to.labels = add_field(corpus, batch, "labels", TN_I64, kind == TN_LABELLED ? 1 : rank, shape);
    to.mask = add_field(corpus, batch, "attention_mask", TN_I64, rank, shape);
    if (corpus->recipe.options.packing) to.positions = add_field(corpus, batch, "position_ids", TN_I64, rank, shape);
    if (tn_corpus_has(corpus, TN_NOTE_TYPES))
        to.types = add_field(corpus, batch, "token_type_ids", TN_I64, rank, shape);
    if (kind == TN_UNLABELLED && tn_corpus_has(corpus, TN_NOTE_WORDS))
        to.word_starts = add_field(corpus, batch, "word_starts", TN_I64, rank, shape);
    TN_TRY(corpus->arena->error->status);
    for (int64_t i = 0; to.labels && kind != TN_LABELLED && i < count * tn_rows_of(kind) * to.length; i++)
        to.labels[i] = TN_IGNORED_LABEL;
    for (int64_t i = 0; i < count; i++) TN_TRY(read_sample(corpus, indices[i], i, &to));
    return TN_OK;
}

static tn_status put_prompts(const tn_corpus *corpus, const tn_document *prompts, int64_t count, tn_batch *batch) {
    int64_t length = 1, bytes = 1;
    for (int64_t i = 0; i < count; i++) {
        length = tn_max(length, prompts[i].rows->ids.count);
        bytes = tn_max(bytes, (int64_t)strlen(prompts[i].record) + 1);
    }
    int64_t *ids = add_field(corpus, batch, "input_ids", TN_I64, 2, (int64_t[]){count, length}),
            *mask = add_field(corpus, batch, "attention_mask", TN_I64, 2, (int64_t[]){count, length}),
            *chats = add_field(corpus, batch, "is_chat", TN_I64, 1, &count);
    char *records = add_field(corpus, batch, "record", TN_U8, 2, (int64_t[]){count, bytes});
    if (!ids || !mask || !chats || !records) return tn_failure(corpus->arena->error);
    for (int64_t i = 0; i < count; i++) {
        const tn_ids *own = &prompts[i].rows->ids;
        for (int64_t at = 0; at < own->count; at++) ids[i * length + at] = own->items[at], mask[i * length + at] = 1;
        chats[i] = tn_has_note(&prompts[i], TN_NOTE_CHAT);
        memcpy(records + i * bytes, prompts[i].record, strlen(prompts[i].record));
    }
    return TN_OK;
}

static tn_status read_prompts(tn_corpus *corpus, const int64_t *indices, int64_t count, tn_batch *batch) {
    tn_document *prompts = corpus->reader->host->scratch(corpus->reader, count, sizeof *prompts);
    if (!prompts) return TN_FAILED;
    tn_status status = TN_OK;
    for (int64_t i = 0; i < count && status == TN_OK; i++) status = tn_corpus_get(corpus, indices[i], &prompts[i]);
    if (status == TN_OK) status = put_prompts(corpus, prompts, count, batch);
    for (int64_t i = 0; i < count; i++) tn_document_free(&prompts[i]);
    return status;
}

// A stretch is stored as one word and its ids, so its offset gives its place in the stream.
static int64_t first_token(const tn_token_store *store, int64_t stretch) {
    return tn_store_entry_of(store, stretch)->offset - stretch;
}

static int64_t stretch_at(const tn_token_store *store, int64_t token) {
    int64_t low = 0;
    for (int64_t high = store->summary.documents - 1; low < high;) {
        const int64_t middle = (low + high + 1) / 2;
        if (first_token(store, middle) <= token)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

// The targets, unless they are NULL, are the inputs one token on.
static tn_status read_window(tn_corpus *corpus, int64_t start, int64_t *inputs, int64_t *targets) {
    const int64_t end = start + tn_corpus_window(corpus), last = end - !targets;
    tn_status status = TN_OK;
    for (int64_t at = start, stretch = stretch_at(&corpus->store, start); at <= last && status == TN_OK; stretch++) {
        const int64_t first = first_token(&corpus->store, stretch);
        tn_document document = {0};
        const tn_ids *ids = &document.rows->ids;
        status = tn_corpus_get(corpus, stretch, &document);
        for (; status == TN_OK && at <= last && at < first + ids->count; at++) {
            if (at < end) *inputs++ = ids->items[at - first];
            if (at > start && targets) *targets++ = ids->items[at - first];
        }
        tn_document_free(&document);
    }
    return status;
}

static tn_status read_windows_to_mask(tn_corpus *corpus, const int64_t *indices, int64_t count, tn_batch *batch) {
    const tn_ids before = tn_tokenizer_before(corpus->recipe.tokenizer),
                 after = tn_tokenizer_after(corpus->recipe.tokenizer);
    const int64_t window = tn_corpus_window(corpus), shape[] = {count, corpus->recipe.options.seq_len};
    int64_t *next = add_field(corpus, batch, "input_ids", TN_I64, 2, shape);
    if (!next) return tn_failure(corpus->arena->error);
    for (int64_t sample = 0; sample < count; sample++) {
        for (int64_t i = 0; i < before.count; i++) *next++ = before.items[i];
        TN_TRY(read_window(corpus, indices[sample] * window, next, NULL));
        next += window;
        for (int64_t i = 0; i < after.count; i++) *next++ = after.items[i];
    }
    return TN_OK;
}

tn_status tn_corpus_read(tn_corpus *corpus, const int64_t *indices, int64_t count, tn_batch *batch) {
    if (corpus->store.summary.kind == TN_PROMPT) return read_prompts(corpus, indices, count, batch);
    if (corpus->store.summary.kind != TN_STRETCH) return read_documents(corpus, indices, count, batch);
    if (corpus->recipe.task) return read_windows_to_mask(corpus, indices, count, batch);
    const int64_t length = corpus->recipe.options.seq_len, shape[] = {count, length};
    int64_t *inputs = add_field(corpus, batch, "input_ids", TN_I64, 2, shape);
    int64_t *targets = add_field(corpus, batch, "labels", TN_I64, 2, shape);
    if (!inputs || !targets) return tn_failure(corpus->arena->error);
    for (int64_t i = 0; i < count; i++)
        TN_TRY(read_window(corpus, indices[i] * length, inputs + i * length, targets + i * length));
    return TN_OK;
}
