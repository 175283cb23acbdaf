// Runs a reader over its files, and passes on what it emits: each record, or a plain text in stretches.
#pragma once

#include "host/records/record.h"

typedef struct tn_item {
    tn_slice text;
    int64_t file, line;
    uint64_t flags; // the record's
    // A stretch reaches some way into the next, so that its own tokens are made with what follows them in view.
    int64_t own; // bytes; all of them in a file's last
    bool continues;
} tn_item;

typedef struct tn_feed {
    tn_instance *reader;
    tn_record_scan *scan;
    const tn_list *paths;
    tn_error *error; // the one that the reader fails into
    // The text lasts for the call. `progress` is the part of the item's file that has been read.
    tn_status (*take)(void *context, const tn_item *item, double progress);
    void *context;
} tn_feed;

tn_status tn_feed_run(const tn_feed *feed);

// The start of the UTF-8 character at `at`.
static inline int64_t tn_character_start(const char *text, int64_t at) {
    for (int i = 1; i < 4 && at > 0 && (text[at] & 0xc0) == 0x80; i++) at--;
    return at;
}
