// A reader's dataset: all that tenter/records.h does for it, from its files to its batches.
//
//   feed -> record -> forms -> document -> store, in the cache -> packing -> batch
//
// Records are tokenized once, by indexer.h. After that a sample is read from the store, and the files are only watched.
#pragma once

#include "host/base/steady_file.h"
#include "host/records/cache.h"
#include "host/records/packing.h"

typedef struct tn_corpus {
    // The owner sets these. The arena's error is the one that the reader fails into.
    tn_instance *reader;
    tn_record_scan *scan;
    tn_arena *arena;
    tn_recipe recipe;
    tn_cache_key key;       // by `open`
    bool is_regression;     // by `open`, if the model or the training data has real numbers for labels
    const int64_t *outputs; // how many labels the model has, once it is built

    tn_steady_file *files; // one that is no regular file has no path
    int64_t *sizes;
    tn_token_store store;
    tn_packing packing;
    bool has_class_sets; // a sample has any number of classes, and a batch a 1 or 0 for each of the outputs
    int64_t *labels;     // the model's, for each class name of the store; NULL if the labels are numbers
} tn_corpus;

// The corpus then lasts as long as the arena. It teaches a tokenizer that is learning.
tn_status tn_corpus_create(tn_corpus *corpus);
tn_status tn_corpus_open(tn_corpus *corpus, tn_data_info *info);
static inline bool tn_corpus_has(const tn_corpus *corpus, tn_note note) {
    return corpus->store.summary.notes[note].count;
}
// How many tokens of a plain text a sample has. A masked LM's has the tokenizer's special ones around those.
int64_t tn_corpus_window(const tn_corpus *corpus);
// Fills a document that is all zero. Free it whatever the status.
tn_status tn_corpus_get(tn_corpus *corpus, int64_t number, tn_document *document);
