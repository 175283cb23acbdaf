#include "host/engine/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

tn_shape_text tn_describe_shape(int32_t rank, const int64_t *shape) {
    tn_shape_text out = {"["};
    size_t used = 1;
    for (int32_t i = 0; i < rank; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, i ? ", " : "", shape[i]);
    out.text[used] = ']';
    return out;
}

tn_tensor *tn_handle(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape) {
    const int64_t most_elements = INT64_C(1) << 48; // so that no size in bytes overflows
    if (!tn_dtype_size(dtype)) return tn_fail_null(engine->error, "%" PRIu32 " is not a tensor type", dtype);
    if (rank < 0 || rank > TN_MAX_RANK) return tn_fail_null(engine->error, "a tensor cannot have %d axes", rank);
    tn_tensor tensor = {.dtype = dtype, .rank = rank, .count = 1};
    for (int32_t i = 0; i < rank; i++) {
        tensor.shape[i] = shape[i];
        if (shape[i] < 0 || __builtin_mul_overflow(tensor.count, shape[i], &tensor.count) ||
            tensor.count > most_elements)
            return tn_refuse_null(engine->error, "a tensor cannot have the shape %s",
                                  tn_describe_shape(rank, shape).text);
    }
    tn_body *body = tn_allocate(engine->error, 1, sizeof *body);
    if (!body) return NULL;
    *body = (tn_body){.tensor = tensor, .references = 1};
    return tn_scope_adopt(engine, &body->tensor);
}

static tn_buffer *attach_buffer(tn_engine *engine, tn_tensor *tensor) {
    tn_buffer *buffer = tensor ? tn_allocate(engine->error, 1, sizeof *buffer) : NULL;
    if (!buffer) return NULL;
    buffer->references = 1;
    return tn_body_of(tensor)->buffer = buffer;
}

tn_tensor *tn_host_tensor(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape) {
    tn_tensor *tensor = tn_handle(engine, dtype, rank, shape);
    tn_buffer *buffer = attach_buffer(engine, tensor);
    return buffer && (buffer->data = tn_allocate(engine->error, tensor->count, tn_dtype_size(dtype))) ? tensor : NULL;
}

tn_tensor *tn_borrowed_tensor(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape, const void *data) {
    tn_tensor *tensor = tn_handle(engine, dtype, rank, shape);
    tn_buffer *buffer = attach_buffer(engine, tensor);
    if (!buffer) return NULL;
    buffer->data = (void *)data;
    buffer->borrowed = true;
    return tensor;
}

tn_tensor *tn_device_tensor(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape) {
    if (!engine->device) return tn_fail_null(engine->error, "ops cannot be used while data is read");
    tn_tensor *tensor = tn_handle(engine, dtype, rank, shape);
    tn_buffer *buffer = attach_buffer(engine, tensor);
    if (!buffer) return NULL;
    buffer->device = engine->device;
    buffer->block = tn_pool_take(&engine->device->pool, tn_bytes(tensor), engine->error);
    if (!buffer->block) return NULL;
    buffer->data = buffer->block->data;
    return tensor;
}

void tn_leave_siblings(const tn_tensor *product) {
    const tn_tensor *input = tn_body_of(product)->pending->operands[0];
    tn_tensor **siblings = input ? tn_body_of(input)->buffer->siblings : NULL;
    for (int i = 0, kept = 0; siblings && i < TN_MOST_SIBLINGS; i++) {
        tn_tensor *sibling = siblings[i];
        siblings[i] = NULL;
        if (sibling != product) siblings[kept++] = sibling;
    }
}

// Lets go of the values, and of all that was derived from them.
void tn_drop_values(tn_tensor *tensor) {
    tn_body *body = tn_body_of(tensor);
    tn_buffer *buffer = body->buffer;
    if (buffer && --buffer->references == 0) {
        if (buffer->device)
            tn_pool_give(&buffer->device->pool, buffer->block);
        else if (!buffer->borrowed)
            free(buffer->data);
        tn_release(buffer->mirror);
        tn_release(buffer->within);
        free(buffer);
    }
    if (body->pending) {
        tn_leave_siblings(tensor);
        for (int64_t i = 0; i < TN_COUNT(body->pending->operands); i++) tn_release(body->pending->operands[i]);
        tn_release(body->pending->part.joint);
    }
    free(body->pending);
    tn_hold(&body->argmax, NULL);
    tn_hold(&body->shard, NULL);
    tn_hold(&body->piece, NULL);
    tn_hold(&body->entered, NULL);
    body->buffer = NULL;
    body->pending = NULL;
}

void tn_share_buffer(tn_tensor *tensor, const tn_tensor *source) {
    tn_buffer *buffer = tn_body_of(source)->buffer;
    buffer->references++;
    tn_drop_values(tensor);
    tn_body_of(tensor)->buffer = buffer;
    tensor->dtype = source->dtype;
}

tn_tensor *tn_sharded(tn_engine *engine, const tn_tensor *like, tn_cut cut, tn_tensor *shard) {
    tn_tensor *tensor = shard ? tn_handle(engine, shard->dtype, like->rank, like->shape) : NULL;
    if (!tensor) return NULL;
    tn_body_of(tensor)->shard = tn_retain(shard);
    tn_body_of(tensor)->cut = cut;
    tn_body_of(tensor)->role = tn_body_of(shard)->role;
    return tensor;
}

tn_tensor *tn_alias(tn_engine *engine, tn_tensor *tensor, int64_t first, const tn_tensor *like) {
    tn_tensor *alias = tensor ? tn_handle(engine, tensor->dtype, like->rank, like->shape) : NULL;
    tn_buffer *buffer = attach_buffer(engine, alias);
    if (!buffer) return NULL;
    buffer->device = tn_body_of(tensor)->buffer->device;
    buffer->data = tn_matrix_at(tn_rows(tensor, 0), 0, first).data;
    buffer->within = tn_retain(tn_view(engine, tensor)); // which keeps the memory, whatever becomes of the handle
    tn_body_of(alias)->role = tn_body_of(tensor)->role;
    return buffer->within ? alias : NULL;
}

tn_tensor *tn_view(tn_engine *engine, const tn_tensor *tensor) {
    if (tn_is_sharded(tensor))
        return tn_sharded(engine, tensor, tn_body_of(tensor)->cut, tn_view(engine, tn_local(tensor)));
    tn_tensor *view = tensor ? tn_handle(engine, tensor->dtype, tensor->rank, tensor->shape) : NULL;
    if (!view) return NULL;
    if (tn_body_of(tensor)->buffer) tn_share_buffer(view, tensor);
    tn_body_of(view)->piece = tn_retain(tn_body_of(tensor)->piece);
    tn_body_of(view)->piece_of = tn_body_of(tensor)->piece_of;
    tn_body_of(view)->link = tn_body_of(tensor)->link;
    tn_body_of(view)->role = tn_body_of(tensor)->role;
    return view;
}

tn_tensor *tn_host_copy(tn_engine *engine, const tn_tensor *tensor, tn_dtype dtype) {
    tn_tensor *copy = tn_host_tensor(engine, dtype, tensor->rank, tensor->shape);
    if (copy) tn_convert(tn_data(copy), dtype, tn_data(tensor), tensor->dtype, tensor->count);
    return copy;
}

// A mapped file's tensors can be misaligned.
tn_tensor *tn_host_values(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    const bool usable = tensor->dtype == dtype && !((uintptr_t)tn_data(tensor) & (uintptr_t)(tn_dtype_size(dtype) - 1));
    return usable ? tensor : tn_host_copy(engine, tensor, dtype);
}

tn_tensor *tn_retain(tn_tensor *tensor) {
    if (tensor) tn_body_of(tensor)->references++;
    return tensor;
}

void tn_release(tn_tensor *tensor) {
    if (!tensor || --tn_body_of(tensor)->references > 0) return;
    tn_drop_values(tensor);
    tn_release(tn_body_of(tensor)->gradient);
    free(tensor);
}

tn_tensor *tn_hold(tn_tensor **holder, tn_tensor *tensor) {
    tn_tensor *old = *holder;
    *holder = tn_retain(tensor);
    tn_release(old);
    return tensor;
}

static void release_item(void *tensor) { tn_release(tensor); }

tn_tensor *tn_scope_adopt(tn_engine *engine, tn_tensor *tensor) { return tn_scope_own(engine, tensor, release_item); }
