// transformers' head for classifying a sequence with a decoder: a matrix called `score`, with no bias, on the last
// token that is not padding.
#ifndef TENTER_BLOCKS_SCORE_H
#define TENTER_BLOCKS_SCORE_H

#include <stdlib.h>

#include "../model.h"

typedef struct tn_score_head {
    tn_tensor *weight;  // [labels,C]; NULL unless it has been declared
    int64_t padding_id; // the config's pad_token_id, or -1
} tn_score_head;

// In `build`, in the last layer.
static inline tn_score_head tn_declare_score_head(tn_instance *self, const tn_model_builder *builder, int64_t width,
                                                  double deviation) {
    const char *padding = builder->config(self, "pad_token_id");
    const tn_parameter_spec spec = {sizeof spec, {builder->labels(self), width}, 0, deviation, TN_HEAD, NULL,
                                    {0, 0, 0}};
    const tn_score_head head = {builder->parameter(self, &spec, "score.weight"),
                                padding ? strtoll(padding, NULL, 10) : -1};
    return head;
}

// The logits [B,labels] of x [B,T,C], which has passed the last norm. Padding is what has the id pad_token_id, as in
// transformers, and also what attention_mask leaves out, since a batch may be padded with any id.
static inline tn_tensor *tn_run_score_head(tn_instance *self, const tn_score_head *head, tn_batch *inputs,
                                           tn_tensor *x) {
    const tn_host *host = self->host;
    const tn_ops *ops = tn_get_ops(self);
    if (!x) return NULL;
    const int64_t samples = x->shape[0], length = x->shape[1], by_token[] = {samples * length, x->shape[2]};
    tn_tensor *tokens = host->require(self, inputs, "input_ids"), *mask = host->field(self, inputs, "attention_mask");
    tn_tensor *rows = host->new_tensor(self, TN_I64, 1, &samples);
    if (tokens && (tokens->count != by_token[0] || (mask && mask->count != by_token[0]))) {
        host->fail(self, TN_BAD_INPUT,
                   "input_ids and attention_mask must have one value for each of the head's tokens");
        return NULL;
    }
    const int64_t *ids = (const int64_t *)host->read(self, tokens, TN_I64);
    const int64_t *kept = mask ? (const int64_t *)host->read(self, mask, TN_I64) : NULL;
    int64_t *last = (int64_t *)host->edit(self, rows, TN_I64);
    for (int64_t i = 0; ids && last && i < by_token[0]; i++)
        if (i % length == 0 || (ids[i] != head->padding_id && (!kept || kept[i]))) last[i / length] = i;
    x = ops->embedding(self, ops->reshape(self, x, 2, by_token), rows, TN_NO_ROW);
    return ops->linear(self, x, head->weight, NULL, TN_OUT_IN);
}

#endif
