#include "host/formats/checksum.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/base/keys.h"
#include "host/base/scalar.h"
#include "host/base/words.h"

enum { PIECE_BYTES = 256 << 10 };

// It reads rather than maps, so that the file does not count as this process's memory. Sets errno on failure.
static bool add_pieces(XXH3_state_t *state, char *buffer, int file, int64_t most_bytes) {
    struct stat about;
    if (fstat(file, &about) != 0) return false;
    const int64_t all = tn_divide_up(about.st_size, PIECE_BYTES), taken = tn_min(all, most_bytes / PIECE_BYTES);
    for (int64_t i = 0; i < taken; i++) {
        const int64_t piece = taken == all ? i : i * (all - 1) / (taken - 1);
        const int64_t end = tn_min((piece + 1) * PIECE_BYTES, about.st_size);
        // A read that is cut short by a fault gives the bytes before it, and only the next one fails.
        for (int64_t at = piece * PIECE_BYTES, got = 1; at < end && got; at += got) {
            if ((got = pread(file, buffer, (size_t)(end - at), at)) < 0) return false;
            XXH3_64bits_update(state, buffer, (size_t)got);
        }
    }
    return true;
}

tn_status tn_checksum_file(const char *path, int64_t most_bytes, uint64_t *sum, tn_error *error) {
    XXH3_state_t *state = XXH3_createState();
    char *buffer = malloc(PIECE_BYTES);
    const int file = path && state && buffer ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    const bool done = file >= 0 && XXH3_64bits_reset(state) == XXH_OK && add_pieces(state, buffer, file, most_bytes);
    const int cause = errno;
    *sum = done ? XXH3_64bits_digest(state) : 0;
    if (file >= 0) close(file);
    free(buffer);
    XXH3_freeState(state);
    return done ? TN_OK : tn_cannot_read(error, path ? path : "a file", cause);
}

static void free_state(void *state) { XXH3_freeState(state); }

tn_running_sum *tn_running_sum_new(tn_arena *arena) {
    XXH3_state_t *state = XXH3_createState();
    if (!state) return tn_fail_null(arena->error, "out of memory");
    XXH3_64bits_reset(state);
    return tn_arena_defer(arena, free_state, state) == TN_OK ? state : NULL;
}

void tn_running_sum_add(tn_running_sum *sum, const void *data, int64_t bytes) {
    XXH3_64bits_update(sum, data, (size_t)bytes);
}

uint64_t tn_running_sum_value(const tn_running_sum *sum) { return XXH3_64bits_digest(sum); }

uint64_t tn_checksum_add(uint64_t sum, const void *data, int64_t bytes) {
    return XXH3_64bits_withSeed(data, (size_t)bytes, sum);
}

tn_checksum_text tn_checksum_spell(uint64_t sum) {
    tn_checksum_text out;
    snprintf(out.text, sizeof out.text, "%016" PRIx64, sum);
    return out;
}

json_t *tn_checksum_folder(const char *folder, const char *names, tn_error *error) {
    enum { BYTES = 4 << 20 }; // of each file; this is part of the checkpoint's format
    tn_arena arena = {.error = error};
    tn_entry_name *entry = NULL;
    uint64_t total = 0, sum;
    for ((void)tn_list_folder(&arena, folder, false, &entry); entry; entry = entry->next) // the error is sticky
        if (tn_word_in(entry->name, names) &&
            tn_checksum_file(tn_path_join(&arena, folder, entry->name), BYTES, &sum, error) == TN_OK)
            total += tn_key_text(sum, entry->name);
    tn_arena_free(&arena);
    return error->status == TN_OK ? json_string(tn_checksum_spell(total).text) : NULL;
}
