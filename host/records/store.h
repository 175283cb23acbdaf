// The tokens of a dataset's documents, in a file, and the index by which they are found.
//
// The file has the documents, then the index, then a summary. The index is checked when it is loaded and a document
// each time that it is read, so no damage gets through, and a start need not read the whole file.
#pragma once

#include "host/records/document.h"

typedef struct tn_record_place {
    int64_t file, line;
} tn_record_place;

// The documents that have one note.
typedef struct tn_note_tally {
    int64_t count;
    tn_record_place first;
    char remark[TN_REMARK_SIZE];
} tn_note_tally;

typedef struct tn_store_entry {
    int64_t offset; // in words of 32 bits
    int32_t tokens; // of its longer row
    uint32_t sum;
} tn_store_entry;

enum { TN_ENTRIES, TN_FILE_ENDS, TN_CLASS_NAMES, TN_FIRST_CHAT, TN_FIRST_LEFT_OUT, TN_INDEX_PARTS };

typedef struct tn_store_summary {
    uint64_t stamp; // of the files and the code that it was made from
    int64_t kind, documents, tokens, words;
    int64_t largest_id, largest_label;
    int64_t fewest_labels, most_labels; // of a document
    tn_record_place largest_id_place, largest_label_place;
    uint64_t columns_found, record_flags;
    tn_note_tally notes[TN_NOTES];
    int64_t bytes[TN_INDEX_PARTS];
    uint64_t sum; // of the index and of all before this
} tn_store_summary;

typedef struct tn_token_store {
    int descriptor; // or -1
    tn_store_summary summary;
    // As bytes: a tn_store_entry for each document; for each file, how many documents there are up to its end; the
    // names of the classes, each with a terminator; and the first records that have TN_NOTE_CHAT and TN_NOTE_LEFT_OUT.
    tn_pile parts[TN_INDEX_PARTS];
    tn_pile unwritten; // words
    int cause;         // errno, if writing has failed
} tn_token_store;

static inline const tn_store_entry *tn_store_entry_of(const tn_token_store *store, int64_t document) {
    return (const tn_store_entry *)store->parts[TN_ENTRIES].items + document;
}

// Both take over the descriptor. `load` gives whether the file is whole and has this stamp.
void tn_token_store_start(tn_token_store *store, int descriptor, uint64_t stamp);
bool tn_token_store_load(tn_token_store *store, int descriptor, uint64_t stamp);
void tn_token_store_close(tn_token_store *store);

// Labels and tags that are names must have become their numbers among the class names.
tn_status tn_token_store_add(tn_token_store *store, const tn_document *document, tn_error *error);
tn_status tn_token_store_finish(tn_token_store *store, tn_error *error);

// Fills all but the names and notes of a document that is all zero, unless it sets *damaged.
tn_status tn_token_store_get(const tn_token_store *store, int64_t number, tn_document *document, bool *damaged,
                             tn_error *error);
