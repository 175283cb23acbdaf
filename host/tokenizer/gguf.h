// A tokenizer as the keys of a GGUF file. The file has no room for a tokenizer's steps: it names one of the pipelines
// that are built into llama.cpp. So a tokenizer is written only if one of those gives its ids, and is else refused.
#pragma once

#include "host/formats/gguf.h"
#include "host/tokenizer/tokenizer.h"

// The tokens are padded to the `rows` of the model's embedding. The keys borrow from the tokenizer.
tn_status tn_tokenizer_put_gguf(const tn_tokenizer *tokenizer, int64_t rows, tn_gguf *file);
