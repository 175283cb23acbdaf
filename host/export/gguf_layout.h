// Asks a model's plugin how the model is spelt in GGUF (tenter/gguf.h), and works out from the answer the file's keys
// and where each of its tensors comes from. Every tensor of the model is in the result, or this fails.
#pragma once

#include "host/export/feed.h"
#include "host/formats/gguf.h"

typedef struct tn_gguf_part {
    const tn_stored *tensor; // of the feed
    struct tn_gguf_part *next;
} tn_gguf_part;

// Each of the file's entries is the start of one of these.
typedef struct tn_gguf_tensor {
    tn_gguf_entry entry;
    tn_gguf_rule rule;
    tn_gguf_part *parts;   // one, unless they are stacked; none for a constant
    const float *constant; // or NULL
} tn_gguf_tensor;

// The feed is a model's. `type` is for the matrices that can have it.
tn_status tn_gguf_lay_out(tn_gguf *file, const tn_export_feed *feed, tn_gguf_type type);
// NULL if the file has none of that name.
tn_gguf_tensor *tn_gguf_find(const tn_gguf *file, const char *name);
