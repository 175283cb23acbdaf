// Tensors are counted handles onto counted buffers. Handles that share a buffer are views.
//
// Writing to an activation gives the written handle a buffer of its own, so what the tape has saved never changes under
// it. Parameters, gradients and optimizer states are written in place.
#pragma once

#include "host/engine/leaf.h"
#include "host/engine/sharding.h"

enum { TN_MOST_SIBLINGS = 3 };

typedef struct tn_buffer {
    int64_t references;
    void *data;
    tn_device *device; // NULL for host memory
    tn_block *block;
    bool borrowed;                         // host memory that is someone else's, and read-only
    bool remakeable;                       // it is what an op with `remake` wrote, since an edit would have replaced it
    bool awaits_update;                    // a queued update reads or writes it; see updates.h
    tn_tensor *mirror;                     // held, or NULL: fp32 host memory's values, already on the device
    tn_tensor *within;                     // held, or NULL: the device tensor whose memory this is a part of
    tn_tensor *siblings[TN_MOST_SIBLINGS]; // not held: pending products of it that may run as one; see joint.h
} tn_buffer;

// Where a tensor's gradient goes: to a parameter, to an entry of one tape, or, if all is zero, nowhere.
typedef struct tn_link {
    tn_leaf *leaf;
    uint64_t tape;
    int64_t entry;
    uint64_t lost; // the id of a pass's tape, if part of the gradient cannot get back to it; see tn_tape_recompute
} tn_link;

// Some columns of a joint product's result, or of its gradient.
typedef struct tn_part {
    tn_tensor *joint; // held, or NULL if it is no part
    tn_matrix rows;
    bool unread;
} tn_part;

// A matrix product that has not run yet; compute.h says why.
typedef struct tn_product {
    tn_matmul_args args;
    tn_tensor *operands[3]; // held
    float soft_cap;         // unless it is 0, it bounds the result; only a head has one
    tn_part part;           // where its values are, if it has run with its siblings. It may then have no operands
} tn_product;

// All but the first two are written in place.
typedef enum tn_role { TN_ROLE_NONE, TN_ROLE_LOGITS, TN_ROLE_PARAMETER, TN_ROLE_GRADIENT, TN_ROLE_STATE } tn_role;

typedef struct tn_body {
    tn_tensor tensor;
    int64_t references;
    tn_buffer
        *buffer; // NULL if it is pending, is sharded, or is the handle of a parameter whose storage keeps none here
    tn_product *pending; // or NULL
    tn_link link;
    tn_role role;
    tn_tensor *argmax;   // held, if cross-entropy has left it here
    tn_tensor *gradient; // held, once backward has reached a tensor that is watched
    tn_tensor *shard;    // held, if it is sharded over a tensor group: this rank's, which has the values and the link
    tn_cut cut;
    tn_tensor *piece;   // held, if it is a gradient or a state that ZeRO has sharded: this rank's elements
    tn_leaf *piece_of;  // and whose storage joins them
    tn_tensor *entered; // held: what tn_copy_to_ranks made of it, and on which tape
    uint64_t entered_on;
} tn_body;

static inline tn_body *tn_body_of(const tn_tensor *tensor) { return (tn_body *)tensor; }
static inline void *tn_data(const tn_tensor *tensor) { return tensor ? tn_body_of(tensor)->buffer->data : NULL; }
static inline int64_t tn_bytes(const tn_tensor *tensor) { return tensor->count * tn_dtype_size(tensor->dtype); }
static inline int64_t tn_width(const tn_tensor *tensor) { return tensor->rank ? tensor->shape[tensor->rank - 1] : 1; }

static inline bool tn_is_sharded(const tn_tensor *tensor) { return tensor && tn_body_of(tensor)->shard; }
// What this rank has of it.
static inline tn_tensor *tn_local(const tn_tensor *tensor) {
    return tn_is_sharded(tensor) ? tn_body_of(tensor)->shard : (tn_tensor *)tensor;
}

// The parameter that a tensor is the handle of, or a view of; or NULL.
static inline tn_leaf *tn_leaf_of(const tn_tensor *tensor) {
    return tensor ? tn_leaf_in_use(tn_body_of(tn_local(tensor))->link.leaf) : NULL;
}

// This rank's piece of a parameter, a gradient or a state that ZeRO keeps in pieces of fp32; or NULL. The tensor's own
// values, if it has any, are then only a gathered copy.
static inline tn_tensor *tn_piece_of(const tn_tensor *tensor) {
    const tn_leaf *leaf = tn_leaf_of(tensor);
    if (!tensor || tn_is_sharded(tensor)) return NULL;
    return !leaf ? tn_body_of(tensor)->piece : leaf->narrow.values.dtype ? NULL : leaf->piece;
}

static inline bool tn_on_host(const tn_tensor *tensor) {
    return tn_body_of(tensor)->buffer && !tn_body_of(tensor)->buffer->device;
}

// Whether nobody else can see the tensor's values.
static inline bool tn_unshared(const tn_tensor *tensor) {
    return tn_body_of(tensor)->references == 1 && tn_body_of(tensor)->buffer->references == 1;
}

// As rows of `columns` elements. NULL gives an absent matrix.
static inline tn_matrix tn_rows(const tn_tensor *tensor, int64_t columns) {
    return tensor ? (tn_matrix){tn_data(tensor), tensor->dtype, columns} : (tn_matrix){0};
}

// With no buffer yet.
tn_tensor *tn_handle(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape);
// Zeroed.
tn_tensor *tn_host_tensor(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape);
// Over memory that outlives it.
tn_tensor *tn_borrowed_tensor(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape, const void *data);
// Uninitialized.
tn_tensor *tn_device_tensor(tn_engine *engine, tn_dtype dtype, int32_t rank, const int64_t *shape);
static inline tn_tensor *tn_device_vector(tn_engine *engine, tn_dtype dtype, int64_t count) {
    return tn_device_tensor(engine, dtype, 1, &count);
}
// Shaped as `like`, with this shard and its type and role. NULL gives NULL.
tn_tensor *tn_sharded(tn_engine *engine, const tn_tensor *like, tn_cut cut, tn_tensor *shard);
// Shaped as `like`, in the memory of a device tensor from element `first` on. A write in place to one changes both.
tn_tensor *tn_alias(tn_engine *engine, tn_tensor *tensor, int64_t first, const tn_tensor *like);
// Another handle with the same values, link and role. The tensor must not be pending.
tn_tensor *tn_view(tn_engine *engine, const tn_tensor *tensor);
// For a pending product that is run alone, or as another op's epilogue.
void tn_leave_siblings(const tn_tensor *product);
// Leaves it a mere handle.
void tn_drop_values(tn_tensor *tensor);
// Makes `tensor` a view of the values of `source`.
void tn_share_buffer(tn_tensor *tensor, const tn_tensor *source);

// A host tensor's values in `dtype` and aligned: the tensor itself, or a copy.
tn_tensor *tn_host_values(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
tn_tensor *tn_host_copy(tn_engine *engine, const tn_tensor *tensor, tn_dtype dtype);

// All accept NULL.
tn_tensor *tn_retain(tn_tensor *tensor);
void tn_release(tn_tensor *tensor);
// Makes a long-lived pointer hold `tensor` in place of what it held. Returns the tensor.
tn_tensor *tn_hold(tn_tensor **holder, tn_tensor *tensor);
// Gives the scope one of the caller's references. Returns the tensor, or NULL after releasing it.
tn_tensor *tn_scope_adopt(tn_engine *engine, tn_tensor *tensor);

// "[2, 3]", for messages.
typedef struct tn_shape_text {
    char text[24 * TN_MAX_RANK];
} tn_shape_text;
tn_shape_text tn_describe_shape(int32_t rank, const int64_t *shape);
#define TN_SHAPE(tensor) (tn_describe_shape((tensor)->rank, (tensor)->shape).text)
