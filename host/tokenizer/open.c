// Reads tokenizer.json. Its truncation and padding are left out, as transformers sets those anew at each call.
#include <stdlib.h>

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/formats/json.h"
#include "host/tokenizer/changes.h"
#include "host/tokenizer/state.h"

typedef struct seeker {
    tn_arena *arena;
    tn_added_token *token;
} seeker;

static tn_status seek_as(void *context, tn_slice normalized, bool first) {
    (void)first;
    const seeker *to = context;
    return (to->token->sought = tn_keep(to->arena, normalized)).at ? TN_OK : TN_FAILED;
}

static tn_status normalize_token(tn_tokenizer *tokenizer, tn_added_token *token) {
    seeker to = {&tokenizer->arena, token};
    tn_matcher matcher = {0};
    tn_flow flow = {&tokenizer->normalizer, seek_as, &to, &matcher, .error = to.arena->error};
    const tn_status status = tn_flow_run(&flow, token->content, true);
    tn_flow_finish(&flow);
    tn_matcher_free(&matcher);
    return status;
}

// As in the `tokenizers` library, the ids in the list do not count: tokens that the vocabulary lacks follow it in turn.
static tn_status read_added_tokens(tn_tokenizer *tokenizer, const json_t *list) {
    tn_arena *arena = &tokenizer->arena;
    const int64_t count = (int64_t)json_array_size(list);
    const bool splits = json_is_true(json_object_get(tokenizer->config, "split_special_tokens"));
    if (count > TN_MOST_TOKENS) return tn_refuse(arena->error, "there are more than %d added_tokens", TN_MOST_TOKENS);
    if (!(tokenizer->raw_tokens.tokens = tn_arena_allocate(arena, count, sizeof(tn_added_token))) ||
        !(tokenizer->normalized_tokens.tokens = tn_arena_allocate(arena, count, sizeof(tn_added_token))))
        return TN_FAILED;
    for (int64_t i = 0, next_id = tokenizer->bpe.count; i < count; i++) {
        const json_t *entry = json_array_get(list, (size_t)i);
        const tn_slice content = tn_keep(arena, tn_json_text(entry, "content"));
        if (!content.at) return TN_FAILED;
        if (!content.bytes) continue;
        tn_added_token token = {content,
                                content,
                                tn_bpe_id(&tokenizer->bpe, content),
                                json_is_true(json_object_get(entry, "normalized")),
                                json_is_true(json_object_get(entry, "single_word")),
                                json_is_true(json_object_get(entry, "lstrip")),
                                json_is_true(json_object_get(entry, "rstrip")),
                                splits && json_is_true(json_object_get(entry, "special")),
                                json_is_true(json_object_get(entry, "special"))};
        if (token.id < 0) token.id = (int32_t)next_id++;
        tokenizer->size = tn_max(tokenizer->size, token.id + 1);
        if (token.normalized) TN_TRY(normalize_token(tokenizer, &token));
        if (tn_max(content.bytes, token.sought.bytes) > TN_LONGEST_SOUGHT)
            return tn_refuse(arena->error, "the added token \"%.40s...\" has more than %d bytes", content.at,
                             TN_LONGEST_SOUGHT);
        tn_added_set *set = token.normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens;
        set->tokens[set->count++] = token;
    }
    tn_added_index(&tokenizer->raw_tokens);
    tn_added_index(&tokenizer->normalized_tokens);
    return TN_OK;
}

// Old files name no type.
static tn_status read_model(tn_tokenizer *tokenizer, const json_t *model) {
    tn_arena *arena = &tokenizer->arena;
    const char *type = json_object_get(model, "type")                       ? tn_json_text(model, "type").at
                       : json_object_get(model, "merges")                   ? "BPE"
                       : json_object_get(model, "max_input_chars_per_word") ? "WordPiece"
                       : json_is_array(json_object_get(model, "vocab"))     ? "Unigram"
                                                                            : "without merges";
    if (strcmp(type, "BPE") == 0) return tn_bpe_read(arena, &tokenizer->bpe, model);
    if (strcmp(type, "WordPiece") == 0)
        tokenizer->word_piece = tn_word_piece_read(arena, &tokenizer->bpe, model);
    else if (strcmp(type, "Unigram") == 0)
        tokenizer->unigram = tn_unigram_read(arena, &tokenizer->bpe, model);
    else
        return tn_refuse(arena->error, "the model \"%s\" is not implemented (there are BPE, Unigram and WordPiece)",
                         type);
    return arena->error->status;
}

// The library refuses a flag of another type, which would here be taken for its default.
static tn_status check_flags(const json_t *value, tn_error *error) {
    static const char flags[] =
        "add_prefix_space|byte_fallback|fuse_unk|ignore_merges|individual_digits|invert|legacy|"
        "lstrip|normalized|rstrip|single_word|special|split|split_special_tokens|use_regex|"
        "clean_text|handle_chinese_chars|strip_accents|lowercase|do_lower_case|tokenize_chinese_chars";
    for (size_t i = 0; i < json_array_size(value); i++) TN_TRY(check_flags(json_array_get(value, i), error));
    for (void *entry = json_object_iter((json_t *)value); entry;
         entry = json_object_iter_next((json_t *)value, entry)) {
        const char *key = json_object_iter_key(entry);
        const json_t *member = json_object_iter_value(entry);
        if (json_is_boolean(member) || json_is_null(member) || tn_word_in(key, "vocab|merges|special_tokens")) continue;
        if (tn_word_in(key, flags)) return tn_refuse(error, "%s must be true or false, without quotes", key);
        TN_TRY(check_flags(member, error));
    }
    return TN_OK;
}

static tn_status read_components(tn_tokenizer *tokenizer, const json_t *json) {
    tn_arena *arena = &tokenizer->arena;
    TN_TRY(check_flags(json, arena->error));
    TN_TRY(tn_builtin_adopt(tokenizer, json));
    if (tokenizer->kind != TN_BY_MERGES) return TN_OK;
    TN_TRY(read_model(tokenizer, json_object_get(json, "model")));
    tokenizer->size = tokenizer->bpe.size;
    TN_TRY(tn_steps_read_normalizer(arena, &tokenizer->normalizer, json_object_get(json, "normalizer")));
    TN_TRY(tn_steps_read_pre_tokenizer(arena, &tokenizer->pre_tokenizer, json_object_get(json, "pre_tokenizer")));
    TN_TRY(read_added_tokens(tokenizer, json_object_get(json, "added_tokens")));
    TN_TRY(tn_wrapping_read(tokenizer, json_object_get(json, "post_processor")));
    return tn_decoded_read(tokenizer, json_object_get(json, "decoder"));
}

static tn_status read_config(tn_tokenizer *tokenizer, tn_arena *files, json_t *json,
                             const tn_tokenizer_changes *changes) {
    if (!(tokenizer->config = tn_config_read_optional(tokenizer, files, "tokenizer_config.json")))
        return tn_failure(files->error);
    if (check_flags(tokenizer->config, files->error) == TN_OK) return tn_config_apply(tokenizer, files, json, changes);
    tn_locate(files->error, "%s/tokenizer_config.json", tokenizer->folder);
    return tn_failure(files->error);
}

bool tn_folder_has_tokenizer(const char *folder) {
    tn_arena paths = {.error = &(tn_error){0}};
    const bool has = tn_path_is_listed(tn_path_join(&paths, folder, "tokenizer.json")) ||
                     tn_path_is_listed(tn_path_join(&paths, folder, "vocab.txt"));
    tn_arena_free(&paths);
    return has;
}

static tn_status read_folder(tn_tokenizer *tokenizer, const char *folder, const tn_tokenizer_changes *changes,
                             tn_arena *files) {
    const char *path = tn_path_join(files, folder, "tokenizer.json");
    if (!path || !(tokenizer->folder = tn_arena_format(&tokenizer->arena, "%s", folder))) return TN_FAILED;
    if (!tn_path_is_folder(folder))
        return tn_refuse(files->error, "%s is not a folder; name the one that holds tokenizer.json", folder);
    const bool bare = !tn_path_is_listed(path); // the config must then say all but the vocabulary
    if (!tn_folder_has_tokenizer(folder) || (bare && tn_changes_tokenizer(changes)))
        return tn_refuse(files->error, "%s has no tokenizer.json; transformers' save_pretrained writes one", folder);
    if (bare) path = tn_path_join(files, folder, "vocab.txt");
    json_t *json = bare ? tn_word_piece_describe(files, path) : tn_json_read_with_nul(files, path);
    if (!json) return tn_failure(files->error);
    tn_status status = read_config(tokenizer, files, json, changes);
    if (status == TN_OK && bare && !json_object_get(json, "normalizer"))
        status =
            tn_refuse(files->error, "%s has no tokenizer.json, and its vocab.txt is not for BertTokenizer", folder);
    if (status == TN_OK && (status = read_components(tokenizer, json)) != TN_OK) tn_locate(files->error, "%s", path);
    if (status == TN_OK && tn_changes_tokenizer(changes))
        status = tokenizer->kind == TN_BY_MERGES
                     ? tn_changes_record(tokenizer, json, files->error)
                     : tn_refuse(files->error,
                                 "the tokenizer of %s is one of bytes or characters, which cannot be changed", folder);
    json_decref(json);
    return status == TN_OK ? tn_special_read(tokenizer, files) : status;
}

// Between these two the arena reports to `error`. `complete` frees the tokenizer unless `status` is TN_OK.
static tn_tokenizer *begin(tn_error *error) {
    tn_tokenizer *tokenizer = tn_allocate(error, 1, sizeof *tokenizer);
    if (!tokenizer) return NULL;
    tokenizer->arena.error = error;
    pthread_mutex_init(&tokenizer->lending, NULL);
    return tokenizer;
}

static tn_tokenizer *complete(tn_tokenizer *tokenizer, tn_status status) {
    tokenizer->arena.error = NULL;
    if (status != TN_OK) tn_tokenizer_free(tokenizer);
    return status == TN_OK ? tokenizer : NULL;
}

tn_tokenizer *tn_tokenizer_open(const char *folder, tn_error *error) {
    return tn_tokenizer_open_changed(folder, &(tn_tokenizer_changes){0}, error);
}

tn_tokenizer *tn_tokenizer_open_changed(const char *folder, const tn_tokenizer_changes *changes, tn_error *error) {
    tn_tokenizer *tokenizer = begin(error);
    if (!tokenizer) return NULL;
    tn_arena files = {.error = error};
    const tn_status status = read_folder(tokenizer, folder, changes, &files);
    tn_arena_free(&files);
    return complete(tokenizer, status);
}

static tn_tokenizer *new_tokenizer(tn_tokenizer_kind kind, tn_error *error) {
    tn_tokenizer *tokenizer = begin(error);
    return tokenizer ? complete(tokenizer, tn_builtin_become(tokenizer, kind)) : NULL;
}

// Without reading a tokenizer of merges, which may have parts that are not implemented.
static tn_tokenizer_kind kind_in(tn_arena *files, const char *path) {
    json_t *json = tn_json_read_with_nul(files, path);
    tn_tokenizer *trial = json ? begin(files->error) : NULL;
    const tn_tokenizer_kind kind = trial && tn_builtin_adopt(trial, json) == TN_OK ? trial->kind : TN_BY_MERGES;
    tn_tokenizer_free(trial);
    json_decref(json);
    return kind;
}

tn_tokenizer *tn_tokenizer_built_in(bool characters, const char *folder, bool *replaces, tn_error *error) {
    static const char *const other_files[] = {"tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"};
    const tn_tokenizer_kind kind = characters ? TN_BY_CHARACTER : TN_BY_BYTE;
    // A damaged file is an error: it may be one of characters, and new ids would then scramble the model.
    tn_arena files = {.error = error};
    const char *path = tn_path_join(&files, folder, "tokenizer.json");
    const bool own = tn_path_is_listed(path) && kind_in(&files, path) == kind;
    *replaces = false;
    for (int64_t i = 0; !own && i < TN_COUNT(other_files); i++)
        *replaces |= tn_path_exists(tn_path_join(&files, folder, other_files[i]));
    tn_arena_free(&files);
    if (error->status != TN_OK) return NULL;
    return own ? tn_tokenizer_open(folder, error) : new_tokenizer(kind, error);
}

void tn_tokenizer_free(tn_tokenizer *tokenizer) {
    if (!tokenizer) return;
    tn_steps_free(&tokenizer->normalizer);
    tn_steps_free(&tokenizer->pre_tokenizer);
    free(tokenizer->before.items);
    free(tokenizer->after.items);
    for (int64_t i = 0; i < TN_COUNT(tokenizer->pair.ids); i++) free(tokenizer->pair.ids[i].items);
    free(tokenizer->stops.items);
    json_decref(tokenizer->config);
    json_decref(tokenizer->named);
    json_decref(tokenizer->changed_tokens);
    tn_workspaces_free(tokenizer->idle);
    pthread_mutex_destroy(&tokenizer->lending);
    tn_arena_free(&tokenizer->arena);
    free(tokenizer);
}

int64_t tn_tokenizer_size(const tn_tokenizer *tokenizer) { return tokenizer->size; }
const char *tn_tokenizer_folder(const tn_tokenizer *tokenizer) { return tokenizer->folder; }
const json_t *tn_tokenizer_config(const tn_tokenizer *tokenizer) { return tokenizer->config; }
const json_t *tn_tokenizer_named_tokens(const tn_tokenizer *tokenizer) { return tokenizer->named; }
