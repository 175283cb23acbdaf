// What a record comes to: its tokens, truncated to seq_len, and what is to be learnt from them.
#pragma once

#include "host/records/record.h"

// All documents of a dataset are of one kind, since it decides the shape of the batch.
typedef enum tn_document_kind {
    TN_NEXT_TOKENS, // a language model's
    TN_PAIR,        // two such rows, the chosen first
    TN_LABELLED,    // one label, or a list of them
    TN_TAGGED,      // a label for each word or token
    TN_UNLABELLED,  // to be masked, or for a classifier to predict on. Its targets are the tokens that start a word
    TN_STRETCH,     // a part of a plain text
    TN_PROMPT       // what a completion is to be generated from
} tn_document_kind;

// What the user is told about, or the run must know of.
typedef enum tn_note {
    TN_NOTE_TRUNCATED,
    TN_NOTE_UNTARGETED,
    TN_NOTE_MENDED,
    TN_NOTE_UNREAD,     // its remark is a field that the chat template does not name
    TN_NOTE_OTHER_FORM, // its remark is the field that decided the form
    TN_NOTE_NOT_UTF8,
    TN_NOTE_TOKENIZED,
    TN_NOTE_ENDED, // with the end-of-text token
    TN_NOTE_CHAT,
    TN_NOTE_LEFT_OUT, // it is a chat with tools or reasoning that the template does not name
    TN_NOTE_NAME,     // its label is one,
    TN_NOTE_NUMBER,   // or this
    TN_NOTE_REAL,     // which has a decimal point
    TN_NOTE_NEGATIVE, // or a sign
    TN_NOTE_LIST,     // it has a list of labels
    TN_NOTE_TYPES,    // some of its tokens have the type 1
    TN_NOTE_WORDS,    // it came as a list of words
    TN_NOTES
} tn_note;

typedef struct tn_row {
    tn_ids ids;
    int32_t *targets; // unshifted, with TN_IGNORED_LABEL; malloc'ed. NULL if they are the ids
    int64_t prompt;   // how many tokens tn_row_mask_prompt has found to be the prompt's
} tn_row;

enum { TN_REMARK_SIZE = 64 };

typedef struct tn_document {
    tn_document_kind kind;
    tn_row rows[2];
    char *record;     // of TN_PROMPT: all of it as JSON; malloc'ed
    tn_pile labels;   // of TN_LABELLED, as doubles
    int64_t typed;    // how many of the last tokens have the type 1, as the second of two texts does
    json_t *names;    // owned. If it is set, the labels and the tags are places in this list of class names
    int64_t odd_line; // of TN_NOTE_NOT_UTF8
    uint32_t notes;
    char unread[TN_REMARK_SIZE];
    const char *decided_by;
    uint64_t columns_found;
} tn_document;

static inline void tn_note_on(tn_document *document, tn_note note, bool applies) {
    document->notes |= (uint32_t)applies << note;
}
static inline bool tn_has_note(const tn_document *document, tn_note note) { return document->notes >> note & 1; }
static inline int tn_rows_of(tn_document_kind kind) { return kind == TN_PAIR ? 2 : 1; }
// Whether its targets are the tokens that follow. If not, it may have token types.
static inline bool tn_is_causal(tn_document_kind kind) {
    return kind != TN_LABELLED && kind != TN_TAGGED && kind != TN_UNLABELLED;
}
static inline int32_t tn_row_target(const tn_row *row, int64_t at) {
    return row->targets ? row->targets[at] : row->ids.items[at];
}

// Leaves it all zero.
void tn_document_free(tn_document *document);

// For the forms. `encode` takes the flags of tn_data_services.encode, and `give_targets` starts them as the ids.
tn_status tn_document_encode(tn_parsed_record *record, tn_document *document, tn_slice text, uint32_t flags,
                             tn_ids *ids);
tn_status tn_row_give_targets(tn_row *row, tn_error *error);
// Makes no target of the tokens that the row shares with its prompt, whose ids it frees.
tn_status tn_row_mask_prompt(tn_row *row, tn_ids prompt, tn_error *error);
// Fails unless the run has a tokenizer.
tn_status tn_record_needs_tokenizer(const tn_parsed_record *record, tn_document *document);
