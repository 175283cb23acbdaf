// A corpus's samples as the fields of a batch, padded to the longest. By the kind of its documents:
//
//   text and chats     input_ids, labels (shifted), attention_mask [B,T]; with packing, position_ids too
//   preference pairs   the same three, [B,2,T]
//   labelled text      input_ids, attention_mask [B,T]; labels [B], which are fp32 for regression
//   tagged words       input_ids, labels (not shifted), attention_mask [B,T]
//   prompts            as tenter/reward.h has them
//   plain text         input_ids, labels (shifted) [B,seq_len]
#pragma once

#include "host/records/corpus.h"

tn_status tn_corpus_read(tn_corpus *corpus, const int64_t *indices, int64_t count, tn_batch *batch);
