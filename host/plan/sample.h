// A sample as the model gets it, for people to check.
#pragma once

#include "host/engine/batch.h"
#include "host/tokenizer/tokenizer.h"

// The batch's first row, on stdout: each field, and with a tokenizer the text, with the targets marked. The
// labels are `shifted` if each is the token that follows.
tn_status tn_print_sample(tn_engine *engine, const tn_tokenizer *tokenizer, const tn_batch *batch, bool shifted);
