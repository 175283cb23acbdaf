// The safetensors format: a little-endian 64-bit length, a JSON header of that length, and the tensors' bytes.
//
// Reading maps the file and copies no tensor. It checks the whole header first, so each tensor that it gives lies
// inside the file, has the bytes that its shape needs, and overlaps no other.
#pragma once

#include "host/base/arena.h"
#include "host/base/scalar.h"

typedef struct tn_stored {
    const char *name, *file;
    tn_tensor tensor; // its type and shape
    const void *data; // mapped, and perhaps misaligned
    struct tn_stored *next;
    int64_t offset; // of the data, in the file that it was read from
} tn_stored;

static inline int64_t tn_stored_bytes(const tn_stored *stored) {
    return stored->tensor.count * tn_dtype_size(stored->tensor.dtype);
}

// Puts the file's tensors, in its header's order, before those already in *tensors. They last as long as the arena.
tn_status tn_safetensors_read(tn_arena *arena, const char *path, tn_stored **tensors);
// NULL if there is none, or `name` is NULL.
const tn_stored *tn_stored_find(const tn_stored *tensors, const char *name);
// Puts it as early in a list as leaves the widest types first, which keeps all tensors of the file aligned.
void tn_stored_insert(tn_stored **list, tn_stored *stored);
// Once it has been read: its pages stop counting as this process's memory.
void tn_stored_forget(const tn_stored *stored);
// The start of a file, to which the caller appends the tensors' bytes in the same order. `data` is not read.
const char *tn_safetensors_header(tn_arena *arena, const tn_stored *tensors, int64_t *bytes);
