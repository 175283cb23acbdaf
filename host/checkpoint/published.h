// A run's model/ or adapter/ folder, into which users may put files of their own. A list beside it says which files are
// Tenter's and which step they are from. When a model is replaced, the old weights are removed first and the new ones
// (or their index) are moved in last, so a folder that loads is never a mix of two models.
#pragma once

#include "host/base/arena.h"

typedef struct tn_product_kind {
    const char *folder, *weights_file;
} tn_product_kind;
const tn_product_kind *tn_product_of(bool adapter);

// The step of the model in output_dir, or -1 if it has no whole one.
int64_t tn_published_step(const char *output_dir);
// Moves the files of `from` into the folder, in place of the last model's, and removes `from`.
tn_status tn_publish(tn_arena *arena, const char *output_dir, const char *from, int64_t step, bool adapter);
void tn_unpublish(const char *output_dir);
