#include "host/engine/compute.h"

#include "host/engine/updates.h"

static tn_tensor *refuse_missing(tn_engine *engine, const tn_tensor *tensor) {
    if (tn_body_of(tensor)->role < TN_ROLE_PARAMETER)
        return tn_refuse_null(engine->error,
                              "tensor parallelism has sharded this tensor over ranks, where only ops can use it");
    if (!tn_is_sharded(tensor) && !engine->groups[TN_PIPELINE_GROUP])
        return tn_fail_null(engine->error, "a parameter has no values until build returns");
    return tn_refuse_null(
        engine->error, "this rank does not hold all of that parameter. It is whole only outside a batch's load and "
                       "passes, for a plugin "
                       "whose `needs` has TN_READS_PARAMETERS; a model must `share` it with each layer that uses it");
}

// Gives the values the handle's shape and its place in the graph.
static tn_tensor *acquire(tn_engine *engine, const tn_tensor *handle, tn_dtype dtype) {
    tn_leaf *leaf = tn_is_sharded(handle) ? NULL : tn_leaf_of(handle);
    if (!leaf || !leaf->storage || !leaf->storage->acquire) return refuse_missing(engine, handle);
    const tn_tensor *values = leaf->storage->acquire(engine, leaf, dtype);
    tn_tensor *view = values && tn_updates_reach(engine, values) == TN_OK ? tn_view(engine, handle) : NULL;
    if (view) tn_share_buffer(view, values);
    return view;
}

tn_tensor *tn_materialize(tn_engine *engine, tn_tensor *tensor) {
    if (!tensor) return tn_fail_null(engine->error, "a tensor that is needed is NULL");
    const tn_buffer *buffer = tn_body_of(tensor)->buffer;
    if (buffer && buffer->device && buffer->device->counting && engine->device && !engine->device->counting)
        return tn_fail_null(engine->error,
                            "it kept a tensor from a dry run, which has no values; set micro_batch_size");
    if (buffer) return tn_updates_reach(engine, tensor) == TN_OK ? tensor : NULL;
    if (tn_body_of(tensor)->piece) {
        tn_leaf *leaf = tn_body_of(tensor)->piece_of;
        tn_tensor *whole = leaf->storage->join ? leaf->storage->join(engine, leaf, tn_body_of(tensor)->piece)
                                               : refuse_missing(engine, tensor);
        return whole ? tn_shaped(engine, whole, tensor) : NULL;
    }
    if (!tn_body_of(tensor)->pending) return acquire(engine, tensor, TN_F32);
    tn_tensor *result = tn_device_tensor(engine, tensor->dtype, tensor->rank, tensor->shape);
    if (!result || tn_copy_tensor(engine, tn_rows(result, 0), tensor, false) != TN_OK) return NULL;
    tn_share_buffer(tensor, result);
    return tensor;
}

tn_tensor *tn_upload(tn_engine *engine, const void *values, tn_dtype dtype, int64_t count) {
    tn_device *device = engine->device;
    tn_tensor *tensor = values ? tn_device_vector(engine, dtype, count) : NULL;
    return tensor && device->runtime->upload(device, tn_data(tensor), values, tn_bytes(tensor)) == TN_OK ? tensor
                                                                                                         : NULL;
}

tn_tensor *tn_operand(tn_engine *engine, tn_tensor *tensor) {
    if (!(tensor = tn_materialize(engine, tensor))) return NULL;
    if (tensor->count == 0) return tn_fail_null(engine->error, "an op was given the empty tensor %s", TN_SHAPE(tensor));
    if (!tn_on_host(tensor) && tn_dtype_is_float(tensor->dtype)) return tensor;
    if (!tn_on_host(tensor)) return tn_fail_null(engine->error, "an op that needs floats was given integers");
    const tn_tensor *mirror = tn_body_of(tensor)->buffer->mirror;
    tn_tensor *uploaded =
        mirror ? tn_view(engine, mirror)
               : tn_upload(engine, tn_data(tn_host_values(engine, tensor, TN_F32)), TN_F32, tensor->count);
    if (uploaded) {
        *uploaded = *tensor;
        uploaded->dtype = TN_F32;
    }
    return uploaded;
}

tn_tensor *tn_operand_as(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype) {
    tensor = tn_operand(engine, tensor);
    if (!tensor || tensor->dtype == dtype) return tensor;
    return tn_map(engine, dtype, tensor, NULL, (tn_map_args){.function = TN_MAP_SCALE, .factor = 1});
}

tn_tensor *tn_acquire(tn_engine *engine, tn_tensor *tensor) {
    return tn_leaf_of(tensor) && engine->dtype != TN_F32 ? acquire(engine, tensor, engine->dtype)
                                                         : tn_operand_as(engine, tensor, engine->dtype);
}

const tn_narrow *tn_narrow_of(tn_engine *engine, const tn_tensor *tensor) {
    tn_leaf *leaf = tensor && !tn_body_of(tensor)->buffer && !tn_is_sharded(tensor) ? tn_leaf_of(tensor) : NULL;
    if (leaf && leaf->storage && leaf->storage->gather_narrow && leaf->storage->gather_narrow(engine, leaf) != TN_OK)
        return NULL;
    return leaf && leaf->narrow.memory ? &leaf->narrow : NULL;
}

tn_tensor *tn_bind_weight(tn_engine *engine, tn_tensor *weight, tn_matmul_args *args) {
    const tn_narrow *narrow = tn_narrow_of(engine, weight);
    tn_tensor *memory = narrow ? narrow->memory : tn_acquire(engine, weight);
    if (!memory) return NULL;
    if (narrow && narrow->transposed && args->b.dtype != TN_4_BIT) {
        args->transpose_b = !args->transpose_b;
        args->b.stride = weight->shape[0];
    }
    args->b.data = narrow ? narrow->values.data : tn_data(memory);
    args->b.dtype = narrow ? narrow->values.dtype : memory->dtype;
    if (narrow) args->quantization = narrow->quantization;
    return memory;
}

tn_tensor *tn_writable(tn_engine *engine, tn_tensor *tensor) {
    tn_leaf *leaf = tn_leaf_of(tensor);
    if (leaf && leaf->storage && leaf->storage->writing(engine, leaf) != TN_OK) return NULL;
    return tn_piece_of(tensor) ? tensor : tn_materialize(engine, tensor);
}

tn_tensor *tn_defer_product(tn_engine *engine, int32_t rank, const int64_t *shape, const tn_matmul_args *args,
                            tn_tensor *a, tn_tensor *b, tn_tensor *bias) {
    tn_tensor *tensor = tn_handle(engine, engine->dtype, rank, shape);
    tn_product *product = tensor ? tn_allocate(engine->error, 1, sizeof *product) : NULL;
    if (!product) return NULL;
    *product = (tn_product){*args, .operands = {tn_retain(tn_view(engine, a)), tn_retain(tn_view(engine, b)),
                                                tn_retain(tn_view(engine, bias))}};
    tn_body_of(tensor)->pending = product;
    return engine->error->status == TN_OK ? tensor : NULL;
}

const tn_matmul_args *tn_fusable(const tn_engine *engine, const tn_tensor *tensor) {
    const tn_product *product = tn_is_pending(engine, tensor) ? tn_body_of(tensor)->pending : NULL;
    return product && product->soft_cap == 0 ? &product->args : NULL;
}

tn_status tn_copy(tn_engine *engine, tn_matrix out, tn_matrix x, int64_t rows, int64_t columns, bool accumulate) {
    const tn_map_args args = {out, x, out, rows, columns, accumulate ? TN_MAP_ADD : TN_MAP_SCALE, .factor = 1};
    return TN_LAUNCH(engine->device, map, &args);
}

tn_status tn_run_product(tn_device *device, const tn_matmul_args *args, float soft_cap) {
    const tn_map_args cap = {args->out, args->out, .rows = args->m, args->n, TN_MAP_SOFT_CAP, .factor = soft_cap};
    TN_TRY(TN_LAUNCH(device, matmul, args));
    return soft_cap != 0 ? TN_LAUNCH(device, map, &cap) : TN_OK;
}

tn_status tn_copy_tensor(tn_engine *engine, tn_matrix out, tn_tensor *x, bool accumulate) {
    const tn_product *product = tn_body_of(x)->pending;
    if (!product) return tn_copy(engine, out, tn_rows(x, 0), 1, x->count, accumulate);
    tn_matmul_args args = product->args;
    tn_leave_siblings(x);
    args.out = (tn_matrix){out.data, out.dtype, args.n};
    if (product->part.joint) return tn_copy(engine, args.out, product->part.rows, args.m, args.n, accumulate);
    if (accumulate) args.addend = args.out;
    return tn_run_product(engine->device, &args, product->soft_cap);
}

tn_tensor *tn_permute(tn_engine *engine, const tn_tensor *x, const int32_t *axes) {
    if (!x) return NULL;
    tn_permute_args args = {.x = tn_rows(x, 0), .shape = {1}, .rank = tn_max(x->rank, 1), .count = x->count};
    for (int32_t i = 0; i < x->rank; i++) {
        args.shape[i] = x->shape[axes[i]];
        args.strides[i] = 1;
        for (int32_t later = axes[i] + 1; later < x->rank; later++) args.strides[i] *= x->shape[later];
    }
    tn_tensor *out = tn_device_tensor(engine, x->dtype, x->rank, args.shape);
    args.out = tn_rows(out, 0);
    return out && TN_LAUNCH(engine->device, permute, &args) == TN_OK ? out : NULL;
}

// The length that a tensor has on an axis of a longer shape.
static int64_t length_on(const tn_tensor *x, int32_t axis, int32_t rank) {
    return axis + x->rank >= rank ? x->shape[axis + x->rank - rank] : 1;
}

tn_tensor *tn_expand(tn_engine *engine, const tn_tensor *x, const tn_tensor *like) {
    tn_tensor *out = x ? tn_device_tensor(engine, x->dtype, like->rank, like->shape) : NULL;
    tn_permute_args args = {tn_rows(out, 0), tn_rows(x, 0), {1}, .rank = tn_max(like->rank, 1), .count = like->count};
    int64_t stride = 1;
    for (int32_t i = like->rank - 1; out && i >= 0; stride *= length_on(x, i--, like->rank)) {
        args.shape[i] = like->shape[i];
        args.strides[i] = length_on(x, i, like->rank) == 1 ? 0 : stride;
    }
    return out && TN_LAUNCH(engine->device, permute, &args) == TN_OK ? out : NULL;
}

// The summed axes are brought to the front, unless they all lie at one end.
tn_tensor *tn_sum_to(tn_engine *engine, const tn_tensor *x, const tn_tensor *like) {
    tn_tensor *out = x ? tn_device_tensor(engine, TN_F32, like->rank, like->shape) : NULL;
    if (!out) return NULL;
    int32_t axes[TN_MAX_RANK], count = 0;
    bool leading = true, trailing = true, any_kept = false, any_summed = false;
    for (int32_t i = 0; i < x->rank; i++) {
        const bool kept = length_on(like, i, x->rank) > 1, summed = !kept && x->shape[i] > 1;
        leading &= !(summed && any_kept);
        trailing &= !(kept && any_summed);
        any_kept |= kept, any_summed |= summed;
        if (!kept) axes[count++] = i;
    }
    for (int32_t i = 0; i < x->rank; i++)
        if (length_on(like, i, x->rank) > 1) axes[count++] = i;
    const int64_t terms = x->count / out->count;
    if (trailing)
        return TN_LAUNCH(engine->device, row_sum,
                         &(tn_row_sum_args){tn_rows(out, 1), tn_rows(x, terms), out->count, terms})
                   ? NULL
                   : out;
    if (!leading && !(x = tn_permute(engine, x, axes))) return NULL;
    const tn_sum_rows_args args = {tn_rows(out, 0), tn_rows(x, out->count), terms, out->count, false};
    return TN_LAUNCH(engine->device, sum_rows, &args) == TN_OK ? out : NULL;
}

tn_tensor *tn_shaped(tn_engine *engine, tn_tensor *x, const tn_tensor *like) {
    tn_tensor *view = tn_view(engine, tn_materialize(engine, x));
    if (!view) return NULL;
    const tn_dtype dtype = view->dtype;
    *view = *like;
    view->dtype = dtype;
    return view;
}

tn_tensor *tn_map(tn_engine *engine, tn_dtype dtype, tn_tensor *a, tn_tensor *b, tn_map_args args) {
    if (!(a = tn_operand(engine, a)) || (b && !(b = tn_operand(engine, b)))) return NULL;
    if (b && b->count == 1 && tn_width(a) > 1) { // kernels are quick along rows, so one element is first made a row
        tn_tensor *row = tn_device_vector(engine, b->dtype, tn_width(a));
        if (!row || tn_copy(engine, tn_rows(row, 1), tn_rows(b, 0), row->count, 1, false) != TN_OK) return NULL;
        b = row;
    }
    tn_tensor *out = tn_device_tensor(engine, dtype, a->rank, a->shape);
    if (!out) return NULL;
    args.columns = b ? b->count : a->count;
    args.rows = a->count / args.columns;
    args.out = tn_rows(out, args.columns);
    args.a = tn_rows(a, args.columns);
    args.b = tn_rows(b, 0);
    return TN_LAUNCH(engine->device, map, &args) == TN_OK ? out : NULL;
}
