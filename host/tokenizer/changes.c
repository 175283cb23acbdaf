// Writes a changed tokenizer's files. config.c makes the changes.
#include <stdlib.h>

#include "host/base/words.h"
#include "host/formats/json.h"
#include "host/tokenizer/changes.h"
#include "host/tokenizer/state.h"

int64_t tn_tokenizer_new_ids(const tn_tokenizer *tokenizer) { return tokenizer->new_ids; }

// In the form of tokenizer.json's list and of added_tokens_decoder at once, each token with its id.
tn_status tn_changes_record(tn_tokenizer *tokenizer, const json_t *json, tn_error *error) {
    const json_t *list = json_object_get(json, "added_tokens");
    json_t *by_id = json_object();
    bool failed = json_object_set_new(tokenizer->config, "added_tokens_decoder", by_id) != 0 ||
                  !(tokenizer->changed_tokens = json_array());
    for (size_t i = 0; i < json_array_size(list) && !failed; i++) {
        json_t *token = json_array_get(list, i);
        const int32_t id = tn_tokenizer_id(tokenizer, tn_json_text(token, "content"));
        char key[16];
        if (id < 0) continue;
        snprintf(key, sizeof key, "%d", (int)id);
        json_object_del(token, "id");
        failed = json_object_set_new(by_id, key, json_copy(token)) ||
                 json_object_set_new(token, "id", json_integer(id)) ||
                 json_array_append(tokenizer->changed_tokens, token);
    }
    return failed ? tn_fail(error, "out of memory") : TN_OK;
}

static void drop(tn_side_file **files, const char *names) {
    while (*files)
        if (tn_word_in((*files)->name, names))
            *files = (*files)->next;
        else
            files = &(*files)->next;
}

static tn_status put(tn_arena *arena, tn_side_file **files, const char *name, tn_slice text) {
    tn_side_file *file = tn_arena_allocate(arena, 1, (int64_t)sizeof *file + text.bytes);
    if (!file) return TN_FAILED;
    drop(files, name);
    *file = (tn_side_file){name, memcpy(file + 1, text.at, (size_t)text.bytes), text.bytes, *files};
    *files = file;
    return TN_OK;
}

// Uses up `json`, which is NULL if making it failed.
static tn_status put_json(tn_arena *arena, tn_side_file **files, const char *name, json_t *json, size_t flags) {
    char *text = tn_json_dump(json, flags);
    const tn_status status = text ? put(arena, files, name, tn_slice_of(text)) : tn_fail(arena->error, "out of memory");
    free(text);
    json_decref(json);
    return status;
}

static json_t *amended_tokenizer(tn_arena *arena, const tn_tokenizer *tokenizer, const tn_side_file *file) {
    while (file && strcmp(file->name, "tokenizer.json") != 0) file = file->next;
    if (!file) return tn_refuse_null(arena->error, "%s has no tokenizer.json any more", tokenizer->folder);
    json_t *json = tn_json_parse(file->content, file->bytes, JSON_ALLOW_NUL, file->name, arena->error);
    if (json_object_set(json, "added_tokens", tokenizer->changed_tokens) == 0) return json;
    json_decref(json);
    return NULL;
}

// The config has taken in special_tokens_map.json, whose tokens are objects that transformers would not read here.
// added_tokens_decoder has their flags.
static json_t *amended_config(const tn_tokenizer *tokenizer, bool template_apart) {
    json_t *config = json_deep_copy(tokenizer->config), *name;
    const char *role;
    bool failed = false;
    json_object_foreach(tokenizer->named, role, name) {
        if (json_object_get(config, role)) failed |= json_object_set(config, role, name) != 0;
    }
    for (const char *const *key = (const char *[]){"additional_special_tokens", "extra_special_tokens", NULL}; *key;
         key++) {
        json_t *list = json_object_get(config, *key);
        for (size_t i = 0; i < json_array_size(list); i++) {
            json_t *content = json_object_get(json_array_get(list, i), "content");
            if (content) failed |= json_array_set(list, i, content) != 0;
        }
    }
    if (template_apart) json_object_del(config, "chat_template");
    if (failed) json_decref(config);
    return failed ? NULL : config;
}

tn_status tn_tokenizer_amend_files(tn_arena *arena, const tn_tokenizer *tokenizer, tn_side_file **files) {
    if (!tokenizer->changed_tokens) return TN_OK;
    const tn_slice template = tn_json_text(tokenizer->config, "chat_template");
    drop(files, "special_tokens_map.json|added_tokens.json");
    if (json_object_get(tokenizer->config, "chat_template")) drop(files, "chat_template.json|chat_template.jinja");
    if (template.bytes) TN_TRY(put(arena, files, "chat_template.jinja", template));
    TN_TRY(put_json(arena, files, "tokenizer_config.json", amended_config(tokenizer, template.bytes), JSON_INDENT(2)));
    return put_json(arena, files, "tokenizer.json", amended_tokenizer(arena, tokenizer, *files), JSON_COMPACT);
}
