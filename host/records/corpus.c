#include "host/records/corpus.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/records/forms.h"
#include "host/records/indexer.h"
#include "host/records/summary.h"

static tn_feed feed_of(const tn_corpus *corpus) {
    return (tn_feed){corpus->reader, corpus->scan, &corpus->recipe.options.path, .error = corpus->arena->error};
}

static void free_corpus(void *item) {
    tn_corpus *corpus = item;
    tn_token_store_close(&corpus->store);
    free(corpus->packing.starts);
    free(corpus->packing.order);
}

tn_status tn_corpus_create(tn_corpus *corpus) {
    const tn_records *options = &corpus->recipe.options;
    tn_arena *arena = corpus->arena;
    tn_token_store_start(&corpus->store, -1, 0);
    TN_TRY(tn_arena_defer(arena, free_corpus, corpus));
    TN_TRY(tn_forms_check_columns(&options->columns, arena->error));
    if (options->packing_strategy && !options->packing)
        return tn_refuse(arena->error, "packing_strategy has no effect without packing: true");
    if (!(corpus->files = tn_arena_allocate(arena, options->path.count, sizeof *corpus->files)) ||
        !(corpus->sizes = tn_arena_allocate(arena, options->path.count, sizeof *corpus->sizes)))
        return TN_FAILED;
    for (int64_t i = 0; i < options->path.count; i++) {
        struct stat about;
        if (stat(options->path.texts[i], &about) == 0 && S_ISREG(about.st_mode))
            corpus->files[i] =
                (tn_steady_file){options->path.texts[i], corpus->sizes[i] = about.st_size, about.st_mtim};
    }
    const tn_tokenizer *tokenizer = corpus->recipe.tokenizer;
    if (tokenizer && tn_corpus_window(corpus) < 1)
        return tn_refuse(arena->error, "seq_len leaves no room for a text between the tokenizer's special tokens");
    return tokenizer && tn_tokenizer_is_learning(tokenizer) ? tn_teach(&corpus->recipe, feed_of(corpus)) : TN_OK;
}

// A run whose data has changed under it could not be resumed or repeated, so it stops at once.
static tn_status check_file(const tn_corpus *corpus, int64_t file) {
    tn_reading in;
    if (!corpus->files[file].path) return TN_OK;
    return tn_reading_resume(&in, &corpus->files[file], corpus->arena->error) ?: tn_reading_end(&in, TN_OK);
}

static tn_status check_files(const tn_corpus *corpus) {
    for (int64_t file = 0; file < corpus->recipe.options.path.count; file++) TN_TRY(check_file(corpus, file));
    return TN_OK;
}

static tn_status fill(void *context, tn_token_store *store) {
    const tn_corpus *corpus = context;
    return check_files(corpus) ?: tn_index(store, &corpus->recipe, feed_of(corpus), corpus->sizes) ?: check_files(corpus);
}

// From the chats that it meets, the template learns which token ends a turn, and what to warn of. A start from the
// cache needs both.
static tn_status read_again(const tn_corpus *corpus, tn_note note, int part) {
    if (!tn_corpus_has(corpus, note)) return TN_OK;
    const tn_store_summary *summary = &corpus->store.summary;
    const tn_record_place place = summary->notes[note].first;
    const tn_item item = {tn_pile_text(&corpus->store.parts[part]), place.file, place.line,
                          .flags = summary->record_flags};
    tn_document document = {0};
    const tn_status status = tn_item_read(&corpus->recipe, &item, &document, corpus->arena->error);
    tn_document_free(&document);
    return status;
}

static const char *spell_place(const tn_corpus *corpus, tn_record_place place) {
    return tn_arena_format(corpus->arena, "%s%s%" PRId64, corpus->recipe.options.path.texts[place.file],
                           corpus->store.summary.kind == TN_STRETCH ? ", token " : ":", place.line);
}

static int by_name(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

// New classes become labels in the order of their names, as an image folder's do.
static tn_status label_names(tn_corpus *corpus, tn_data_info *info) {
    const tn_slice stored = tn_pile_text(&corpus->store.parts[TN_CLASS_NAMES]);
    const int64_t count = corpus->store.summary.largest_label + 1;
    const char **sorted = tn_arena_allocate(corpus->arena, count, sizeof *sorted), *name = stored.at;
    int64_t *labels = tn_arena_allocate(corpus->arena, count, sizeof *labels);
    if (!sorted || !labels || !(corpus->labels = tn_arena_allocate(corpus->arena, count, sizeof *labels)))
        return TN_FAILED;
    for (int64_t i = 0; i < count; i++, name += strlen(name) + 1) sorted[i] = name;
    qsort(sorted, (size_t)count, sizeof *sorted, by_name);
    TN_TRY(tn_get_model_config(corpus->reader)
               ->label_classes(corpus->reader, corpus->recipe.options.path.texts[0], sorted, count, labels));
    name = stored.at;
    for (int64_t i = 0; i < count; i++, name += strlen(name) + 1) {
        corpus->labels[i] = labels[(const char **)bsearch(&name, sorted, (size_t)count, sizeof name, by_name) - sorted];
        info->classes = tn_max(info->classes, corpus->labels[i] + 1);
    }
    return TN_OK;
}

// Lists of numbers are a value for each output if they can be: all of one length, and with fractions or just 0 and 1.
static tn_status describe_labels(tn_corpus *corpus, tn_data_info *info) {
    const tn_store_summary *summary = &corpus->store.summary;
    const bool named = tn_corpus_has(corpus, TN_NOTE_NAME), real = tn_corpus_has(corpus, TN_NOTE_REAL),
               even = summary->fewest_labels == summary->most_labels,
               flags = even && summary->most_labels > 1 && summary->largest_label <= 1;
    corpus->is_regression = summary->kind == TN_LABELLED && !named && (corpus->is_regression || real || flags);
    corpus->has_class_sets = !corpus->is_regression && tn_corpus_has(corpus, TN_NOTE_LIST);
    info->real_labels = corpus->is_regression || corpus->has_class_sets;
    info->classes = corpus->is_regression ? summary->most_labels : named ? 2 : tn_max(summary->largest_label + 1, 2);
    if (!(info->classes_place = spell_place(corpus, summary->largest_label < 0 ? summary->notes[TN_NOTE_NUMBER].first
                                                                               : summary->largest_label_place)))
        return TN_FAILED;
    if (corpus->is_regression && (!even || !summary->most_labels))
        return tn_refuse(corpus->arena->error,
                         "%s: a number for each output needs lists of one length, and they have from %" PRId64
                         " to %" PRId64,
                         info->classes_place, summary->fewest_labels, summary->most_labels);
    if (!corpus->is_regression && tn_corpus_has(corpus, TN_NOTE_NEGATIVE))
        return tn_refuse(corpus->arena->error,
                         "%s: a class cannot be negative; leave out records that have no label, or for regression "
                         "write the labels with a decimal point",
                         spell_place(corpus, summary->notes[TN_NOTE_NEGATIVE].first));
    return named ? label_names(corpus, info) : TN_OK;
}

// Only `host predict` has a use for a classifier's records without labels.
static tn_status check_task(const tn_corpus *corpus) {
    const tn_recipe *recipe = &corpus->recipe;
    const int64_t kind = corpus->store.summary.kind;
    const bool masked = tn_recipe_is_for(recipe, TN_MASKED_LM),
               of_tokens = tn_recipe_is_for(recipe, TN_TOKEN_CLASSIFICATION);
    const bool fits = kind == TN_UNLABELLED ? masked || !corpus->reader->run->training
                      : masked ? kind == TN_STRETCH || (kind == TN_TAGGED && !tn_corpus_has(corpus, TN_NOTE_WORDS))
                               : kind == (of_tokens ? TN_TAGGED : TN_LABELLED);
    if (fits || !recipe->task || !corpus->store.summary.documents) return TN_OK;
    return tn_refuse(corpus->arena->error,
                     "the model's task is %s, for which the records of %s need %s; give the dataset `columns` if they "
                     "have other names, or the model another `task`",
                     recipe->task, recipe->options.path.texts[0],
                     masked      ? "\"text\" or \"input_ids\""
                     : of_tokens ? "\"tokens\" and \"ner_tags\""
                                 : "\"text\" and \"label\"");
}

int64_t tn_corpus_window(const tn_corpus *corpus) {
    const tn_tokenizer *tokenizer = corpus->recipe.tokenizer;
    const int64_t around =
        corpus->recipe.task ? tn_tokenizer_before(tokenizer).count + tn_tokenizer_after(tokenizer).count : 0;
    return corpus->recipe.options.seq_len - around;
}

static tn_status describe_samples(tn_corpus *corpus, tn_data_info *info) {
    const tn_token_store *store = &corpus->store;
    if (store->summary.kind == TN_STRETCH) {
        info->longest = corpus->recipe.options.seq_len;
        info->samples = (store->summary.tokens - !corpus->recipe.task) / tn_corpus_window(corpus);
        return TN_OK;
    }
    TN_TRY(tn_pack(&corpus->packing, store, &corpus->recipe.options, corpus->arena->error));
    info->samples = corpus->packing.samples;
    for (int64_t sample = 0; sample < info->samples; sample++) {
        const int64_t tokens = tn_packing_tokens(&corpus->packing, store, sample);
        if (tokens > info->longest) info->longest = tokens, info->longest_sample = sample;
    }
    if (tn_recipe_is_for(&corpus->recipe, TN_MASKED_LM)) return TN_OK;
    return store->summary.kind == TN_LABELLED || store->summary.kind == TN_TAGGED ? describe_labels(corpus, info)
                                                                                  : TN_OK;
}

tn_status tn_corpus_open(tn_corpus *corpus, tn_data_info *info) {
    const tn_store_summary *summary = &corpus->store.summary;
    TN_TRY(tn_cache_open(&corpus->key, &corpus->store, fill, corpus, corpus->arena->error));
    TN_TRY(check_task(corpus));
    TN_TRY(tn_summary_report(summary, &corpus->recipe.options, corpus->reader, corpus->arena->error));
    TN_TRY(read_again(corpus, TN_NOTE_CHAT, TN_FIRST_CHAT));
    TN_TRY(read_again(corpus, TN_NOTE_LEFT_OUT, TN_FIRST_LEFT_OUT));
    const bool by_label =
        tn_recipe_is_for(&corpus->recipe, TN_MASKED_LM) && summary->largest_label > summary->largest_id;
    info->largest_id = by_label ? summary->largest_label : summary->largest_id;
    if (!(info->largest_id_place =
              spell_place(corpus, by_label ? summary->largest_label_place : summary->largest_id_place)))
        return TN_FAILED;
    return describe_samples(corpus, info);
}

static int64_t file_of(const tn_corpus *corpus, int64_t document) {
    const int64_t *ends = corpus->store.parts[TN_FILE_ENDS].items;
    int64_t low = 0;
    for (int64_t high = corpus->recipe.options.path.count - 1; low < high;) {
        const int64_t middle = (low + high) / 2;
        if (ends[middle] > document)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

// The old store stays until the new one has proved the same, since the packing refers to its index.
static tn_status repair(tn_corpus *corpus) {
    tn_error *error = corpus->arena->error;
    const char *path = corpus->recipe.options.path.texts[0];
    corpus->reader->host->log(corpus->reader, TN_WARNING,
                              "the stored tokens of %s are damaged, so it is tokenized again", path);
    tn_token_store fresh;
    tn_token_store_start(&fresh, corpus->store.descriptor, 0);
    corpus->store.descriptor = -1;
    if (tn_cache_open(&corpus->key, &fresh, fill, corpus, error) == TN_OK &&
        fresh.summary.sum != corpus->store.summary.sum)
        tn_report(error, TN_BAD_INPUT, "%s has changed since the run started", path);
    if (error->status == TN_OK) {
        corpus->store.descriptor = fresh.descriptor;
        fresh.descriptor = -1;
    }
    tn_token_store_close(&fresh);
    return error->status;
}

// Another rank may have cached the entry that a repair finds, and that may be damaged in its turn.
tn_status tn_corpus_get(tn_corpus *corpus, int64_t number, tn_document *document) {
    enum { MOST_REPAIRS = 2 };
    TN_TRY(check_file(corpus, file_of(corpus, number)));
    for (int repairs = 0;; repairs++) {
        bool damaged;
        TN_TRY(tn_token_store_get(&corpus->store, number, document, &damaged, corpus->arena->error));
        if (!damaged) return TN_OK;
        if (repairs == MOST_REPAIRS)
            return tn_fail(corpus->arena->error, "cannot read the tokens of %s back",
                           corpus->recipe.options.path.texts[0]);
        TN_TRY(repair(corpus));
    }
}
