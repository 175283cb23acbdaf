#include "host/formats/bitsandbytes.h"

#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/formats/json.h"

tn_4_bit_parts tn_4_bit_take(tn_stored **list, const tn_stored *codes) {
    static const char *const endings[] = {".quant_state.bitsandbytes__[nf][fp]4", ".quant_map", ".absmax",
                                          ".nested_quant_map", ".nested_absmax"};
    const tn_stored *found[TN_COUNT(endings)] = {0};
    const size_t length = strlen(codes->name);
    while (*list) {
        int64_t i = strncmp((*list)->name, codes->name, length) == 0 ? 0 : TN_COUNT(endings);
        while (i < TN_COUNT(endings) && !tn_word_in((*list)->name + length, endings[i])) i++;
        if (i < TN_COUNT(endings))
            found[i] = *list, *list = (*list)->next;
        else
            list = &(*list)->next;
    }
    return (tn_4_bit_parts){found[0], found[1], found[2], found[3], found[4]};
}

static bool holds(const tn_stored *stored, int64_t count) { return stored && stored->tensor.count == count; }
static double value_at(const tn_stored *stored, int64_t i) { return tn_load(stored->data, stored->tensor.dtype, i); }
static int64_t integer_at(const json_t *state, const char *key) {
    return json_integer_value(json_object_get(state, key));
}

static tn_dtype rounding_of(const json_t *state) {
    static const char *const names[] = {[TN_F32] = "float32", [TN_BF16] = "bfloat16", [TN_F16] = "float16"};
    const char *name = json_string_value(json_object_get(state, "dtype"));
    for (tn_dtype dtype = TN_F32; name && dtype <= TN_F16; dtype++)
        if (strcmp(name, names[dtype]) == 0) return dtype;
    return 0;
}

static bool is_size(int64_t size) { return size > 0 && size < 1 << 30; }

static bool fit_together(const tn_stored *codes, const tn_4_bit_parts *parts, const tn_4_bit_matrix *matrix,
                         int64_t block, int64_t nested) {
    if (!is_size(matrix->outputs) || !is_size(matrix->inputs) || !is_size(block) || block & (block - 1) ||
        (nested && !is_size(nested)) || !matrix->rounding)
        return false;
    const int64_t count = matrix->outputs * matrix->inputs, blocks = tn_divide_up(count, block);
    if (tn_stored_bytes(codes) != tn_divide_up(count, 2) || !holds(parts->levels, TN_COUNT(matrix->levels)) ||
        !holds(parts->scales, blocks))
        return false;
    if (!nested) return tn_dtype_is_float(parts->scales->tensor.dtype);
    return parts->scales->tensor.dtype == TN_U8 && holds(parts->nested_levels, 256) &&
           holds(parts->nested_scales, tn_divide_up(blocks, nested));
}

tn_status tn_4_bit_read(tn_arena *arena, const tn_stored *codes, const tn_4_bit_parts *parts, tn_4_bit_matrix *matrix) {
    json_t *state =
        tn_json_parse(parts->state->data, tn_stored_bytes(parts->state), 0, parts->state->file, arena->error);
    if (!state) return tn_failure(arena->error);
    const json_t *shape = json_object_get(state, "shape");
    const int64_t block = integer_at(state, "blocksize"), nested = integer_at(state, "nested_blocksize");
    const float offset = (float)json_number_value(json_object_get(state, "nested_offset"));
    *matrix = (tn_4_bit_matrix){json_integer_value(json_array_get(shape, 0)),
                                json_integer_value(json_array_get(shape, 1)), .rounding = rounding_of(state)};
    json_decref(state);
    if (!fit_together(codes, parts, matrix, block, nested))
        return tn_refuse(arena->error, "%s: the quantized parts of %s do not fit each other", codes->file, codes->name);
    matrix->shift = __builtin_ctzll((uint64_t)block);
    tn_convert(matrix->levels, TN_F32, parts->levels->data, parts->levels->tensor.dtype, TN_COUNT(matrix->levels));
    float *scales = matrix->scales = tn_arena_allocate(arena, parts->scales->tensor.count, sizeof *scales);
    if (!scales) return TN_FAILED;
    tn_convert(scales, TN_F32, parts->scales->data, parts->scales->tensor.dtype, parts->scales->tensor.count);
    for (int64_t i = 0; nested && i < parts->scales->tensor.count; i++)
        scales[i] =
            (float)(value_at(parts->nested_levels, (int64_t)scales[i]) * value_at(parts->nested_scales, i / nested)) +
            offset;
    tn_stored_forget(parts->scales);
    return TN_OK;
}
