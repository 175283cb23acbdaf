// A run's datasets, the samples of each that training and evaluation use, and the tokenizer that they share.
#pragma once

#include "host/chat/chat.h"
#include "host/data/samples.h"
#include "host/tokenizer/changes.h"

// On this thread, into an empty batch, by their indices in the dataset.
tn_status tn_samples_read(const tn_samples *samples, tn_engine *engine, const int64_t *indices, int64_t count,
                          tn_batch *batch);

// Where a batch is in the data.
typedef struct tn_batch_position {
    const tn_samples *source; // NULL for none
    int64_t step, epoch;      // of a training batch
    int64_t first, count;     // in the epoch's order, over all ranks
    bool alone;               // the first data replica takes it all
} tn_batch_position;

typedef struct tn_datasets {
    const tn_settings *settings; // the owner sets this
    tn_samples train, eval;
    tn_samples *parts;               // of `train`, if that is a mix
    tn_batch_position walked;        // order.c's
    tn_data_info info;               // of all together
    tn_tokenizer *tokenizer;         // NULL until it is needed
    tn_chat_template *chat_template; // made with the tokenizer
    _Atomic bool tokenizes;          // a dataset has used the tokenizer, and not only had it opened
    _Atomic bool ends_documents;     // a dataset has asked for the end-of-text token
} tn_datasets;

// What a model is told of no data at all.
#define TN_NO_DATA ((tn_data_info){.size = sizeof(tn_data_info), .largest_id = -1, .largest_id_place = ""})

// A run that only evaluates opens the training data only if it depends on it.
tn_status tn_datasets_open(tn_datasets *data, tn_instances *instances);
static inline tn_tokenizer_changes tn_tokenizer_changes_of(const tn_settings *settings) {
    return (tn_tokenizer_changes){settings->chat_template, settings->eos_token, settings->added_tokens};
}
// Opens the one that the settings name, with their changes, the first time.
tn_tokenizer *tn_datasets_tokenizer(tn_datasets *data, tn_error *error);
