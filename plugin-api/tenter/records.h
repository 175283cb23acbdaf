// Readers: datasets that only take a file apart into records. Since ABI 1.1.
//
// A reader hands each record to the host as a JSON object. The host does the rest, the same for every file format: it
// renames columns, recognises the record's form, tokenizes on all cores, caches the tokens, packs them and makes
// batches.
//
//   typedef struct mine { tn_records records; } mine;                 // first in the state
//   static tn_status scan(tn_instance *self, const tn_record_file *file) { ... file->emit(file, &record) ... }
//   static tn_status create(tn_instance *self) { return tn_records_create(self, scan); }
//   static const tn_option options[] = {TN_RECORD_OPTIONS};
//   static const tn_dataset_table dataset = {TN_RECORD_SLOTS};
#ifndef TENTER_RECORDS_H
#define TENTER_RECORDS_H

#include <stdio.h>

#include "dataset.h"

// A longer record is refused, so a reader may stop after one more byte and emit what it has.
enum { TN_MOST_RECORD_BYTES = 64 << 20 };

enum {
    // The format has only strings, as CSV does: one may spell a number or a list, and an empty one may be no value.
    TN_RECORD_UNTYPED = 1 << 0,
    // It is not JSON, but the next bytes of a plain text, cut anywhere. Samples are then windows of seq_len tokens.
    TN_RECORD_PLAIN_TEXT = 1 << 1
};

typedef struct tn_raw_record {
    uint64_t size;
    const char *text; // a JSON object, which is copied
    int64_t bytes;
    int64_t line; // or row, from 1, for messages
    uint64_t flags;
    double progress; // how much of the file is done, from 0 to 1; `read` keeps track of that by itself
} tn_raw_record;

// One file of `path`. It lasts until `scan` returns, and its functions are given it in place of `self`.
typedef struct tn_record_file {
    uint64_t size;
    const char *path;
    // For a text format: its next bytes, as `open_text` with these flags gives them, and unpacked if it is gzip. Gives
    // their count, which is 0 at the end and -1 after a failure.
    int64_t (*read)(const struct tn_record_file *file, char *out, int64_t room, uint32_t flags);
    // A failure may be an earlier record's. Return it at once.
    tn_status (*emit)(const struct tn_record_file *file, const tn_raw_record *record);
} tn_record_file;

// Emits all of a file's records in order, the same ones each time. They may depend only on the plugin's options and the
// files that those name, by which the cache is keyed. It runs inside any of the plugin's slots, or never.
typedef tn_status tn_record_scan(tn_instance *self, const tn_record_file *file);

typedef struct tn_records {
    uint64_t size;
    tn_list path, ignore_fields, columns;
    int64_t seq_len, packing;
    const char *packing_strategy;
} tn_records;

// clang-format off
#define TN_RECORD_OPTIONS \
    TN_PATHS(tn_records, path, NULL, "a file, a glob, or a list of them"), \
    TN_INTEGER(tn_records, seq_len, "1024", 2, 1e9, "the most tokens in a sample; a longer document is truncated"), \
    TN_FLAG(tn_records, packing, "false", "fill each sample with as many whole documents as fit"), \
    TN_TEXT(tn_records, packing_strategy, "", "in-order|bfd", "bfd is best fit, longest first; by default in order"), \
    TN_PAIRS(tn_records, columns, "", NULL, "the file's name for each field, as in {prompt: question}"), \
    TN_TEXTS(tn_records, ignore_fields, "", NULL, "fields of records and messages to treat as absent")
#define TN_RECORD_SLOTS .table = TN_DATASET_TABLE, .open = tn_records_open, .read = tn_records_read
// clang-format on

// Each is the whole of the plugin's function of the same name.
typedef struct tn_record_services {
    uint64_t size;
    tn_status (*create)(tn_instance *self, tn_records *options, tn_record_scan *scan);
    tn_status (*open)(tn_instance *self, tn_data_info *info);
    tn_status (*read)(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch);
} tn_record_services;

static inline const tn_record_services *tn_get_records(tn_instance *self) {
    return (const tn_record_services *)self->host->service(self, "records/1");
}

static inline tn_status tn_records_create(tn_instance *self, tn_record_scan *scan) {
    tn_records *options = (tn_records *)self->state;
    options->size = sizeof *options;
    return tn_get_records(self)->create(self, options, scan);
}

static inline tn_status tn_records_open(tn_instance *self, tn_data_info *info) {
    return tn_get_records(self)->open(self, info);
}

static inline tn_status tn_records_read(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    return tn_get_records(self)->read(self, indices, count, batch);
}

// For a reader that writes its records into a stream, such as one from open_memstream.
static inline void tn_put_json_string(FILE *stream, const char *text, int64_t bytes) {
    fputc('"', stream);
    for (int64_t at = 0, end = 0; at < bytes; at = ++end) {
        while (end < bytes && (uint8_t)text[end] >= ' ' && text[end] != '"' && text[end] != '\\') end++;
        fwrite(text + at, 1, (size_t)(end - at), stream);
        if (end < bytes) fprintf(stream, "\\u%04x", (unsigned)text[end]);
    }
    fputc('"', stream);
}

#endif
