// A plain text in stretches, each tokenized by itself, that together give the whole text's tokens.
//
// No place in a text is a safe cut for every tokenizer, so each cut is tried: it holds if the text after it, tokenized
// by itself, gives the very tokens that end the stretch. Stretches are tokenized in parallel on the guess that their
// cuts hold, and the few after one that does not are done again in order.
#pragma once

#include "host/records/document.h"
#include "host/records/feed.h"

// On any thread. The document has no ids if the stretch's own cut does not hold.
tn_status tn_stretch_read(tn_parsed_record *record, const tn_item *stretch, tn_document *document);

// The text since the last cut that held. All zero is a new one; the caller frees the text.
typedef struct tn_joiner {
    tn_pile text;
    bool continues;
    int64_t tried_bytes;
} tn_joiner;

// For each stretch in order: puts its document right. That may leave it with more tokens, or none.
tn_status tn_stretch_join(tn_joiner *joiner, tn_parsed_record *record, const tn_item *stretch, tn_document *document);
