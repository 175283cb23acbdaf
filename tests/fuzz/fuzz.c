#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/base/files.h"
#include "host/base/folders.h"

void fuzz_abort(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    abort();
}

tn_slice fuzz_part(tn_slice *input) {
    const tn_slice separator = tn_slice_of("\n@@\n");
    const char *end = memmem(input->at, (size_t)input->bytes, separator.at, (size_t)separator.bytes);
    const tn_slice part = {input->at, end ? end - input->at : input->bytes};
    *input = tn_between(*input, part.bytes + (end ? separator.bytes : 0), input->bytes);
    return part;
}

uint8_t fuzz_choice(tn_slice *input) {
    if (!input->bytes) return 0;
    input->bytes--;
    return (uint8_t)*input->at++;
}

static void remove_folder(void) { tn_discard_folder(fuzz_folder()); }

const char *fuzz_folder(void) {
    static char folder[PATH_MAX];
    if (*folder) return folder;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/tenter-fuzz-XXXXXX", parent ? parent : "/tmp");
    FUZZ_REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    return folder;
}

// Not tn_write_bytes, which waits for the disk.
const char *fuzz_file(tn_arena *arena, const char *name, tn_slice content) {
    const char *path = tn_path_join(arena, fuzz_folder(), name);
    unlink(path);
    const int file = open(path, O_WRONLY | O_CREAT, 0600);
    FUZZ_REQUIRE(file >= 0 && write(file, content.at, (size_t)content.bytes) == content.bytes && close(file) == 0);
    return path;
}

void fuzz_optional_file(tn_arena *arena, const char *name, tn_slice content) {
    if (content.bytes)
        fuzz_file(arena, name, content);
    else
        unlink(tn_path_join(arena, fuzz_folder(), name));
}

void fuzz_check_outcome(const tn_error *error, const char *name) {
    if (error->status == TN_OK || (error->status == TN_BAD_INPUT && strstr(error->message, name))) return;
    fuzz_abort("status", error->status, error->message);
}
