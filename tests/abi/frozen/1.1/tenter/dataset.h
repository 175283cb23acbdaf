// Datasets: samples by index. The host chooses the indices, so shuffling and holding out work for every dataset.
#ifndef TENTER_DATASET_H
#define TENTER_DATASET_H

#include "plugin.h"

// As `samples`, since ABI 1.1: a stream, whose length nobody knows. It is read in order, and has one epoch that does
// not end. Indices go back only at the start of a run, and jump ahead after a resume and over other ranks' samples.
#define TN_ENDLESS (INT64_C(1) << 53)

// What a model may size itself by. Members that a dataset leaves alone mean "does not apply".
typedef struct tn_data_info {
    uint64_t size;
    int64_t samples;
    int64_t vocabulary;              // the tokenizer's size, if one was used
    int64_t largest_id;              // among token ids and labels; starts as -1
    const char *largest_id_place;    // where that id is, for messages; must last as long as the instance
    int64_t longest, longest_sample; // the most tokens in a sample, and its index
    int64_t channels, height, width;
    // Since ABI 1.1, for labelled text, whose largest_id is then that of its tokens alone: how many outputs its labels
    // call for, which is 1 for regression, and where the label that decides that is. It needs a classifier.
    int64_t classes;
    const char *classes_place;
    int64_t real_labels; // 1 if the labels are not classes, but a real number for each of those outputs
} tn_data_info;

// clang-format off
#define TN_DATASET_TABLE {sizeof(tn_dataset_table), "dataset/1"}
// clang-format on

typedef struct tn_dataset_table {
    tn_table table;
    // Once, after `create` has run for all of the run's datasets.
    tn_status (*open)(tn_instance *self, tn_data_info *info);
    // Sets the fields of `batch`, row i being sample indices[i]. The result must depend on the indices alone.
    // It may run ahead of the step on another thread, so it keeps to its own state and `batch`, and off `self->run`.
    tn_status (*read)(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch);
    // Optional: a sample's class, or -1 for none. With classes, eval_fraction holds out a part of each.
    int64_t (*class_of)(tn_instance *self, int64_t index);
} tn_dataset_table;

// A file as UTF-8, however it was saved: a byte-order mark is dropped, and UTF-16 is converted.
typedef struct tn_text_file {
    uint64_t size;
    const char *path;
    int64_t bytes; // of the text, which may differ from the file's
} tn_text_file;

enum { TN_CRLF_AS_LF = 1 << 0 };

// Text to tokenize. The last three are for messages.
typedef struct tn_text {
    const char *text;
    int64_t bytes;
    const char *path; // or NULL
    int64_t line;     // where it starts, from 1; 0 if that is not known
    int64_t one_line; // 1 if its line ends are not the file's, as in a JSON string
} tn_text;

typedef struct tn_message {
    const char *role; // "system", "user" or "assistant"
    const char *content;
    int64_t bytes;
} tn_message;

typedef struct tn_chat {
    uint64_t size;
    const tn_message *messages;
    int64_t count;
    const char *path; // as in tn_text
    int64_t line;
    // Since ABI 1.1. If set, it replaces `messages` and `count`: a JSON object with "messages", and optionally "tools",
    // "documents" and "chat_template_kwargs" (more variables for the template). The template sees each message whole,
    // with its tool calls or reasoning, once text parts are joined and arguments given as JSON text are parsed. A
    // message with "weight": 0 is no target.
    const char *json;
} tn_chat;

typedef struct tn_tokens {
    uint64_t size;
    int64_t count;
    const int32_t *ids;
    // Unshifted: each is the id at its place or, in a chat but for the assistant's turns, TN_IGNORED_LABEL.
    const int32_t *targets;
} tn_tokens;

// For `encode`.
enum {
    TN_ADD_SPECIAL_TOKENS = 1 << 0, // those that the tokenizer puts around any text, such as one that begins it
    TN_ADD_END = 1 << 1,            // the end-of-text token, if there is one and the text does not end with it
    TN_CONTINUES = 1 << 2           // the text is the rest of a longer one, so no space is put before it
};
enum { TN_SKIP_SPECIAL_TOKENS = 1 << 0 }; // for `decode`

typedef struct tn_data_services {
    uint64_t size;
    // A file's bytes, mapped for as long as the instance lasts.
    const void *(*map_file)(tn_instance *self, const char *path, int64_t *bytes);
    // A safetensors file's tensors, mapped likewise. They must all have the same number of rows.
    tn_batch *(*map_arrays)(tn_instance *self, const char *path);
    // Sets in `to` every field of `from`, with the given rows. They may repeat, and `to` may be `from`.
    tn_status (*copy_rows)(tn_instance *self, tn_batch *to, const tn_batch *from, const int64_t *rows, int64_t count);

    // A file lasts as long as the instance, and costs neither its size in memory nor a descriptor. Offsets are in the
    // text. Reading fails if the file has changed.
    const tn_text_file *(*open_text)(tn_instance *self, const char *path, uint32_t flags);
    tn_status (*read_text)(tn_instance *self, const tn_text_file *file, char *out, int64_t offset, int64_t bytes);

    // In `create`: whether the tokenizer takes its vocabulary from the data. If so, show it all text with `learn`.
    int32_t (*learning)(tn_instance *self);
    tn_status (*learn)(tn_instance *self, const tn_text *text);
    // From `open` on. Tokens last until `free_tokens`, which accepts NULL, so one slot can go through any amount of
    // text. A chat is laid out by the model's template, and its targets are the assistant's turns and their ends.
    const tn_tokens *(*encode)(tn_instance *self, const tn_text *text, uint32_t flags);
    const tn_tokens *(*encode_chat)(tn_instance *self, const tn_chat *chat);
    void (*free_tokens)(tn_instance *self, const tn_tokens *tokens);
    // One more than the tokenizer's largest id.
    int64_t (*vocabulary)(tn_instance *self);

    // The rest are since ABI 1.1.

    // The text of token ids. It ends with a zero but may hold U+0000, so *bytes gets its length, unless that is NULL.
    const char *(*decode)(tn_instance *self, const int32_t *ids, int64_t count, uint32_t flags, int64_t *bytes);
    // The id of one of the tokenizer's special tokens by its role, such as "mask_token"; or -1.
    int32_t (*special_token)(tn_instance *self, const char *role);
} tn_data_services;

static inline const tn_data_services *tn_get_data(tn_instance *self) {
    return (const tn_data_services *)self->host->service(self, "data/1");
}

#endif
