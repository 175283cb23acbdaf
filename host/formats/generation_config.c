#include "host/formats/generation_config.h"

#include <stdlib.h>

#include "host/base/words.h"
#include "host/formats/json.h"

static const char file_name[] = "generation_config.json";

// NULL if memory runs out.
static json_t *settings_in(json_t *config) {
    static const char keys[] = "bos_token_id|eos_token_id|pad_token_id|do_sample|max_length|min_length|num_beams|"
                               "temperature|top_k|top_p|repetition_penalty|no_repeat_ngram_size|bad_words_ids";
    json_t *settings = json_object();
    bool failed = false;
    for (void *item = json_object_iter(config); item; item = json_object_iter_next(config, item))
        if (tn_word_in(json_object_iter_key(item), keys))
            failed |= json_object_set(settings, json_object_iter_key(item), json_object_iter_value(item)) != 0;
    if (failed) json_decref(settings);
    return failed ? NULL : settings;
}

static bool has_id(const json_t *list, int32_t id) {
    int64_t listed;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (tn_json_integer(json_array_get(list, i), &listed) && listed == id) return true;
    return false;
}

// eos_token_id is one id, a list or null. False if memory runs out.
static bool add_ids(json_t *settings, const int32_t *ids, int64_t count, bool *changed) {
    json_t *old = json_object_get(settings, "eos_token_id"), *list = json_array();
    bool failed = !list || (old && !json_is_null(old) &&
                            (json_is_array(old) ? json_array_extend(list, old) : json_array_append(list, old)));
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] < 0 || has_id(list, ids[i])) continue;
        failed |= json_array_append_new(list, json_integer(ids[i])) != 0;
        *changed = true;
    }
    return json_object_set_new(settings, "eos_token_id", list) == 0 && !failed;
}

static tn_status store(tn_arena *arena, tn_side_file *file, const json_t *settings) {
    char *text = tn_json_dump(settings, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    file->content = text ? tn_arena_format(arena, "%s\n", text) : NULL;
    free(text);
    if (!file->content) return tn_fail(arena->error, "out of memory");
    file->bytes = (int64_t)strlen(file->content);
    return TN_OK;
}

tn_status tn_generation_config_add_stops(tn_arena *arena, tn_side_file **files, json_t *config, const int32_t *ids,
                                         int64_t count) {
    while (*files && strcmp((*files)->name, file_name) != 0) files = &(*files)->next;
    json_t *settings =
        *files ? tn_json_parse((*files)->content, (*files)->bytes, 0, file_name, arena->error) : settings_in(config);
    bool changed = false;
    if (!settings || !add_ids(settings, ids, count, &changed)) tn_report(arena->error, TN_FAILED, "out of memory");
    if (changed && !*files && (*files = tn_arena_allocate(arena, 1, sizeof **files))) (*files)->name = file_name;
    const tn_status status = changed && *files ? store(arena, *files, settings) : TN_OK;
    json_decref(settings);
    return status == TN_OK ? arena->error->status : status;
}
