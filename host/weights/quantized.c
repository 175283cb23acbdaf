#include "host/weights/quantized.h"

#include "host/engine/compute.h"
#include "kernels/nf4.h"

static tn_tensor as_quantized(const tn_weight *weight, const tn_tensor *like) {
    const int64_t outputs = like->shape[weight->inputs_first];
    return (tn_tensor){.rank = 2, .count = like->count, .shape = {outputs, like->count / outputs}};
}

static tn_place own_place(const tn_engine *engine, const tn_weight *weight) {
    const tn_tensor whole = as_quantized(weight, weight->parameter.value);
    tn_cut cut = weight->cut;
    cut.axis ^= weight->inputs_first;
    return tn_own_place(&whole, cut, engine->groups[TN_TENSOR_GROUP]);
}

static void copy_shard(uint8_t *codes, float *scales, int32_t shift, tn_place place, const uint8_t *whole,
                       const tn_quantization *how) {
    const int64_t block = INT64_C(1) << shift;
    for (int64_t own = 0, run; own < place.rows * place.columns; own += block) {
        const int64_t index = tn_index_of(place, own, &run);
        scales[own >> shift] = how->scales[index >> how->shift];
        if (shift)
            memcpy(codes + own / 2, whole + index / 2, (size_t)block / 2);
        else
            codes[own / 2] |= (uint8_t)(tn_code_at(whole, index) << (own % 2 ? 0 : 4));
    }
}

static int64_t blocks_of(const tn_weight *weight) {
    return ((weight->master->count - 1) >> weight->leaf.narrow.quantization.shift) + 1;
}

// The levels, the scales and the codes lie one after another. The size is that of whole floats.
int64_t tn_quantized_bytes(const tn_weight *weight) {
    return 4 * (TN_LEVELS + blocks_of(weight) + tn_divide_up(weight->master->count, 8));
}

void tn_quantized_bind(tn_weight *weight, tn_tensor *memory) {
    tn_narrow *narrow = &weight->leaf.narrow;
    float *levels = tn_data(tn_hold(&narrow->memory, memory));
    narrow->quantization.levels = levels;
    narrow->quantization.scales = levels + TN_LEVELS;
    narrow->values.data = levels + TN_LEVELS + blocks_of(weight);
}

tn_status tn_quantized_store(tn_engine *engine, tn_weight *weight, const void *codes, const tn_quantization *how) {
    tn_device *device = engine->device;
    const tn_place place = own_place(engine, weight);
    const uint64_t edges = weight->cut.parts ? (uint64_t)(place.width | place.start | place.columns) : 0;
    const int32_t shift = __builtin_ctzll(edges | UINT64_C(1) << how->shift);
    tn_narrow *narrow = &weight->leaf.narrow;
    narrow->values = (tn_matrix){NULL, TN_4_BIT, as_quantized(weight, weight->master).shape[1]};
    narrow->quantization = (tn_quantization){.shift = shift, .rounding = how->rounding};
    narrow->transposed = weight->inputs_first;
    tn_tensor *memory = tn_device_vector(engine, TN_U8, tn_quantized_bytes(weight));
    if (!memory) return tn_failure(engine->error);
    tn_quantized_bind(weight, memory);
    const int64_t blocks = blocks_of(weight), bytes = tn_divide_up(weight->master->count, 2);
    float *levels = tn_data(memory), *scales = levels + TN_LEVELS;
    if (device->counting) return TN_OK;
    const float *own_scales = how->scales;
    if (weight->cut.parts) {
        float *shard = tn_scope_allocate(engine, 4 * blocks + bytes, 1);
        if (!shard) return TN_FAILED;
        copy_shard((uint8_t *)(shard + blocks), shard, shift, place, codes, how);
        own_scales = shard;
        codes = shard + blocks;
    }
    TN_TRY(device->runtime->upload(device, levels, how->levels, TN_LEVELS * (int64_t)sizeof *levels));
    TN_TRY(device->runtime->upload(device, scales, own_scales, blocks * (int64_t)sizeof *scales));
    return device->runtime->upload(device, narrow->values.data, codes, bytes);
}

tn_status tn_quantized_make(tn_engine *engine, tn_weight *weight, const void *values, tn_dtype dtype) {
    const tn_tensor whole = as_quantized(weight, weight->parameter.value);
    const int64_t count = engine->device->counting ? 0 : whole.count;
    float *scales = tn_scope_allocate(engine, tn_divide_up(count, TN_NF4_BLOCK), sizeof *scales);
    uint8_t *codes = scales ? tn_scope_allocate(engine, tn_divide_up(count, 2), 1) : NULL;
    if (!codes) return TN_FAILED;
    if (count) tn_nf4_quantize(codes, scales, values, dtype, whole.shape[0], whole.shape[1], weight->inputs_first);
    return tn_quantized_store(engine, weight, codes, &(tn_quantization){tn_nf4_levels, scales, TN_NF4_SHIFT, TN_F32});
}

tn_tensor *tn_quantized_values(tn_engine *engine, const tn_weight *weight, tn_dtype dtype) {
    const tn_narrow *narrow = &weight->leaf.narrow;
    const tn_tensor like = as_quantized(weight, weight->master);
    tn_tensor *out = tn_device_tensor(engine, dtype, like.rank, like.shape);
    const tn_dequantize_args args = {
        tn_rows(out, like.shape[1]), narrow->values, narrow->quantization, 0, like.shape[0], like.shape[1]};
    if (!out || TN_LAUNCH(engine->device, dequantize, &args) != TN_OK) return NULL;
    return narrow->transposed ? tn_permute(engine, out, (int32_t[]){1, 0}) : out;
}
