#include "host/export/feed.h"

#include "host/base/files.h"
#include "host/engine/values.h"
#include "host/model/merged.h"

tn_status tn_feed_from_checkpoint(tn_arena *arena, const tn_export_source *source, tn_feed *feed) {
    *feed = (tn_feed){0};
    TN_TRY(tn_safetensors_read(arena, tn_path_join(arena, source->folder, "model.safetensors"), &feed->tensors));
    for (tn_stored *weight = feed->tensors; weight; weight = weight->next) {
        const tn_stored *other = tn_stored_find(source->stand_in, weight->name), *used = other ? other : weight;
        if (weight->tensor.dtype == TN_I64) continue; // a counter
        if (used->tensor.dtype != TN_F32 || used->tensor.count != weight->tensor.count)
            return tn_refuse(arena->error, "%s: %s is not an fp32 parameter", used->file, used->name);
        weight->data = used->data;
        weight->tensor.dtype = TN_F32;
    }
    return TN_OK;
}

tn_status tn_feed_from_model(tn_arena *arena, tn_model *model, tn_feed *feed) {
    *feed = (tn_feed){.model = model};
    TN_TRY(tn_merged_list(model, arena, &feed->tensors));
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

tn_status tn_feed_use(const tn_feed *feed, const tn_stored *tensor, tn_values_user *use, void *context) {
    if (!feed->model) {
        const tn_status status = use(tensor, tensor->data, context);
        tn_stored_forget(tensor);
        return status;
    }
    tn_engine *engine = feed->model->instance->caller.engine;
    const tn_scope scope = tn_scope_open(engine);
    const void *values = tn_merged_values(feed->model, tensor);
    if (values && tensor->tensor.dtype == TN_I64)
        values = tn_read(engine, tn_borrowed_tensor(engine, TN_F32, 1, &tensor->tensor.count, values), TN_I64);
    const tn_status status = values ? use(tensor, values, context) : tn_failure(engine->error);
    TN_TRY(tn_scope_close(engine, scope));
    return status;
}
