// The tensors that an export writes: a list of shapes, and each one's fp32 values in turn. They come from a model or
// straight from a checkpoint's files, and a writer need not know which. Only one tensor's values are held at a time.
#pragma once

#include "host/export/source.h"
#include "host/model/model.h"

typedef struct tn_export_feed {
    tn_stored *tensors;
    tn_model *model;           // NULL if they are mapped from files
    const tn_stored *stand_in; // likewise mapped: what takes the place of those that it has
    tn_error *error;
} tn_export_feed;

// From its weights' files, with the stand-in in its place.
tn_status tn_export_feed_from_checkpoint(tn_arena *arena, const tn_export_source *source, tn_export_feed *feed);
// This may untie the model's config, so it comes before anything that reads that.
tn_status tn_export_feed_from_model(tn_arena *arena, tn_model *model, tn_export_feed *feed);

// `values` are in the tensor's type, which is fp32 or a counter's int64. They may be misaligned, and last
// until it returns.
typedef tn_status tn_values_user(const tn_stored *tensor, const void *values, void *context);
tn_status tn_export_feed_use(const tn_export_feed *feed, const tn_stored *tensor, tn_values_user *use, void *context);
