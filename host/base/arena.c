#include "host/base/arena.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/base/steady_file.h"

typedef struct tn_piece {
    struct tn_piece *next;
    void (*clean_up)(void *item);
    void *item, *mapping;
    size_t mapped_bytes;
    max_align_t data[];
} tn_piece;

static tn_piece *add_piece(tn_arena *arena, int64_t count, int64_t size) {
    int64_t bytes;
    if (count < 0 || size < 0 || __builtin_mul_overflow(count, size, &bytes) || bytes > INT64_MAX / 2)
        return tn_fail_null(arena->error, "out of memory for %" PRId64 " x %" PRId64 " bytes", count, size);
    tn_piece *piece = tn_allocate(arena->error, 1, (int64_t)sizeof *piece + bytes);
    if (!piece) return NULL;
    piece->next = arena->pieces;
    return arena->pieces = piece;
}

void *tn_arena_allocate(tn_arena *arena, int64_t count, int64_t size) {
    tn_piece *piece = add_piece(arena, count, size);
    return piece ? piece->data : NULL;
}

char *tn_arena_format_list(tn_arena *arena, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int64_t size = (int64_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = tn_arena_allocate(arena, size + 1, 1);
    if (text) vsnprintf(text, (size_t)size, format, arguments);
    return text;
}

char *tn_arena_format(tn_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = tn_arena_format_list(arena, format, arguments);
    va_end(arguments);
    return text;
}

static const void *map_open_file(tn_arena *arena, const char *path, int file, size_t bytes) {
    if (bytes == 0) return "";
    tn_piece *piece = add_piece(arena, 0, 0);
    if (!piece) return NULL;
    void *mapping = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    if (mapping == MAP_FAILED) return tn_fail_null(arena->error, "cannot map %s: %s", path, strerror(errno));
    piece->mapped_bytes = bytes;
    return piece->mapping = mapping;
}

const void *tn_arena_map(tn_arena *arena, const char *path, int64_t *bytes) {
    struct stat about;
    const int file = tn_open_regular(path, &about, arena->error);
    if (file < 0) return NULL;
    const void *mapping = map_open_file(arena, path, file, (size_t)(*bytes = about.st_size));
    close(file);
    return mapping;
}

tn_status tn_arena_defer(tn_arena *arena, void (*clean_up)(void *item), void *item) {
    tn_piece *piece = add_piece(arena, 0, 0);
    if (!piece) {
        clean_up(item);
        return TN_FAILED;
    }
    piece->clean_up = clean_up;
    piece->item = item;
    return TN_OK;
}

void tn_arena_free(tn_arena *arena) {
    while (arena->pieces) {
        tn_piece *piece = arena->pieces;
        arena->pieces = piece->next;
        if (piece->clean_up) piece->clean_up(piece->item);
        if (piece->mapping) munmap(piece->mapping, piece->mapped_bytes);
        free(piece);
    }
}
