// Writes the GGUF container, version 3: typed keys, a list of tensors, and their bytes. What the keys and tensors mean
// is up to the caller.
#pragma once

#include <stdio.h>

#include "host/base/arena.h"
#include "host/formats/gguf_types.h"

typedef enum tn_gguf_kind {
    TN_GGUF_UNSIGNED = 4, // uint32_t
    TN_GGUF_SIGNED = 5,   // int32_t
    TN_GGUF_NUMBER = 6,   // float
    TN_GGUF_FLAG = 7,     // uint8_t
    TN_GGUF_TEXT = 8      // tn_gguf_text
} tn_gguf_kind;

typedef struct tn_gguf_text {
    const char *at;
    int64_t bytes;
} tn_gguf_text;

typedef struct tn_gguf_entry {
    const char *name;
    tn_tensor tensor; // its shape, with the rows last as everywhere else; the file has it reversed
    tn_gguf_type type;
    struct tn_gguf_entry *next;
} tn_gguf_entry;

// It needs only its arena to be set.
typedef struct tn_gguf {
    tn_arena *arena;
    struct tn_gguf_key *keys;
    tn_gguf_entry *entries;
} tn_gguf;

// Each appends a key, which must be new. A failure stays in the arena's error, and a NULL name is taken for one. Names,
// texts and arrays are not copied.
void tn_gguf_put_integer(tn_gguf *file, const char *name, int64_t value);
void tn_gguf_put_number(tn_gguf *file, const char *name, double value);
void tn_gguf_put_flag(tn_gguf *file, const char *name, bool value);
void tn_gguf_put_text(tn_gguf *file, const char *name, const char *text);
void tn_gguf_put_array(tn_gguf *file, const char *name, tn_gguf_kind kind, const void *items, int64_t count);

// Writes all but the tensors' bytes. The caller appends those in the same order, and ends each with tn_gguf_end_tensor.
tn_status tn_gguf_write_header(FILE *stream, const tn_gguf *file);
void tn_gguf_end_tensor(FILE *stream, const tn_gguf_entry *entry);
