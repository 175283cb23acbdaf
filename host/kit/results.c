#include "host/kit/results.h"

#include <jansson.h>

#include "host/base/files.h"
#include "host/base/words.h"
#include "host/checkpoint/published.h"
#include "host/formats/adapter_folder.h"

typedef struct content {
    const char *at;
    int64_t bytes;
} content;

static tn_status read_both(tn_arena *arena, const char *const folders[2], const char *name, content files[2]) {
    for (int i = 0; i < 2; i++) {
        const char *path = tn_path_join(arena, folders[i], name);
        if (!path || !(files[i].at = tn_arena_map(arena, path, &files[i].bytes))) return tn_failure(arena->error);
    }
    return TN_OK;
}

// NULL after the last.
static json_t *take_line(content *log) {
    const char *end = memchr(log->at, '\n', (size_t)log->bytes);
    if (!end) return NULL;
    json_t *line = json_loadb(log->at, (size_t)(end - log->at), 0, NULL);
    *log = (content){end + 1, log->bytes - (end + 1 - log->at)};
    return line;
}

static const char *text_of(tn_arena *arena, const json_t *value) {
    if (json_is_number(value)) return tn_arena_format(arena, "%.12g", json_number_value(value));
    return json_is_string(value) ? json_string_value(value) : value ? "true" : "absent";
}

static const char *compare_lines(tn_arena *arena, json_t *const lines[2], const char *ignored) {
    const json_int_t step = json_integer_value(json_object_get(lines[!lines[0]], "step"));
    if (!lines[0] || !lines[1])
        return tn_arena_format(arena, "at step %lld the log %s", step, lines[0] ? "ends early" : "goes on");
    for (int side = 0; side < 2; side++)
        for (void *it = json_object_iter(lines[side]); it; it = json_object_iter_next(lines[side], it)) {
            const char *name = json_object_iter_key(it);
            const json_t *expected = json_object_get(lines[0], name), *found = json_object_get(lines[1], name);
            if (tn_word_in(name, ignored) || json_equal(expected, found)) continue;
            const char *texts[] = {text_of(arena, found), text_of(arena, expected)};
            if (!texts[0] || !texts[1]) return NULL;
            return tn_arena_format(arena, "at step %lld, %s is %s instead of %s", step, name, texts[0], texts[1]);
        }
    return NULL;
}

tn_status tn_compare_results(tn_arena *arena, const char *expected_folder, const char *folder, const char *ignored,
                             const char **difference) {
    const char *const folders[] = {expected_folder, folder};
    content files[2];
    *difference = NULL;
    TN_TRY(read_both(arena, folders, "metrics.jsonl", files));
    for (bool more = true; more && !*difference;) {
        json_t *const lines[] = {take_line(&files[0]), take_line(&files[1])};
        more = lines[0] || lines[1];
        if (more) *difference = compare_lines(arena, lines, ignored);
        json_decref(lines[0]);
        json_decref(lines[1]);
    }
    if (*difference) return TN_OK;
    const tn_product_kind *product = tn_product_of(tn_folder_is_adapter(tn_path_join(arena, folders[0], "adapter")));
    const char *weights = tn_path_join(arena, product->folder, product->weights_file);
    TN_TRY(weights ? read_both(arena, folders, weights, files) : TN_FAILED);
    if (files[0].bytes != files[1].bytes || memcmp(files[0].at, files[1].at, (size_t)files[0].bytes) != 0)
        *difference = "the exported weights differ";
    return arena->error->status;
}

tn_status tn_compare_first_steps(tn_arena *arena, const char *expected_folder, const char *folder,
                                 const char **difference) {
    enum { STEPS = 4 };
    static const char *const names[] = {"loss", "grad_norm"};
    const double tolerance = 1e-3;
    content files[2];
    *difference = NULL;
    TN_TRY(read_both(arena, (const char *const[]){expected_folder, folder}, "metrics.jsonl", files));
    for (bool more = true; more && !*difference;) {
        json_t *const lines[] = {take_line(&files[0]), take_line(&files[1])};
        const json_int_t step = json_integer_value(json_object_get(lines[0], "step"));
        more = lines[0] && lines[1] && step <= STEPS;
        for (size_t i = 0; more && !*difference && i < sizeof names / sizeof *names; i++) {
            const double expected = json_number_value(json_object_get(lines[0], names[i])),
                         found = json_number_value(json_object_get(lines[1], names[i]));
            if (fabs(found - expected) > tolerance * fabs(expected) + 1e-6) // a loss may be terms that cancel
                *difference =
                    tn_arena_format(arena, "at step %lld, %s is %.6g instead of %.6g", step, names[i], found, expected);
        }
        json_decref(lines[0]);
        json_decref(lines[1]);
    }
    return arena->error->status;
}
