// A batch is named tensors, its fields, each with one row per sample. It stays in host memory, where hooks edit it
// freely; an op uploads what it uses. It also knows its samples' ids, which key their random numbers however it is
// split.
#pragma once

#include "host/engine/tensor.h"

typedef struct tn_field {
    char *name;
    tn_tensor *tensor; // held
} tn_field;

// All zero is an empty batch.
struct tn_batch {
    tn_field *fields;
    int64_t field_count;
    int64_t *ids; // the samples' indices in their dataset
    int64_t id_count;
};

void tn_batch_clear(tn_batch *batch);
tn_status tn_batch_set_ids(tn_engine *engine, tn_batch *batch, const int64_t *ids, int64_t count);
// Rows that a hook has added get ids of their own.
int64_t tn_batch_id(const tn_batch *batch, int64_t row);
int64_t tn_batch_samples(const tn_batch *batch);
// That there is a field, and that all have the same number of rows.
tn_status tn_batch_check(tn_engine *engine, const tn_batch *batch);

// These are tn_host's services of the same names.
tn_tensor *tn_batch_field(const tn_batch *batch, const char *name);
tn_tensor *tn_batch_require(tn_engine *engine, const tn_batch *batch, const char *name);
tn_status tn_batch_set_field(tn_engine *engine, tn_batch *batch, const char *name, tn_tensor *tensor);
tn_status tn_batch_truncate(tn_engine *engine, tn_batch *batch, int64_t length);
const int64_t *tn_batch_lengths(tn_engine *engine, const tn_batch *batch);
// The same for each sequence, of which a sample may have several.
int64_t *tn_sequence_lengths(tn_engine *engine, const tn_batch *batch);
// Whether a field, which may be NULL, is laid out like input_ids.
bool tn_is_per_token(const tn_tensor *field, const tn_tensor *ids);
// Fields only; the ids are left alone.
tn_status tn_batch_copy_rows(tn_engine *engine, tn_batch *to, const tn_batch *from, const int64_t *rows, int64_t count);
// Fields and ids. The values are shared until either side edits them.
tn_status tn_batch_share(tn_engine *engine, tn_batch *to, const tn_batch *from);
// Copies each field that anything else refers to, so that the batch can go to another thread.
tn_status tn_batch_unshare(tn_engine *engine, tn_batch *batch);
// Starts to upload the fp32 fields, for the ops that will take them.
tn_status tn_batch_mirror(tn_engine *engine, tn_batch *batch);
