// F1, as scikit-learn's f1_score with the given `average`. It is twice the hits over the predictions plus the truths.
// Both of those add up over micro-batches and ranks, so the host can reduce it as a mean.
#pragma once

#include <tenter/ops.h>

// For one predicted class a row. A classifier of tokens with tags such as B-PER and I-PER gets "entity_f1" too.
tn_status f1_of_classes(tn_instance *self, const char *average, tn_tensor *predictions, tn_tensor *labels,
                        int64_t classes);
// For logits [B,classes] that each say yes or no. It also logs "accuracy", the share of samples that are all right.
tn_status f1_of_label_sets(tn_instance *self, const char *average, tn_tensor *logits, tn_tensor *labels);
