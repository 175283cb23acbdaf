// A record's tokens, and which of them are targets.
#ifndef JSONL_DOCUMENT_H
#define JSONL_DOCUMENT_H

#include "records.h"

typedef struct document {
    const tn_tokens *tokens;
    int32_t *targets;   // the tokens', less a prompt and turns of weight 0
    int64_t kept;       // how many tokens are left after truncating
    const char *unread; // a field of a message that the template was not given; it lasts as long as the record
} document;

// Shows the current record to a tokenizer that is learning.
tn_status document_teach(const records *in);
// Replaces `next`, which starts as all zero, by the next record's. It has no tokens after the last, or after a failure.
tn_status document_next(records *in, int64_t most_tokens, document *next);
void document_free(const records *in, document *old);

// Of the token at `at`: the next, if that is kept and is a target.
static inline int64_t document_label(const document *of, int64_t at) {
    return at + 1 < of->kept ? of->targets[at + 1] : TN_IGNORED_LABEL;
}

#endif
