// What is known of a dataset as a whole. It is gathered a document at a time, in order, and kept with the tokens, so
// that a start from the cache gives the same warnings and refusals as the first.
#pragma once

#include "host/records/feed.h"
#include "host/records/store.h"

// Before the document is stored. `classes` is an object, empty at first, that numbers the class names.
tn_status tn_summary_add(tn_token_store *store, json_t *classes, const tn_parsed_record *record, const tn_item *item,
                         tn_document *document);
// Logs the warnings, and refuses data that cannot be trained on.
tn_status tn_summary_report(const tn_store_summary *summary, const tn_records *options, tn_instance *reader,
                            tn_error *error);
