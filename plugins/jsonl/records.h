// The JSON objects of a list of files, one at a time. They may follow one another, or be the items of an array.
#ifndef JSONL_RECORDS_H
#define JSONL_RECORDS_H

#include <jansson.h>
#include <tenter/dataset.h>

typedef struct place {
    int64_t offset, lines_before;
    int32_t file, in_array;
} place;

// Set the first five members, and the rest to zero.
typedef struct records {
    tn_instance *self;
    const tn_text_file *const *files;
    int64_t file_count;
    tn_list ignored; // names of fields
    place at;

    json_t *record;
    place start;    // of the record
    int64_t mended; // lone surrogates in it, which have become U+FFFD
    int64_t next, filled;
    tn_status status; // of reading
    char buffer[8192];
} records;

// Leaves no record after the last.
tn_status records_next(records *in);
void records_close(records *in);
// Fails as bad input, with the record's file and line.
tn_status records_refuse(const records *in, const char *problem);

// NULL for one that is absent, ignored or null: tables that were saved as JSON hold null in the columns that a row does
// not use.
const json_t *records_field(const records *in, const json_t *object, const char *name);
// A string of the record. The text is NULL if it is anything else.
tn_text records_text(const records *in, const json_t *string);

#endif
