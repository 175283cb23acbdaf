#include "host/engine/values.h"

#include "host/engine/compute.h"
#include "host/engine/updates.h"

// It lies in the scope that was open when it was made, and that scope also holds both tensors.
struct tn_edit {
    tn_tensor *tensor, *copy;
    tn_scope scope;
    struct tn_edit *earlier;
};

static tn_tensor *downloaded(tn_engine *engine, tn_tensor *tensor) {
    if (!(tensor = tn_materialize(engine, tensor)) || tn_on_host(tensor)) return tensor;
    tn_device *device = engine->device;
    tn_tensor *copy = tn_host_tensor(engine, tensor->dtype, tensor->rank, tensor->shape);
    if (!copy || device->runtime->download(device, tn_data(copy), tn_data(tensor), tn_bytes(tensor)) != TN_OK ||
        device->runtime->wait(device) != TN_OK)
        return NULL;
    // A dry run has no values. Ones are safe to divide by, and zeros to index with.
    if (device->counting && !tn_dtype_is_float(copy->dtype)) memset(tn_data(copy), 0, (size_t)tn_bytes(copy));
    return copy;
}

// A host tensor of the given type, which may share the tensor's buffer. Values that had to be gathered or widened leave
// the device at once, so that reading every parameter does not bring the whole model there.
static tn_tensor *on_host(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    const tn_scope scope = tn_scope_open(engine);
    tn_tensor *values = tn_retain(downloaded(engine, tensor));
    (void)tn_scope_close(engine, scope); // after a failure, there are no values
    return tn_scope_adopt(engine, values) ? tn_host_values(engine, values, dtype) : NULL;
}

const void *tn_read(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    return tn_data(tn_view(engine, on_host(engine, tensor, dtype)));
}

// The CPU's activations are in host memory already, and a write gives them another buffer.
static bool is_steady(const tn_engine *engine, const tn_tensor *tensor) {
    const tn_body *body = tn_body_of(tensor);
    return !tn_on_host(tensor) && !engine->device->remote && !engine->device->counting && !body->buffer->within &&
           body->role < TN_ROLE_PARAMETER && !tn_leaf_of(tensor);
}

tn_tensor *tn_snapshot(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    tn_tensor *values = tn_piece_of(tensor) ? on_host(engine, tensor, dtype) : tn_materialize(engine, tensor);
    if (values && !(values == tensor && tensor->dtype == dtype && is_steady(engine, tensor)))
        values = on_host(engine, values, dtype);
    if (values && tn_body_of(values)->buffer->borrowed) return tn_host_copy(engine, values, dtype);
    tn_tensor *snapshot = values ? tn_handle(engine, dtype, values->rank, values->shape) : NULL;
    if (snapshot) tn_share_buffer(snapshot, values);
    return snapshot;
}

static void *edit_a_copy(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    for (const struct tn_edit *open = engine->edits; open; open = open->earlier)
        if (open->tensor == tensor || (tn_piece_of(tensor) && tn_piece_of(open->tensor) == tn_piece_of(tensor)))
            return tn_edit(engine, open->copy, dtype);
    const tn_scope scope = tn_scope_open(engine);
    tn_tensor *copy = on_host(engine, tensor, dtype);
    struct tn_edit *edit = copy ? tn_scope_allocate(engine, 1, sizeof *edit) : NULL;
    if (!edit || !tn_scope_adopt(engine, tn_retain(tensor))) return NULL;
    *edit = (struct tn_edit){tensor, copy, scope, engine->edits};
    engine->edits = edit;
    return tn_data(copy);
}

tn_status tn_edits_commit(tn_engine *engine, tn_scope scope) {
    const struct tn_edit *edit = engine->edits;
    if (!edit || edit->scope < scope) return engine->error->status;
    engine->edits = edit->earlier;
    TN_TRY(tn_edits_commit(engine, scope));
    TN_TRY(tn_write(engine, edit->tensor, tn_data(edit->copy), edit->copy->dtype));
    return tn_written(engine, edit->tensor);
}

void *tn_edit(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    if (!(tensor = tn_writable(engine, tensor))) return NULL;
    if (!tn_on_host(tensor)) return edit_a_copy(engine, tensor, dtype);
    tn_buffer *buffer = tn_body_of(tensor)->buffer;
    tn_hold(&buffer->mirror, NULL);
    if (tensor->dtype == dtype && buffer->references == 1 && !buffer->borrowed) return buffer->data;
    // The view keeps the old values alive for earlier pointers, and the copy's second handle goes at once, so that
    // the next edit finds the buffer unshared.
    if (!tn_view(engine, tensor)) return NULL;
    const tn_scope scope = tn_scope_open(engine);
    const tn_tensor *copy = tn_host_copy(engine, tensor, dtype);
    if (copy) tn_share_buffer(tensor, copy);
    return tn_scope_close(engine, scope) == TN_OK ? tn_data(tensor) : NULL;
}

static tn_status write_values(tn_engine *engine, tn_tensor *tensor, const void *values, tn_dtype dtype) {
    tn_tensor *source = tn_borrowed_tensor(engine, dtype, tensor->rank, tensor->shape, values);
    if (!source || !(source = tn_host_values(engine, source, tensor->dtype))) return tn_failure(engine->error);
    TN_TRY(tn_updates_reach(engine, tensor));
    if (tn_piece_of(tensor)) {
        const tn_piece_range own = tn_own_piece(tensor->count, engine->groups[TN_ZERO_GROUP]);
        const float *from = (const float *)tn_data(source) + own.first;
        return own.count ? engine->device->runtime->upload(engine->device, tn_data(tn_piece_of(tensor)), from,
                                                           tn_bytes(tn_piece_of(tensor)))
                         : TN_OK;
    }
    if (tn_body_of(tensor)->role >= TN_ROLE_PARAMETER)
        return engine->device->runtime->upload(engine->device, tn_data(tensor), tn_data(source), tn_bytes(tensor));
    if (!(source = tn_upload(engine, tn_data(source), tensor->dtype, tensor->count))) return tn_failure(engine->error);
    tn_share_buffer(tensor, source);
    return TN_OK;
}

tn_status tn_write(tn_engine *engine, tn_tensor *tensor, const void *values, tn_dtype dtype) {
    return TN_SCOPED(engine, write_values(engine, tensor, values, dtype));
}

tn_status tn_written(tn_engine *engine, const tn_tensor *tensor) {
    tn_leaf *leaf = tn_leaf_of(tensor);
    return leaf ? leaf->storage->written(engine, leaf) : TN_OK;
}
