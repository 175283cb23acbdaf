// Fills a store from a reader's files, tokenizing on all cores. The store is the same for any number of them, and so is
// a failure: it is that of the first bad record. Memory grows only by the index.
#pragma once

#include "host/records/feed.h"
#include "host/records/store.h"

// Of `feed`, it sets `take` and `context`. `sizes` are the files', for the progress bar.
tn_status tn_index(tn_token_store *store, const tn_recipe *recipe, tn_feed feed, const int64_t *sizes);
// One item by itself. Free the document whatever the status.
tn_status tn_item_read(const tn_recipe *recipe, const tn_item *item, tn_document *document, tn_error *error);
// Shows the reader's text to a tokenizer that is learning.
tn_status tn_teach(const tn_recipe *recipe, tn_feed feed);
