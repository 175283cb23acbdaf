// What AutoTokenizer makes of tokenizer_config.json, written into the tree of tokenizer.json before that is read.
//
// transformers 5 also throws a known class's normalizer and splitting away, and builds them anew. That is followed only
// for the classes of Llama and BERT, where keys such as `legacy` and `do_lower_case` have no other meaning. Elsewhere
// it would lose steps that the model was trained with, such as SmolLM2's splitting of digits.
#include <stdlib.h>

#include "host/base/encoding.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/formats/json.h"
#include "host/tokenizer/built_in_templates.h"
#include "host/tokenizer/changes.h"
#include "host/tokenizer/state.h"

// In the order in which those that are new get their ids.
static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};

#define END_OF_TEXT "<|endoftext|>"
#define ROBERTA_TOKENS \
    { "<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>" }
static const struct tokenizer_class {
    const char *names, *model_types; // the types that get it if no class is named
    enum { BYTE_LEVEL, SENTENCE_PIECES, WORD_PIECES, AS_IT_IS } pipeline;
    const char *defaults[TN_COUNT(roles)];
} classes[] = {
    {"LlamaTokenizer|LlamaTokenizerFast", NULL, SENTENCE_PIECES, {"<s>", "</s>", "<unk>"}},
    {"GPT2Tokenizer|GPT2TokenizerFast", "gpt2", BYTE_LEVEL, {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"Qwen2Tokenizer|Qwen2TokenizerFast",
     "qwen2|qwen3|qwen3_moe",
     BYTE_LEVEL,
     {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT}},
    {"BertTokenizer|BertTokenizerFast|DistilBertTokenizer|DistilBertTokenizerFast",
     "bert|distilbert",
     WORD_PIECES,
     {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    {"RobertaTokenizer|RobertaTokenizerFast", "roberta", BYTE_LEVEL, ROBERTA_TOKENS},
    {"XLMRobertaTokenizer|XLMRobertaTokenizerFast", "xlm-roberta", AS_IT_IS, ROBERTA_TOKENS},
    {"GemmaTokenizer|GemmaTokenizerFast",
     "gemma2|gemma3_text",
     AS_IT_IS,
     {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"}},
};

typedef struct amending {
    tn_tokenizer *tokenizer;
    tn_arena *files; // whose error is sticky, so the steps return none
    json_t *json, *config;
    json_t *added; // tokenizer.json's entries, by content
} amending;

json_t *tn_config_read_optional(const tn_tokenizer *tokenizer, tn_arena *files, const char *name) {
    const char *path = tn_path_join(files, tokenizer->folder, name);
    if (!path) return NULL;
    if (tn_path_is_listed(path)) return tn_json_read_with_nul(files, path);
    json_t *empty = json_object();
    return empty ? empty : tn_fail_null(files->error, "out of memory");
}

static void check(const amending *job, int failed) {
    if (failed) tn_report(job->files->error, TN_FAILED, "out of memory");
}

static void put(const amending *job, json_t *object, tn_slice key, json_t *value) {
    check(job, json_object_setn_new_nocheck(object, key.at, (size_t)key.bytes, value));
}

static json_t *get(const json_t *object, tn_slice key) { return json_object_getn(object, key.at, (size_t)key.bytes); }
static bool is_set(const json_t *object, const char *key) { return json_is_true(json_object_get(object, key)); }
static json_t *vocabulary(const amending *job) { return json_object_get(json_object_get(job->json, "model"), "vocab"); }

// A token is a string, or an object with its "content".
static tn_slice content_of(const json_t *token) {
    return json_is_object(token) ? tn_json_text(token, "content") : tn_json_slice(token);
}

// Some families' folders name Llama's class, and transformers takes their tokenizer.json as it is.
static const struct tokenizer_class *class_of(const amending *job, const json_t *model) {
    const char *type = tn_json_text(model, "model_type").at, *name = tn_json_text(job->config, "tokenizer_class").at;
    if (!*name) name = tn_json_text(model, "tokenizer_class").at;
    for (int64_t i = 0; i < TN_COUNT(classes) && !tn_word_in(type, "mistral|mixtral|phi3|internlm2"); i++)
        if (*name ? tn_word_in(name, classes[i].names) : tn_word_in(type, classes[i].model_types)) return &classes[i];
    return NULL;
}

// ---- Added tokens ----

// One that is there already keeps its id, and also its flags unless it is `overridden`.
static void add_token(const amending *job, const json_t *token, bool special, bool overridden) {
    const tn_slice content = content_of(token);
    json_t *known = get(job->added, content);
    if (!content.bytes || (known && !overridden)) return;
    const json_t *normalized = json_object_get(token, "normalized");
    special |= is_set(token, "special");
    json_t *entry =
        json_pack("{s:s%,s:b,s:b,s:b,s:b,s:b}", "content", content.at, (size_t)content.bytes, "special", special,
                  "normalized", normalized ? json_is_true(normalized) : !special, "lstrip", is_set(token, "lstrip"),
                  "rstrip", is_set(token, "rstrip"), "single_word", is_set(token, "single_word"));
    if (known) return check(job, json_object_update_new(known, entry));
    if (!json_is_array(json_object_get(job->json, "added_tokens")))
        put(job, job->json, tn_slice_of("added_tokens"), json_array());
    put(job, job->added, content, json_incref(entry));
    check(job, json_array_append_new(json_object_get(job->json, "added_tokens"), entry));
}

typedef struct numbered {
    int64_t id;
    const char *key;
} numbered;

static int by_id(const void *a, const void *b) {
    const numbered *x = a, *y = b;
    return x->id != y->id ? (x->id > y->id) - (x->id < y->id) : strcmp(x->key, y->key);
}

static bool is_special(const amending *job, const json_t *extra, tn_slice content) {
    for (int64_t i = 0; i < TN_COUNT(roles); i++)
        if (tn_same(content_of(json_object_get(job->config, roles[i])), content)) return true;
    return get(extra, content);
}

// `table` is added_tokens_decoder, of tokens by id, or the older added_tokens.json, of ids by content. The ids give
// only the order.
static void add_table(const amending *job, json_t *table, const json_t *extra) {
    numbered *order = tn_arena_allocate(job->files, (int64_t)json_object_size(table), sizeof *order), *end = order;
    for (void *item = json_object_iter(table); order && item; item = json_object_iter_next(table, item)) {
        const json_t *value = json_object_iter_value(item);
        const char *key = json_object_iter_key(item);
        *end++ = (numbered){json_is_integer(value) ? json_integer_value(value) : strtoll(key, NULL, 10), key};
    }
    if (order) qsort(order, (size_t)(end - order), sizeof *order, by_id);
    for (const numbered *next = order; next != end; next++) {
        const json_t *value = json_object_get(table, next->key);
        json_t *content = json_is_integer(value) ? json_string_nocheck(next->key) : NULL;
        check(job, json_is_integer(value) && !content);
        add_token(job, content ? content : value, content && is_special(job, extra, tn_json_slice(content)), !content);
        json_decref(content);
    }
}

// The special tokens that have no name, by content.
static json_t *list_extra_tokens(const amending *job) {
    const json_t *list = json_object_get(job->config, "extra_special_tokens");
    if (!json_is_array(list)) list = json_object_get(job->config, "additional_special_tokens");
    json_t *extra = json_object();
    for (size_t i = 0; i < json_array_size(list); i++)
        put(job, extra, content_of(json_array_get(list, i)), json_incref(json_array_get(list, i)));
    return extra;
}

static void name_token(const amending *job, const char *name, const json_t *token) {
    const tn_slice content = content_of(token);
    if (!content.bytes) return;
    add_token(job, token, true, false);
    put(job, job->tokenizer->named, tn_slice_of(name), json_stringn_nocheck(content.at, (size_t)content.bytes));
}

static void name_tokens(const amending *job, json_t *object, const char *names) {
    for (void *item = json_object_iter(object); item; item = json_object_iter_next(object, item))
        if (tn_word_in(json_object_iter_key(item), names))
            name_token(job, json_object_iter_key(item), json_object_iter_value(item));
}

// A class's default counts only if the tokenizer has that token, since the model would have no row for a new one.
static void set_defaults(const amending *job, const struct tokenizer_class *class) {
    for (int64_t i = 0; i < TN_COUNT(roles); i++) {
        const char *token = class->defaults[i];
        if (token && !json_object_get(job->config, roles[i]) &&
            (json_object_get(job->added, token) || json_object_get(vocabulary(job), token)))
            put(job, job->config, tn_slice_of(roles[i]), json_string(token));
    }
}

// The two older files count only in a folder that has no added_tokens_decoder, and then override the config.
static void add_tokens(const amending *job, const struct tokenizer_class *class) {
    const json_t *list = json_object_get(job->json, "added_tokens");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_object(json_array_get(list, i)))
            put(job, job->added, content_of(json_array_get(list, i)), json_incref(json_array_get(list, i)));
    json_t *table = json_incref(json_object_get(job->config, "added_tokens_decoder"));
    if (!table) {
        json_t *map = tn_config_read_optional(job->tokenizer, job->files, "special_tokens_map.json");
        if (map) check(job, json_object_update_new(job->config, map));
        table = tn_config_read_optional(job->tokenizer, job->files, "added_tokens.json");
    }
    json_t *extra = list_extra_tokens(job);
    add_table(job, table, extra);
    if (class) set_defaults(job, class);
    for (int64_t i = 0; i < TN_COUNT(roles); i++) name_token(job, roles[i], json_object_get(job->config, roles[i]));
    name_tokens(job, job->config, "*_token");
    name_tokens(job, json_object_get(job->config, "extra_special_tokens"), "*");
    for (void *item = json_object_iter(extra); item; item = json_object_iter_next(extra, item))
        add_token(job, json_object_iter_value(item), true, false);
    json_decref(extra);
    json_decref(table);
}

// ---- The space before a text ----

static json_t *find_byte_level(json_t *component) {
    json_t *parts = json_object_get(component, "pretokenizers"), *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(parts); i++) found = find_byte_level(json_array_get(parts, i));
    return tn_spells(tn_json_text(component, "type"), "ByteLevel") ? component : found;
}

static void use_metaspace(const amending *job) {
    const char *scheme = json_is_false(json_object_get(job->config, "add_prefix_space")) ? "never"
                         : is_set(job->config, "legacy")                                 ? "always"
                                                                                         : "first";
    json_t *metaspace = json_pack("{s:s,s:s,s:s,s:b}", "type", "Metaspace", "replacement", TN_SPACE_MARK.at,
                                  "prepend_scheme", scheme, "split", false);
    check(job, json_object_update_new(job->json, json_pack("{s:n,s:O,s:{s:s,s:[O,{s:s}]}}", "normalizer",
                                                           "pre_tokenizer", metaspace, "decoder", "type", "Sequence",
                                                           "decoders", metaspace, "type", "ByteFallback")));
    json_decref(metaspace);
}

// Some folders name a class that does not fit their vocabulary. Those are left alone.
static void set_prefix(const amending *job, const struct tokenizer_class *class) {
    json_t *byte_level = find_byte_level(json_object_get(job->json, "pre_tokenizer"));
    const bool stated =
        json_object_get(job->config, "add_prefix_space") || json_object_get(job->config, "tokenizer_class");
    if (class->pipeline == SENTENCE_PIECES && !byte_level && get(vocabulary(job), TN_SPACE_MARK)) use_metaspace(job);
    if (class->pipeline == BYTE_LEVEL && byte_level && stated)
        put(job, byte_level, tn_slice_of("add_prefix_space"), json_boolean(is_set(job->config, "add_prefix_space")));
}

// ---- BERT's pipeline ----

static void use_bert_pipeline(const amending *job) {
    json_t *model = json_object_get(job->json, "model"), *named = job->tokenizer->named;
    json_t *strips = json_object_get(job->config, "strip_accents"), *unknown = json_object_get(named, "unk_token");
    if (!json_object_get(model, "max_input_chars_per_word")) return;
    check(
        job,
        json_object_update_new(
            job->json,
            json_pack("{s:{s:s,s:b,s:b,s:O?},s:{s:s},s:{s:s,s:s}}", "normalizer", "type", "BertNormalizer", "lowercase",
                      !json_is_false(json_object_get(job->config, "do_lower_case")), "handle_chinese_chars",
                      !json_is_false(json_object_get(job->config, "tokenize_chinese_chars")), "strip_accents", strips,
                      "pre_tokenizer", "type", "BertPreTokenizer", "decoder", "type", "WordPiece", "prefix", "##")));
    if (unknown) check(job, json_object_set(model, "unk_token", unknown));
    const tn_slice first = tn_json_text(named, "cls_token"), last = tn_json_text(named, "sep_token");
    json_t *first_id = get(vocabulary(job), first), *last_id = get(vocabulary(job), last);
    if (first_id && last_id)
        put(job, job->json, tn_slice_of("post_processor"),
            json_pack("{s:s,s:[s,O],s:[s,O]}", "type", "BertProcessing", "cls", first.at, first_id, "sep", last.at,
                      last_id));
}

// ---- The chat template, and the run's changes ----

static json_t *read_template(const amending *job, const char *path) {
    enum { MOST_MIB = 1 }; // the longest real templates have 20 KB
    int64_t bytes;
    const char *text = tn_read_text(job->files, path, MOST_MIB, &bytes);
    return text ? json_stringn_nocheck(text, (size_t)bytes) : NULL;
}

// Files win over the config, and take its form: one template, or a list of named ones in which the last counts.
static void take_template_files(const amending *job) {
    const char *plain = tn_path_join(job->files, job->tokenizer->folder, "chat_template.jinja"),
               *tools = tn_path_join(job->files, job->tokenizer->folder, "additional_chat_templates/tool_use.jinja");
    if (tn_path_is_listed(plain)) put(job, job->config, tn_slice_of("chat_template"), read_template(job, plain));
    if (!tn_path_is_listed(tools)) return;
    json_t *given = json_object_get(job->config, "chat_template");
    json_t *list = json_is_array(given)    ? json_incref(given)
                   : json_is_string(given) ? json_pack("[{s:s,s:O}]", "name", "default", "template", given)
                                           : json_array();
    check(job, json_array_append_new(
                   list, json_pack("{s:s,s:o}", "name", "tool_use", "template", read_template(job, tools))));
    put(job, job->config, tn_slice_of("chat_template"), list);
}

// The run's template replaces all of the folder's.
static void set_template(const amending *job, const char *named, const tn_built_in_template *built_in) {
    if (!named) return take_template_files(job);
    json_t *source = built_in ? json_string(built_in->source) : read_template(job, named);
    if (source && !json_string_length(source))
        tn_report(job->files->error, TN_BAD_INPUT, "the chat template %s is empty", named);
    put(job, job->config, tn_slice_of("chat_template"), source);
}

// It is sought in a text as it is written, before any normalizer.
static void add_for_run(const amending *job, const char *content, bool special) {
    json_t *token = json_pack("{s:s,s:b}", "content", content, "normalized", false);
    if (!token || !*content) tn_report(job->files->error, TN_BAD_INPUT, "a token must be UTF-8 text, and not empty");
    job->tokenizer->new_ids += !json_object_get(job->added, content) && !json_object_get(vocabulary(job), content);
    add_token(job, token, special, false);
    json_decref(token);
}

static void make_changes(const amending *job, const tn_tokenizer_changes *changes) {
    const char *named = changes->chat_template, *end = changes->eos_token;
    const tn_built_in_template *built_in = NULL;
    if (named && *named != '/' && !(built_in = tn_built_in_template_named(named, job->files->error))) return;
    const char *const *markers = built_in ? built_in->markers : (const char *[]){NULL};
    set_template(job, named, built_in);
    for (int64_t i = 0; i < changes->added_tokens.count; i++) {
        const char *token = changes->added_tokens.texts[i];
        bool special = end && strcmp(token, end) == 0;
        for (const char *const *marker = markers; *marker; marker++) special |= strcmp(token, *marker) == 0;
        add_for_run(job, token, special);
    }
    for (; *markers; markers++) add_for_run(job, *markers, true);
    if (!end) return;
    add_for_run(job, end, true);
    put(job, job->config, tn_slice_of("eos_token"), json_string_nocheck(end));
    put(job, job->tokenizer->named, tn_slice_of("eos_token"), json_string_nocheck(end));
}

tn_status tn_config_apply(tn_tokenizer *tokenizer, tn_arena *files, json_t *json, const tn_tokenizer_changes *changes) {
    const amending job = {tokenizer, files, json, tokenizer->config, json_object()};
    json_t *model = tn_config_read_optional(tokenizer, files, "config.json");
    const struct tokenizer_class *class = class_of(&job, model);
    check(&job, !job.added || !(tokenizer->named = json_object()));
    if (files->error->status == TN_OK) add_tokens(&job, class);
    if (files->error->status == TN_OK) make_changes(&job, changes);
    if (class) set_prefix(&job, class);
    if (class && class->pipeline == WORD_PIECES) use_bert_pipeline(&job);
    json_decref(model);
    json_decref(job.added);
    return files->error->status;
}
