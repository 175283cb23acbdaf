// A run's datasets, the samples of each that training and evaluation use, and the tokenizer that they share.
#pragma once

#include "host/chat/chat.h"
#include "host/plugins/instances.h"
#include "host/tokenizer/changes.h"

// The samples of a dataset that training, or evaluation, uses.
typedef struct tn_samples {
    tn_plugin_instance *dataset; // NULL if there are none
    int64_t count;
    int64_t first;           // they are `count` in a row from here,
    const int64_t *indices;  // unless this lists them
    int64_t longest_sample;  // its index in the dataset
    const char *name;        // of an evaluation set that has one, or NULL
    struct tn_samples *next; // the next such set
} tn_samples;

static inline int64_t tn_sample_index(const tn_samples *samples, int64_t position) {
    return samples->indices ? samples->indices[position] : samples->first + position;
}

// On this thread, into an empty batch, by their indices in the dataset.
tn_status tn_samples_read(const tn_samples *samples, tn_engine *engine, const int64_t *indices, int64_t count,
                          tn_batch *batch);

typedef struct tn_datasets {
    const tn_settings *settings; // the owner sets this
    tn_samples train, eval;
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
