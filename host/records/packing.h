// Which documents make up each sample.
#pragma once

#include "host/records/store.h"

// Both arrays are malloc'ed.
typedef struct tn_packing {
    int64_t samples;
    int64_t *starts; // each sample's first place in the order, and the last one's end; NULL for one document each
    int64_t *order;  // of the documents; NULL for the files' own
} tn_packing;

tn_status tn_pack(tn_packing *packing, const tn_token_store *store, const tn_records *options, tn_error *error);

static inline int64_t tn_packing_start(const tn_packing *packing, int64_t sample) {
    return packing->starts ? packing->starts[sample] : sample;
}
static inline int64_t tn_packing_document(const tn_packing *packing, int64_t place) {
    return packing->order ? packing->order[place] : place;
}
int64_t tn_packing_tokens(const tn_packing *packing, const tn_token_store *store, int64_t sample);
