// XXH3 checksums of files.
#pragma once

#include <jansson.h>

#include "host/base/arena.h"

// A file longer than `most_bytes` is judged by that much of it, in pieces from start to end.
tn_status tn_checksum_file(const char *path, int64_t most_bytes, uint64_t *sum, tn_error *error);
// The same sum for bytes as they are written. It lasts as long as the arena.
typedef struct XXH3_state_s tn_running_sum;
tn_running_sum *tn_running_sum_new(tn_arena *arena);
void tn_running_sum_add(tn_running_sum *sum, const void *data, int64_t bytes);
uint64_t tn_running_sum_value(const tn_running_sum *sum);
// Folds more bytes into a sum.
uint64_t tn_checksum_add(uint64_t sum, const void *data, int64_t bytes);

typedef struct tn_checksum_text {
    char text[17];
} tn_checksum_text;
tn_checksum_text tn_checksum_spell(uint64_t sum);

#define TN_WEIGHT_FILES "model*.safetensors"
// As text, which the caller owns: a sum over pieces of the folder's files that have one of the `names`. NULL after a
// failure.
json_t *tn_checksum_folder(const char *folder, const char *names, tn_error *error);
