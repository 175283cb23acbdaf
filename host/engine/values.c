#include "host/engine/values.h"

#include "host/engine/compute.h"

static tn_tensor *converted(tn_engine *engine, const tn_tensor *tensor, tn_dtype dtype) {
    tn_tensor *copy = tn_host_tensor(engine, dtype, tensor->rank, tensor->shape);
    if (copy) tn_convert(tn_data(copy), dtype, tn_data(tensor), tensor->dtype, tensor->count);
    return copy;
}

// A host tensor of the given type, which may share the tensor's buffer.
static tn_tensor *on_host(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    if (!tn_materialize(engine, tensor)) return NULL;
    if (!tn_on_host(tensor)) {
        tn_device *device = engine->device;
        tn_tensor *copy = tn_host_tensor(engine, tensor->dtype, tensor->rank, tensor->shape);
        if (!copy || device->runtime->download(device, tn_data(copy), tn_data(tensor), tn_bytes(tensor)) != TN_OK ||
            device->runtime->wait(device) != TN_OK)
            return NULL;
        tensor = copy;
    }
    // A mapped file's tensors can be misaligned.
    const bool usable = tensor->dtype == dtype && !((uintptr_t)tn_data(tensor) & (uintptr_t)(tn_dtype_size(dtype) - 1));
    return usable ? tensor : converted(engine, tensor, dtype);
}

const void *tn_read(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    return tn_data(tn_view(engine, on_host(engine, tensor, dtype)));
}

void *tn_edit(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    if (!tn_materialize(engine, tensor)) return NULL;
    if (!tn_on_host(tensor)) {
        tn_tensor *copy = tn_edit_find(engine, tensor);
        if (copy) return tn_edit(engine, copy, dtype);
        copy = on_host(engine, tensor, dtype);
        return copy && tn_edit_open(engine, tensor, copy) == TN_OK ? tn_data(copy) : NULL;
    }
    tn_buffer *buffer = tn_body_of(tensor)->buffer;
    tn_hold(&buffer->mirror, NULL);
    if (tensor->dtype == dtype && buffer->references == 1 && !buffer->borrowed) return buffer->data;
    // The view keeps the old values alive for earlier pointers, and the copy's second handle goes at once, so that
    // the next edit finds the buffer unshared.
    if (!tn_view(engine, tensor)) return NULL;
    const tn_scope scope = tn_scope_open(engine);
    const tn_tensor *copy = converted(engine, tensor, dtype);
    if (copy) tn_share_buffer(tensor, copy);
    return tn_scope_close(engine, scope) == TN_OK ? tn_data(tensor) : NULL;
}

tn_status tn_write(tn_engine *engine, tn_tensor *tensor, const void *values, tn_dtype dtype) {
    const tn_scope scope = tn_scope_open(engine);
    tn_tensor *source = tn_borrowed_tensor(engine, dtype, tensor->rank, tensor->shape, values);
    if (source && dtype != tensor->dtype) source = converted(engine, source, tensor->dtype);
    if (source && tn_body_of(tensor)->role >= TN_ROLE_PARAMETER) {
        engine->device->runtime->upload(engine->device, tn_data(tensor), tn_data(source), tn_bytes(tensor));
    } else if (source && (source = tn_upload(engine, tn_data(source), tensor->dtype, tensor->count))) {
        tn_share_buffer(tensor, source);
    }
    return tn_scope_close(engine, scope);
}
