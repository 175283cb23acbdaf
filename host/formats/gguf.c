#include "host/formats/gguf.h"

#include <inttypes.h>

#include "host/base/scalar.h"

enum { VERSION = 3, ALIGNMENT = 32, ARRAY = 9, SINGLE = -1 };
enum { LONGEST_NAME = 63, MOST_AXES = 4 }; // of a tensor that ggml reads

typedef struct tn_gguf_key {
    const char *name;
    tn_gguf_kind kind;
    int64_t count; // or SINGLE
    const void *items;
    union single {
        uint32_t integer;
        float number;
        uint8_t flag;
        tn_gguf_text text;
    } single;
    struct tn_gguf_key *next;
} tn_gguf_key;

static void put(tn_gguf *file, tn_gguf_key key) {
    if (file->arena->error->status != TN_OK) return;
    tn_gguf_key **end = &file->keys;
    while (*end && strcmp((*end)->name, key.name) != 0) end = &(*end)->next;
    if (*end)
        tn_report(file->arena->error, TN_FAILED, "the GGUF key %s is given twice", key.name);
    else if ((*end = tn_arena_allocate(file->arena, 1, sizeof key)))
        **end = key;
}

void tn_gguf_put_integer(tn_gguf *file, const char *name, int64_t value) {
    if (name && (value < 0 || value > UINT32_MAX))
        tn_report(file->arena->error, TN_BAD_INPUT, "the GGUF key %s cannot hold %" PRId64, name, value);
    put(file, (tn_gguf_key){name, TN_GGUF_UNSIGNED, SINGLE, .single.integer = (uint32_t)value});
}

void tn_gguf_put_number(tn_gguf *file, const char *name, double value) {
    put(file, (tn_gguf_key){name, TN_GGUF_NUMBER, SINGLE, .single.number = (float)value});
}

void tn_gguf_put_flag(tn_gguf *file, const char *name, bool value) {
    put(file, (tn_gguf_key){name, TN_GGUF_FLAG, SINGLE, .single.flag = value});
}

void tn_gguf_put_text(tn_gguf *file, const char *name, const char *text) {
    if (text) put(file, (tn_gguf_key){name, TN_GGUF_TEXT, SINGLE, .single.text = {text, (int64_t)strlen(text)}});
}

void tn_gguf_put_array(tn_gguf *file, const char *name, tn_gguf_kind kind, const void *items, int64_t count) {
    put(file, (tn_gguf_key){name, kind, count, .items = items});
}

static void write_32(FILE *stream, uint32_t value) { fwrite(&value, sizeof value, 1, stream); }
static void write_64(FILE *stream, int64_t value) { fwrite(&value, sizeof value, 1, stream); }

static void write_text(FILE *stream, const char *text, int64_t bytes) {
    write_64(stream, bytes);
    fwrite(text, 1, (size_t)bytes, stream);
}

static void write_key(FILE *stream, const tn_gguf_key *key) {
    const bool single = key->count == SINGLE;
    const void *items = single ? &key->single : key->items;
    const int64_t count = single ? 1 : key->count;
    write_text(stream, key->name, (int64_t)strlen(key->name));
    if (!single) write_32(stream, ARRAY);
    write_32(stream, key->kind);
    if (!single) write_64(stream, count);
    if (key->kind != TN_GGUF_TEXT) {
        if (count) fwrite(items, key->kind == TN_GGUF_FLAG ? 1 : 4, (size_t)count, stream);
        return;
    }
    const tn_gguf_text *texts = items;
    for (int64_t i = 0; i < count; i++) write_text(stream, texts[i].at, texts[i].bytes);
}

static void pad(FILE *stream, int64_t written) {
    static const char zeros[ALIGNMENT];
    fwrite(zeros, 1, (size_t)(tn_round_up(written, ALIGNMENT) - written), stream);
}

tn_status tn_gguf_write_header(FILE *stream, const tn_gguf *file) {
    int64_t keys = 0, entries = 0, offset = 0;
    for (const tn_gguf_key *key = file->keys; key; key = key->next) keys++;
    for (const tn_gguf_entry *entry = file->entries; entry; entry = entry->next) entries++;
    fputs("GGUF", stream);
    write_32(stream, VERSION);
    write_64(stream, entries);
    write_64(stream, keys);
    for (const tn_gguf_key *key = file->keys; key; key = key->next) write_key(stream, key);
    for (const tn_gguf_entry *entry = file->entries; entry; entry = entry->next) {
        if (strlen(entry->name) > LONGEST_NAME || entry->tensor.rank > MOST_AXES)
            return tn_fail(file->arena->error, "%s: a GGUF tensor has at most %d axes and a name of %d bytes",
                           entry->name, MOST_AXES, LONGEST_NAME);
        write_text(stream, entry->name, (int64_t)strlen(entry->name));
        write_32(stream, (uint32_t)entry->tensor.rank);
        for (int32_t axis = entry->tensor.rank - 1; axis >= 0; axis--) write_64(stream, entry->tensor.shape[axis]);
        write_32(stream, entry->type);
        write_64(stream, offset);
        offset += tn_round_up(tn_gguf_bytes(entry->type, entry->tensor.count), ALIGNMENT);
    }
    pad(stream, tn_max(ftell(stream), 0));
    return TN_OK;
}

void tn_gguf_end_tensor(FILE *stream, const tn_gguf_entry *entry) {
    pad(stream, tn_gguf_bytes(entry->type, entry->tensor.count));
}
