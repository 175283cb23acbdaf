// Finds the pipeline of llama.cpp's that does what a tokenizer of merges does. It goes by the steps that were read, and
// never by a class or a model's name.
#pragma once

#include "host/tokenizer/tokenizer.h"

typedef struct tn_gguf_pipeline {
    const char *splitting; // llama.cpp's name for it in a byte-level BPE; NULL for SentencePiece's BPE
    bool prefixes_space;   // of SentencePiece's: to a text, and after each added token
    bool is_phi3;          // its added tokens strip white space as llama.cpp has them do in a model of that name
} tn_gguf_pipeline;

// Refuses, by name, what none of them does.
tn_status tn_gguf_pipeline_find(const tn_tokenizer *tokenizer, tn_gguf_pipeline *pipeline, tn_error *error);
// Of a token of SentencePiece's BPE, for which llama.cpp wants a score in place of the merges.
tn_status tn_gguf_score(const tn_tokenizer *tokenizer, tn_slice token, float *score, tn_error *error);
