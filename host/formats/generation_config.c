#include "host/formats/generation_config.h"

#include <stdlib.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/config/options.h"
#include "host/formats/json.h"

static const char file_name[] = "generation_config.json";

#define COUNT_KEY(key, fallback) TN_INTEGER(tn_generation_config, key, fallback, 0, INT32_MAX, "")
#define IDS_KEY(key) TN_NUMBERS(tn_generation_config, key, "", -1, INT32_MAX, "")
static const tn_option honoured[] = {
    COUNT_KEY(max_new_tokens, ""),
    COUNT_KEY(min_new_tokens, ""),
    COUNT_KEY(max_length, ""),
    COUNT_KEY(min_length, ""),
    TN_FLAG(tn_generation_config, do_sample, "false", ""),
    TN_INTEGER(tn_generation_config, top_k, "50", -1, INT32_MAX, ""),
    TN_NUMBER(tn_generation_config, temperature, "1", 0, 1e6, ""),
    TN_NUMBER(tn_generation_config, top_p, "1", 0, 1, ""),
    TN_NUMBER(tn_generation_config, min_p, "", 0, 1, ""),
    TN_NUMBER(tn_generation_config, repetition_penalty, "1", 1e-6, 1e6, ""),
    COUNT_KEY(no_repeat_ngram_size, ""),
    IDS_KEY(suppress_tokens),
    IDS_KEY(begin_suppress_tokens),
    IDS_KEY(eos_token_id),
};

// transformers' other keys that change the text, unless they are null, false, empty or at their neutral number.
static bool is_ignored(const tn_node *key) {
    static const char at_one[] = "num_beams|num_beam_groups|num_return_sequences|typical_p|guidance_scale|"
                                 "encoder_repetition_penalty",
                      at_zero[] = "penalty_alpha|epsilon_cutoff|eta_cutoff|max_time|encoder_no_repeat_ngram_size",
                      if_set[] = "top_h|dola_layers|bad_words_ids|force_words_ids|constraints|sequence_bias|"
                                 "forced_bos_token_id|forced_eos_token_id|exponential_decay_length_penalty|"
                                 "stop_strings|token_healing|watermarking_config";
    double number;
    bool flag;
    if (tn_node_flag(key, &flag) ? !flag : key->kind != TN_NODE_SCALAR && !key->count) return false;
    if (!tn_word_in(key->key, at_one) && !tn_word_in(key->key, at_zero)) return tn_word_in(key->key, if_set);
    return !tn_node_number(key, &number) || number != tn_word_in(key->key, at_one);
}

tn_generation_config *tn_generation_config_read(tn_arena *arena, const char *folder, json_t *config) {
    const char *path = folder ? tn_path_join(arena, folder, file_name) : NULL;
    const bool has_file = tn_path_is_listed(path);
    json_t *json = has_file ? tn_json_read(arena, path) : json_incref(config);
    const tn_origin origin = {has_file ? path : "the model's config", NULL};
    const tn_node *keys = json ? tn_json_to_node(arena, json, origin) : NULL;
    json_decref(json);
    tn_generation_config *read = keys ? tn_arena_allocate(arena, 1, sizeof *read) : NULL;
    if (!read || tn_options_read(arena, (tn_options){honoured, TN_COUNT(honoured), NULL}, keys, read) != TN_OK)
        return NULL;
    for (const tn_node *key = keys->first; key; key = key->next)
        if (is_ignored(key))
            tn_say("warning: %s: %s is not implemented, so the text may differ from transformers'", origin.place,
                   key->key);
    // transformers' cut is for a folder that asks it to sample, not for a user who gives only a temperature.
    if (read->top_k < 0 || (!read->do_sample && !tn_node_find(keys, "top_k"))) read->top_k = 0;
    return read;
}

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
