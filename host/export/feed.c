#include "host/export/feed.h"

#include <stdlib.h>

#include "host/base/files.h"
#include "host/formats/model_folder.h"
#include "host/model/merged.h"

static const tn_stored *stored_for(const tn_export_feed *feed, const tn_stored *weight) {
    const tn_stored *other = tn_stored_find(feed->stand_in, weight->name);
    return other ? other : weight;
}

tn_status tn_export_feed_from_checkpoint(tn_arena *arena, const tn_export_source *source, tn_export_feed *feed) {
    *feed = (tn_export_feed){.stand_in = source->stand_in, .error = arena->error};
    TN_TRY(tn_folder_read_weights(arena, source->folder, &feed->tensors));
    for (tn_stored *weight = feed->tensors; weight; weight = weight->next) {
        const tn_stored *used = stored_for(feed, weight);
        const bool known = weight->tensor.dtype == TN_F32 || weight->tensor.dtype == TN_I64;
        if (!known || (used != weight && used->tensor.dtype != TN_F32) || used->tensor.count != weight->tensor.count)
            return tn_refuse(arena->error, "%s: %s is not an fp32 parameter", used->file, used->name);
    }
    return TN_OK;
}

tn_status tn_export_feed_from_model(tn_arena *arena, tn_model *model, tn_export_feed *feed) {
    *feed = (tn_export_feed){.model = model, .error = arena->error};
    TN_TRY(tn_merged_list(model, arena, &feed->tensors));
    // Counters go first, where they are aligned.
    for (tn_stored *before = feed->tensors, *tensor; before && (tensor = before->next);) {
        if (tensor->tensor.dtype == TN_I64) {
            before->next = tensor->next;
            tn_stored_insert(&feed->tensors, tensor);
        } else {
            before = tensor;
        }
    }
    return TN_OK;
}

// A counter's values are fp32 in a model, and in a plugin's copy.
static tn_status hand_over(const tn_export_feed *feed, const tn_stored *tensor, const void *values, tn_dtype dtype,
                           tn_values_user *use, void *context) {
    if (dtype == tensor->tensor.dtype) return use(tensor, values, context);
    int64_t *counts = tn_allocate(feed->error, tensor->tensor.count, sizeof *counts);
    if (counts) tn_convert(counts, TN_I64, values, dtype, tensor->tensor.count);
    const tn_status status = counts ? use(tensor, counts, context) : TN_FAILED;
    free(counts);
    return status;
}

tn_status tn_export_feed_use(const tn_export_feed *feed, const tn_stored *tensor, tn_values_user *use, void *context) {
    if (!feed->model) {
        const tn_stored *stored = stored_for(feed, tensor);
        const tn_status status = hand_over(feed, tensor, stored->data, stored->tensor.dtype, use, context);
        tn_stored_forget(stored);
        return status;
    }
    tn_engine *engine = feed->model->instance->caller.engine;
    const tn_scope scope = tn_scope_open(engine);
    const float *values = tn_merged_values(feed->model, tensor);
    const tn_status status = values ? hand_over(feed, tensor, values, TN_F32, use, context) : tn_failure(engine->error);
    TN_TRY(tn_scope_close(engine, scope));
    return status;
}
