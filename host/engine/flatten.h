// Flattened micro-batches, whose fields tenter/ops.h lists at tn_criterion_table.
//
// All of a language model but attention treats each token alone, given its position. So the model runs on one row that
// has each distinct token once: no padding, and one copy of a prompt for all of its completions. Only attention lays
// them out as sequences again.
#pragma once

#include <tenter/ops.h>

#include "host/engine/batch.h"

typedef enum tn_kept_tokens {
    TN_DISTINCT_TOKENS, // those that a label depends on, and what sequences share only once
    TN_ALL_TOKENS,      // every sequence whole, for a plugin that looks at all tokens together
    TN_PADDING_TOO      // the most that a batch of this shape could come to
} tn_kept_tokens;

// Fills `to`, which is empty.
tn_status tn_batch_flatten(tn_engine *engine, tn_batch *to, const tn_batch *from, tn_kept_tokens kept);
// Whether the pass under way is on such a batch.
bool tn_pass_is_flattened(const tn_engine *engine);

// These two are for such a pass. The first is tn_attend.
tn_tensor *tn_attend_flattened(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *how,
                               int64_t first_head);
// From the last layer's input [1,N,C], the tokens that have labels.
tn_tensor *tn_keep_labelled(tn_instance *self, tn_tensor *x);
