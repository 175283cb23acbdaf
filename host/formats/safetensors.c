#include "host/formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/base/scalar.h"
#include "host/formats/json.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they lie in the file");

enum { LONGEST_HEADER = 100 * 1000 * 1000 }; // as in the format's own reader

static tn_dtype dtype_named(const char *name) {
    for (tn_dtype dtype = TN_F32; name && tn_dtype_size(dtype); dtype++)
        if (strcmp(tn_dtype_name(dtype), name) == 0) return dtype;
    return name && strcmp(name, "BOOL") == 0 ? TN_U8 : 0;
}

// Negative if it is not a size.
static int64_t size_at(const json_t *array, size_t index) {
    const json_t *value = json_array_get(array, index);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static tn_status read_entry(tn_error *error, const json_t *entry, int64_t available, tn_stored *stored) {
    const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    tn_tensor *tensor = &stored->tensor;
    if (!(tensor->dtype = dtype_named(type)))
        return tn_refuse(error, "has the type %s, which is not supported", type ? type : "(none)");
    if (!json_is_array(shape) || json_array_size(shape) > TN_MAX_RANK)
        return tn_refuse(error, "needs a shape of at most %d axes", TN_MAX_RANK);
    int64_t bytes = tn_dtype_size(tensor->dtype), extent = bytes; // which leaves out the axes of 0
    for (; tensor->rank < (int32_t)json_array_size(shape); tensor->rank++) {
        const int64_t size = tensor->shape[tensor->rank] = size_at(shape, (size_t)tensor->rank);
        if (size < 0 || __builtin_mul_overflow(extent, tn_max(size, 1), &extent))
            return tn_refuse(error, "has an impossible shape");
        bytes *= size;
    }
    tensor->count = bytes / tn_dtype_size(tensor->dtype);
    const int64_t start = size_at(offsets, 0), end = size_at(offsets, 1);
    if (start < 0 || end < start || end - start != bytes)
        return tn_refuse(error, "has offsets that do not fit its shape");
    if (end > available)
        return tn_refuse(error, "ends %" PRId64 " bytes past the end of the file, which is truncated", end - available);
    stored->offset = start;
    return TN_OK;
}

typedef struct span {
    int64_t start, end;
    const char *name;
} span;

static int by_place(const void *a, const void *b) {
    const span *x = a, *y = b;
    return x->start != y->start ? (x->start > y->start) - (x->start < y->start) : (x->end > y->end) - (x->end < y->end);
}

// The format gives each byte to exactly one tensor, which is the only check that there is on a wrong offset.
static tn_status check_spans(tn_error *error, const char *path, span *spans, int64_t count, int64_t available) {
    qsort(spans, (size_t)count, sizeof *spans, by_place);
    int64_t end = 0;
    for (int64_t i = 0; i < count; end = spans[i++].end)
        if (spans[i].start != end)
            return tn_refuse(error, "%s is damaged: tensor %s %s", path, spans[i].name,
                             spans[i].start < end ? "overlaps another" : "follows bytes that belong to none");
    if (end == available) return TN_OK;
    return tn_refuse(error, "%s is damaged: %" PRId64 " bytes follow its last tensor", path, available - end);
}

// The tensors lie in `content`, from `start` to `bytes`.
static tn_status read_entries(tn_arena *arena, const char *path, json_t *header, const char *content, int64_t start,
                              int64_t bytes, tn_stored **tensors) {
    const char *file = tn_arena_format(arena, "%s", path);
    span *spans = tn_arena_allocate(arena, (int64_t)json_object_size(header), sizeof *spans);
    if (!file || !spans) return TN_FAILED;
    int64_t count = 0;
    for (void *entry = json_object_iter(header); entry; entry = json_object_iter_next(header, entry)) {
        const char *name = json_object_iter_key(entry);
        if (strcmp(name, "__metadata__") == 0) continue;
        tn_stored *stored = tn_arena_allocate(arena, 1, sizeof *stored);
        if (!stored || !(stored->name = tn_arena_format(arena, "%s", name))) return TN_FAILED;
        if (read_entry(arena->error, json_object_iter_value(entry), bytes - start, stored) != TN_OK) {
            tn_locate(arena->error, "%s: tensor %.200s", path, name);
            return TN_BAD_INPUT;
        }
        spans[count++] = (span){stored->offset, stored->offset + tn_stored_bytes(stored), name};
        stored->offset += start;
        stored->data = content + stored->offset;
        stored->file = file;
        stored->next = *tensors;
        *tensors = stored;
        tensors = &stored->next;
    }
    return check_spans(arena->error, path, spans, count, bytes - start);
}

tn_status tn_safetensors_read(tn_arena *arena, const char *path, tn_stored **tensors) {
    int64_t bytes, length = -1;
    const char *file = path ? tn_arena_map(arena, path, &bytes) : NULL;
    if (!file) return tn_failure(arena->error);
    if (bytes >= (int64_t)sizeof length) memcpy(&length, file, sizeof length);
    const int64_t rest = bytes - (int64_t)sizeof length;
    if (length < 0 || length > LONGEST_HEADER || length > rest)
        return tn_refuse(arena->error, "%s is not a safetensors file, or is truncated", path);
    const char *place = tn_arena_format(arena, "the header of %s", path);
    json_t *header = place ? tn_json_parse(file + sizeof length, length, 0, place, arena->error) : NULL;
    if (!header) return tn_failure(arena->error);
    const tn_status status = read_entries(arena, path, header, file, (int64_t)sizeof length + length, bytes, tensors);
    json_decref(header);
    return status;
}

const tn_stored *tn_stored_find(const tn_stored *tensors, const char *name) {
    while (tensors && (!name || strcmp(tensors->name, name) != 0)) tensors = tensors->next;
    return tensors;
}

void tn_stored_insert(tn_stored **list, tn_stored *stored) {
    while (*list && tn_dtype_size((*list)->tensor.dtype) > tn_dtype_size(stored->tensor.dtype)) list = &(*list)->next;
    stored->next = *list;
    *list = stored;
}

void tn_stored_forget(const tn_stored *stored) {
    const size_t before = (uintptr_t)stored->data % (size_t)getpagesize();
    if (stored->tensor.count)
        madvise((char *)stored->data - before, before + (size_t)tn_stored_bytes(stored), MADV_DONTNEED);
}

static json_t *header_of(const tn_stored *tensors) {
    json_t *header = json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
    json_int_t offset = 0;
    bool whole = true;
    for (const tn_stored *stored = tensors; stored; stored = stored->next) {
        const tn_tensor *tensor = &stored->tensor;
        const json_int_t end = offset + tn_stored_bytes(stored);
        json_t *shape = json_array();
        for (int32_t i = 0; i < tensor->rank; i++)
            whole &= json_array_append_new(shape, json_integer(tensor->shape[i])) == 0;
        json_t *entry = json_pack("{s:s,s:o,s:[I,I]}", "dtype", tn_dtype_name(tensor->dtype), "shape", shape,
                                  "data_offsets", offset, end);
        whole &= json_object_set_new(header, stored->name, entry) == 0;
        offset = end;
    }
    if (!whole) json_decref(header);
    return whole ? header : NULL;
}

const char *tn_safetensors_header(tn_arena *arena, const tn_stored *tensors, int64_t *bytes) {
    json_t *header = header_of(tensors);
    char *text = tn_json_dump(header, JSON_COMPACT);
    json_decref(header);
    if (!text)
        return tn_fail_null(arena->error, "cannot make a safetensors header: a name is not UTF-8, or memory ran out");
    const int64_t length = tn_round_up((int64_t)strlen(text), 8); // so that the tensors are aligned
    char *start = tn_arena_format(arena, "%*s%-*s", (int)sizeof length, "", (int)length, text);
    free(text);
    *bytes = (int64_t)sizeof length + length;
    return start ? memcpy(start, &length, sizeof length) : NULL;
}
