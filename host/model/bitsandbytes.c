#include "host/model/bitsandbytes.h"

#include "host/base/words.h"
#include "host/formats/json.h"
#include "host/weights/storage.h"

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
    const char *name = json_string_value(json_object_get(state, "dtype"));
    return !name                           ? 0
           : strcmp(name, "bfloat16") == 0 ? TN_BF16
           : strcmp(name, "float16") == 0  ? TN_F16
           : strcmp(name, "float32") == 0  ? TN_F32
                                           : 0;
}

static bool fit_together(const tn_stored *codes, const tn_4_bit_parts *parts, const json_t *state, int64_t count) {
    const int64_t block = integer_at(state, "blocksize"), nested = integer_at(state, "nested_blocksize");
    if (block < 2 || block > 1 << 20 || block & (block - 1) || nested < 0 || nested > 1 << 20 || !rounding_of(state))
        return false;
    const int64_t blocks = tn_divide_up(count, block);
    if (tn_bytes(&codes->tensor) != tn_divide_up(count, 2) || !holds(parts->levels, TN_LEVELS) ||
        !holds(parts->scales, blocks))
        return false;
    if (!nested) return tn_dtype_is_float(parts->scales->tensor.dtype);
    return parts->scales->tensor.dtype == TN_U8 && holds(parts->nested_levels, 256) &&
           holds(parts->nested_scales, tn_divide_up(blocks, nested));
}

static tn_status fill(tn_engine *engine, tn_weight *weight, const tn_stored *codes, const tn_4_bit_parts *parts,
                      const json_t *state) {
    const tn_tensor *wanted = weight->parameter.value;
    const json_t *shape = json_object_get(state, "shape");
    if (wanted->rank != 2 || json_array_size(shape) != 2 ||
        json_integer_value(json_array_get(shape, weight->inputs_first)) != wanted->shape[0] ||
        json_integer_value(json_array_get(shape, !weight->inputs_first)) != wanted->shape[1])
        return tn_refuse(engine->error, "%s: %s has another shape than the config calls for, %s", codes->file,
                         codes->name, TN_SHAPE(wanted));
    if (!fit_together(codes, parts, state, wanted->count))
        return tn_refuse(engine->error, "%s: the quantized parts of %s do not fit each other", codes->file,
                         codes->name);
    const int64_t blocks = parts->scales->tensor.count, nested = integer_at(state, "nested_blocksize");
    const float offset = (float)json_number_value(json_object_get(state, "nested_offset"));
    float levels[TN_LEVELS], *scales = tn_scope_allocate(engine, blocks, sizeof *scales);
    if (!scales) return TN_FAILED;
    tn_convert(levels, TN_F32, parts->levels->data, parts->levels->tensor.dtype, TN_LEVELS);
    for (int64_t i = 0; i < blocks && !engine->device->counting; i++) {
        scales[i] = (float)value_at(parts->scales, i);
        if (nested)
            scales[i] = (float)(value_at(parts->nested_levels, (int64_t)scales[i]) *
                                value_at(parts->nested_scales, i / nested)) +
                        offset;
    }
    tn_stored_forget(parts->scales);
    const tn_quantization how = {levels, scales, __builtin_ctzll((uint64_t)integer_at(state, "blocksize")),
                                 rounding_of(state)};
    return tn_weight_fill_codes(engine, weight, codes->data, &how);
}

tn_status tn_4_bit_fill(tn_engine *engine, tn_weight *weight, const tn_stored *codes, const tn_4_bit_parts *parts) {
    json_t *state =
        tn_json_parse(parts->state->data, tn_bytes(&parts->state->tensor), 0, parts->state->name, engine->error);
    const tn_status status =
        state ? TN_SCOPED(engine, fill(engine, weight, codes, parts, state)) : tn_failure(engine->error);
    json_decref(state);
    return status;
}
