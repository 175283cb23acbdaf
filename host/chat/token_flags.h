// Carries what is known of a text's bytes over to its tokens, though the tokenizer gives no offsets and may have added
// spaces, stripped them or normalized the text.
#pragma once

#include "host/tokenizer/tokenizer.h"

// Each of `of_tokens`, which start as zero, gets the flags of all the bytes that its token stands for.
tn_status tn_flag_tokens(tn_tokenizer *tokenizer, tn_slice text, const uint8_t *of_bytes, const tn_ids *ids,
                         uint8_t *of_tokens, tn_error *error);
