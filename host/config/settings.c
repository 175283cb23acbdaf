#include "host/config/settings.h"

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/config/foreign_keys.h"
#include "host/config/hub_cache.h"
#include "host/config/options.h"

#define S tn_settings
#define DEFAULT_OUTPUT "out"
#define NESTED(type, name, member, fallback, low, high, help) \
    { name, type, offsetof(S, member), fallback, low, high, NULL, help }
#define NESTED_FLAG(name, member, fallback, help) NESTED(TN_OPTION_FLAG, name, member, fallback, 0, 1, help)
#define NESTED_COUNT(name, member, help) NESTED(TN_OPTION_INTEGER, name, member, "", 1, 1e6, help)

static const tn_option keys[] = {
    TN_NUMBER(S, eval_fraction, "", 0, 1, "the part of train_dataset that is held out for evaluation"),
    TN_FLAG(S, shuffle_holdout, "", "draw that part by the seed, rather than take the last samples"),
    TN_TEXT(S, chat_template, "", NULL, "in place of the tokenizer's: chatml, or a .jinja file"),
    TN_TEXT(S, eos_token, "", NULL, "the token that ends a text, in place of the tokenizer's"),
    TN_TEXTS(S, added_tokens, "", NULL, "more tokens; the embedding and the head grow if they must"),
    TN_FLAG(S, shuffle, "true", "visit the samples in an order that depends on the seed and the epoch"),
    TN_INTEGER(S, batch_size, "8", 1, 1e12, "samples per step"),
    TN_OPTION(TN_OPTION_INTEGER, S, micro_batch_size, "auto", 1, INFINITY, "auto", "the most samples in one pass"),
    TN_NUMBER(S, learning_rate, "5e-5", 0, INFINITY, "the peak rate"),
    TN_NUMBER(S, min_learning_rate, "0", 0, INFINITY, "the rate that a schedule decays to"),
    TN_INTEGER(S, warmup_steps, "0", 0, INFINITY, "steps over which the rate rises from 0"),
    TN_NUMBER(S, warmup_ratio, "", 0, 1, "the same, as a part of the run"),
    TN_NUMBER(S, adam_beta1, "0.9", 0, 0.9999999999, "decay of the gradient's mean"),
    TN_NUMBER(S, adam_beta2, "0.999", 0, 0.9999999999, "decay of its square's mean"),
    TN_NUMBER(S, adam_epsilon, "1e-8", 1e-30, INFINITY, "added to the root of the latter"),
    TN_NUMBER(S, weight_decay, "0", 0, INFINITY, "for all but biases and norm weights"),
    TN_NUMBER(S, max_grad_norm, "1", 0, INFINITY, "clips the gradients' norm; 0 is off"),
    TN_NUMBER(S, num_train_epochs, "1", 0, 1e9, "passes over the data"),
    TN_INTEGER(S, max_steps, "-1", -1, INFINITY, "overrides num_train_epochs, unless it is -1"),
    TN_INTEGER(S, eval_steps, "", 0, INFINITY, "steps between evaluations, rather than once an epoch"),
    TN_FLAG(S, eval_on_start, "", "evaluate before the first step too"),
    TN_INTEGER(S, num_eval_steps, "", 0, INFINITY, "the most batches in an evaluation"),
    TN_INTEGER(S, logging_steps, "10", 1, INFINITY, "steps between lines of metrics.jsonl"),
    TN_INTEGER(S, save_steps, "500", 1, INFINITY, "steps between checkpoints"),
    TN_INTEGER(S, save_total_limit, "2", 0, INFINITY, "the most checkpoints that are kept; 0 is all"),
    TN_FLAG(S, save_only_model, "", "leave what only resuming needs out of checkpoints"),
    TN_TEXT(S, async_save, "", "auto|true|false",
            "write checkpoints while training goes on; auto does unless they are tiny"),
    TN_TEXT(S, max_shard_size, "", NULL, "the most that one file of weights holds, rather than " TN_MAX_SHARD_SIZE),
    TN_INTEGER(S, seed, "42", -INFINITY, INFINITY, "of every random choice"),
    TN_TEXT(S, output_dir, DEFAULT_OUTPUT, NULL, "where the run writes"),
    TN_TEXT(S, cache_dir, "", NULL, "where tokenized data is kept, rather than in $XDG_CACHE_HOME/tenter"),
    TN_TEXT(S, autotune_file, "", NULL, "on a GPU, time products' algorithms and keep the choices here"),
    TN_TEXT(S, device, "auto", NULL, "where it computes"),
    NESTED_FLAG("mixed_precision.bf16", bf16, "false", "bf16 activations and products"),
    NESTED_FLAG("mixed_precision.fp16", fp16, "", "fp16 activations and products, with a dynamic loss scale"),
    NESTED(TN_OPTION_NUMBER, "mixed_precision.initial_scale", initial_scale, "65536", 1, 0x1p24,
           "rounded down to a power of two"),
    NESTED(TN_OPTION_INTEGER, "mixed_precision.growth_interval", growth_interval, "1000", 1, INFINITY,
           "clean steps after which it doubles"),
    NESTED(TN_OPTION_INTEGER, "mixed_precision.hysteresis", hysteresis, "2", 1, INFINITY,
           "overflows since then from which it halves"),
    TN_TEXT(S, frozen_dtype, "", "auto|fp32|bf16|fp16|nf4", "how frozen weights are kept; auto is as they are stored"),
    TN_FLAG(S, gradient_checkpointing, "false", "run layers again in backward, and keep only their inputs"),
    NESTED_FLAG("fusion.optim", fuse_optimizer, "true", "scale, update and cast all weights in one kernel"),
    NESTED_FLAG("fusion.model", fuse_model, "true", "join products, and run activations and additions inside them"),
    NESTED_COUNT("data_parallelism.parallel_size", data_parallel_size, "ranks that share a batch"),
    NESTED(TN_OPTION_INTEGER, "data_parallelism.zero_stage", zero_stage, "", 0, 3,
           "1 shards the optimizer's state, 2 the gradients too, and 3 the weights too"),
    NESTED_FLAG("data_parallelism.zero_1", zero_1, "", "the same as zero_stage: 1"),
    NESTED_FLAG("data_parallelism.hybrid_sharding", hybrid_sharding, "",
                "shard within a machine, and replicate across machines"),
    NESTED_COUNT("data_parallelism.ranks_per_machine", ranks_per_machine,
                 "for hybrid_sharding, in place of the launcher's number"),
    NESTED_COUNT("tensor_parallelism.parallel_size", tensor_parallel_size, "ranks that share a layer"),
    NESTED_FLAG("tensor_parallelism.sequence_parallel", sequence_parallel, "", "split rows between blocks"),
    NESTED_COUNT("pipeline_parallelism.parallel_size", pipeline_parallel_size, "stages"),
    NESTED_COUNT("pipeline_parallelism.params.num_microbatches", num_microbatches, "micro-batches per batch"),
    TN_NUMBER(S, collective_timeout, "1800", 0.1, INFINITY, "seconds that a rank may keep the others waiting"),
    TN_TEXTS(S, log_ranks, "", NULL, "the ranks on which plugins' messages are printed, rather than the first"),
    TN_PATHS(S, plugin_dirs, "", "more folders to find plugins in"),
    TN_FLAG(S, default_hooks, "true", "run the plugins that are on by default"),
};

static const tn_options options = {keys, TN_COUNT(keys), NULL};
static const char other_keys[] =
    "model|tokenizer|train_dataset|eval_dataset|optim|lr_scheduler|schedule|split|criterion|hooks";

// As in transformers, a number of steps that is below 1 is a part of the run.
static const struct {
    const char *key;
    size_t steps, part;
} step_counts[] = {{"warmup_steps", offsetof(S, warmup_steps), offsetof(S, warmup_part)},
                   {"eval_steps", offsetof(S, eval_steps), offsetof(S, eval_part)},
                   {"logging_steps", offsetof(S, logging_steps), offsetof(S, logging_part)},
                   {"save_steps", offsetof(S, save_steps), offsetof(S, save_part)}};

static double part_of(const tn_settings *settings, int64_t i) {
    return *(const double *)((const char *)settings + step_counts[i].part);
}

// Gives the tree without them, for the table of keys to read.
static const tn_node *take_parts(tn_arena *arena, const tn_node *tree, tn_settings *settings) {
    tn_node *rest = tn_node_copy(arena, tree);
    for (int64_t i = 0; rest && i < TN_COUNT(step_counts); i++) {
        tn_node *node = tn_node_find(rest, step_counts[i].key);
        double part;
        if (!node || !tn_node_number(node, &part) || !(part > 0 && part < 1)) continue;
        *(double *)((char *)settings + step_counts[i].part) = part;
        node->kind = TN_NODE_NULL;
    }
    return rest;
}

void tn_settings_count_steps(tn_settings *settings, int64_t total_steps) {
    if (settings->warmup_ratio > 0)
        settings->warmup_steps = (int64_t)ceil((double)total_steps * settings->warmup_ratio);
    for (int64_t i = 0; i < TN_COUNT(step_counts); i++)
        if (part_of(settings, i) > 0)
            *(int64_t *)((char *)settings + step_counts[i].steps) =
                (int64_t)fmax(ceil((double)total_steps * part_of(settings, i)), 1);
}

const char *tn_settings_place(const tn_settings *settings, const char *key) {
    const tn_node *node = tn_node_find(settings->tree, key);
    return (node ? node : settings->tree)->origin.place;
}

// A copy of a map's entries, less those named in `left_out`.
static tn_node *entries_but(tn_arena *arena, const tn_node *map, const char *left_out, tn_origin origin) {
    tn_node *copy = tn_node_new(arena, TN_NODE_MAP, origin);
    for (const tn_node *child = map ? map->first : NULL; child; child = child->next)
        if (!tn_word_in(child->key, left_out) && !tn_node_append(copy, tn_node_copy(arena, child))) return NULL;
    return copy;
}

tn_status tn_choice_read(tn_arena *arena, const tn_node *node, const char *role, tn_choice *choice) {
    const tn_node *given = node->kind == TN_NODE_MAP && node->count == 1 ? node->first : NULL;
    if (node->kind != TN_NODE_SCALAR && (!given || (given->kind != TN_NODE_MAP && given->kind != TN_NODE_NULL)))
        return tn_refuse(arena->error, "%s: %s must be a plugin's name, or {name: {option: value}}", node->origin.place,
                         role);
    const tn_node *id = tn_node_find(given, "id");
    if (id && !id->text) return tn_refuse(arena->error, "%s: id must be a word", id->origin.place);
    choice->name = given ? given->key : node->text;
    choice->id = id ? id->text : choice->name;
    choice->ranks = tn_node_find(given, "ranks");
    return (choice->options = entries_but(arena, given, "id|ranks", node->origin)) ? TN_OK : TN_FAILED;
}

static tn_status read_role(tn_arena *arena, const tn_node *tree, const char *key, const char *fallback,
                           tn_choice *choice) {
    const tn_node *node = tn_node_find(tree, key);
    return tn_choice_read(arena, node ? node : &(tn_node){TN_NODE_SCALAR, .text = fallback, .origin = tree->origin},
                          key, choice);
}

// The reader that the extension of a path, or of each in a list, calls for. NULL if there is none.
static const char *type_by_extension(const tn_node *path) {
    static const char *const types[][2] = {{".jsonl", "jsonl"}, {".json", "jsonl"}, {".ndjson", "jsonl"},
                                           {".csv", "csv"},     {".tsv", "csv"},    {".parquet", "parquet"},
                                           {".txt", "text"}};
    const char *type = path && path->first ? type_by_extension(path->first) : NULL;
    for (const tn_node *item = path ? path->first : NULL; item; item = item->next)
        if (type_by_extension(item) != type) return NULL;
    if (!path || !path->text) return type;
    size_t end = strlen(path->text);
    if (end > 3 && strcasecmp(path->text + end - 3, ".gz") == 0) end -= 3;
    for (int64_t i = 0; i < TN_COUNT(types); i++) {
        const size_t length = strlen(types[i][0]);
        if (end >= length && strncasecmp(path->text + end - length, types[i][0], length) == 0) return types[i][1];
    }
    return NULL;
}

static tn_status read_dataset_from(tn_arena *arena, const tn_node *node, const char *key, tn_choice *choice) {
    const tn_node *type = tn_node_find(node, "type");
    if (!node) return TN_OK;
    const char *name = type ? type->text : type_by_extension(tn_node_find(node, "path"));
    if (!name)
        return tn_refuse(arena->error,
                         "%s: %s needs a type, such as {type: text, path: input.txt, seq_len: 64}, or a path whose "
                         "files end in one of .jsonl, .json, .csv, .tsv, .parquet and .txt",
                         node->origin.place, key);
    *choice = (tn_choice){name, key, .options = entries_but(arena, node, "type", node->origin)};
    return choice->options ? TN_OK : TN_FAILED;
}

static tn_status read_dataset(tn_arena *arena, const tn_node *tree, const char *key, tn_choice *choice) {
    return read_dataset_from(arena, tn_node_find(tree, key), key, choice);
}

static tn_status read_train_dataset(tn_arena *arena, const tn_node *tree, tn_choice *mix) {
    static const tn_option weight[] = {TN_NUMBER(tn_choice, weight, "", 1e-9, 1e9, "its share of the samples")};
    const tn_node *list = tn_node_find(tree, "train_dataset");
    if (!list || list->kind != TN_NODE_LIST || !list->count) return read_dataset(arena, tree, "train_dataset", mix);
    *mix = (tn_choice){"mix", "train_dataset", .options = tn_node_new(arena, TN_NODE_MAP, list->origin)};
    tn_choice *last = mix;
    int number = 0;
    for (const tn_node *part = list->first; part; part = part->next) {
        const char *key = tn_arena_format(arena, "train_dataset.%d", number++);
        if (!key || !(last = last->next = tn_arena_allocate(arena, 1, sizeof *last))) return TN_FAILED;
        TN_TRY(read_dataset_from(arena, part, key, last));
        TN_TRY(tn_options_read(arena, (tn_options){weight, 1, .owner = key}, last->options, last));
        if ((last->weight > 0) != (mix->next->weight > 0))
            return tn_refuse(arena->error, "%s: give a weight to all parts of train_dataset, or to none",
                             part->origin.place);
        last->options = entries_but(arena, last->options, "weight", part->origin);
    }
    return arena->error->status;
}

// One dataset, or several by name. No dataset has only mappings for options.
static tn_status read_eval_datasets(tn_arena *arena, const tn_node *tree, tn_choice *choice) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    enum { LONGEST_NAME = 64 };
    const tn_node *sets = tn_node_find(tree, "eval_dataset");
    bool named = sets && sets->kind == TN_NODE_MAP && sets->count;
    for (const tn_node *set = named ? sets->first : NULL; set; set = set->next) named &= set->kind == TN_NODE_MAP;
    if (!named) return read_dataset(arena, tree, "eval_dataset", choice);
    for (const tn_node *set = sets->first; set; set = set->next, choice = choice->next) {
        if (!*set->key || set->key[strspn(set->key, letters)] || strlen(set->key) > LONGEST_NAME)
            return tn_refuse(arena->error,
                             "%s: the name of an evaluation set is up to %d letters, digits, _ and -, not \"%.200s\"",
                             set->origin.place, LONGEST_NAME, set->key);
        const char *key = tn_arena_format(arena, "eval_dataset.%s", set->key);
        TN_TRY(key ? read_dataset(arena, tree, key, choice) : TN_FAILED);
        if (set->next && !(choice->next = tn_arena_allocate(arena, 1, sizeof *choice))) return TN_FAILED;
    }
    return TN_OK;
}

// A word without a dot or a slash is the name of a built-in one.
static tn_status read_chat_template(tn_arena *arena, const tn_node *node, const char **template) {
    if (!node || !strpbrk(node->text, "./{")) return TN_OK;
    if (strstr(node->text, "{%") || strstr(node->text, "{{"))
        return tn_refuse(arena->error, "%s: chat_template is a name or a path; put the template into a .jinja file",
                         node->origin.place);
    if (!(*template = tn_option_path(arena, node))) return tn_failure(arena->error);
    return tn_path_exists(*template)
               ? TN_OK
               : tn_refuse(arena->error, "%s: chat_template: %s does not exist", node->origin.place, *template);
}

// A folder wins over a hub's model of the same name.
static const char *folder_of(tn_arena *arena, const tn_node *path) {
    const char *folder = tn_option_path(arena, path);
    const char *cached = folder && !tn_path_is_listed(folder) ? tn_hub_cache_find(arena, path->text, NULL) : NULL;
    return cached ? cached : folder;
}

tn_status tn_read_model_path(tn_arena *arena, const tn_node *path, const char **folder) {
    if (!(*folder = folder_of(arena, path))) return tn_failure(arena->error);
    if (tn_path_is_folder(*folder)) return TN_OK;
    return tn_refuse(arena->error,
                     "%s: a model's path is a transformers folder on this machine, and %s is not a folder. For a model "
                     "of the Hugging Face Hub, first run: hf download %s",
                     path->origin.place, *folder, path->text);
}

static tn_status read_model(tn_arena *arena, const tn_node *tree, tn_settings *settings) {
    const tn_node *node = tn_node_find(tree, "model"), *tokenizer = tn_node_find(tree, "tokenizer");
    const tn_node *path = tn_node_find(node, "path"), *type = tn_node_find(node, "model_type");
    if (!path && !(type && type->text))
        return tn_refuse(arena->error, "%s: a run needs model: {path: FOLDER} or model: {model_type: NAME, ...}",
                         tn_settings_place(settings, "model"));
    if (path) settings->given_model_path = settings->model_path = folder_of(arena, path);
    if (path && !settings->resuming) TN_TRY(tn_read_model_path(arena, path, &settings->model_path));
    settings->model.id = settings->model.name = type ? type->text : NULL;
    if (!(settings->model.options = entries_but(arena, node, "path|model_type", node->origin))) return TN_FAILED;
    if (!tokenizer) return arena->error->status;
    const bool built_in = tokenizer->text && tn_word_in(tokenizer->text, "bytes|chars");
    settings->given_tokenizer = settings->tokenizer = built_in ? tokenizer->text : folder_of(arena, tokenizer);
    if (!settings->tokenizer) return tn_failure(arena->error);
    if (built_in || settings->resuming || tn_path_is_folder(settings->tokenizer)) return arena->error->status;
    return tn_refuse(arena->error,
                     "%s: tokenizer is bytes, chars or a folder with tokenizer.json, and %s is not a folder",
                     tokenizer->origin.place, settings->tokenizer);
}

static tn_status read_hooks(tn_arena *arena, const tn_node *list, tn_choice **hooks) {
    enum { MOST_HOOKS = 1000 };
    if (list && list->kind != TN_NODE_LIST)
        return tn_refuse(arena->error, "%s: hooks must be a list, such as [metric]", list->origin.place);
    if (list && list->count > MOST_HOOKS)
        return tn_refuse(arena->error, "%s: more than %d hooks", list->origin.place, MOST_HOOKS);
    tn_choice **end = hooks;
    for (const tn_node *item = list ? list->first : NULL; item; item = item->next) {
        tn_choice *hook = tn_arena_allocate(arena, 1, sizeof *hook);
        if (!hook) return TN_FAILED;
        TN_TRY(tn_choice_read(arena, item, "a hook", hook));
        for (const tn_choice *earlier = *hooks; earlier; earlier = earlier->next)
            if (strcmp(earlier->id, hook->id) == 0)
                return tn_refuse(arena->error, "%s: hook \"%s\" is listed twice; give each use its own id",
                                 item->origin.place, hook->id);
        *end = hook;
        end = &hook->next;
    }
    return TN_OK;
}

static tn_status read_shard_size(tn_error *error, tn_settings *settings) {
    const char *size = settings->max_shard_size ? settings->max_shard_size : TN_MAX_SHARD_SIZE;
    if (tn_node_bytes(&(tn_node){TN_NODE_SCALAR, .text = size}, &settings->shard_bytes)) return TN_OK;
    return tn_refuse(error, "%s: max_shard_size must be " TN_BYTES_ADVICE ", not \"%.200s\"",
                     tn_settings_place(settings, "max_shard_size"), size);
}

static tn_status check_together(tn_error *error, const tn_settings *s) {
    const struct {
        bool broken;
        const char *key, *message;
    } rules[] = {
        {s->eval_fraction > 0 && s->eval_dataset.name, "eval_fraction", "give eval_dataset or eval_fraction, not both"},
        {s->eval_fraction == 1, "eval_fraction", "an eval_fraction of 1 leaves nothing to train on"},
        {s->shuffle_holdout && s->eval_fraction == 0, "shuffle_holdout", "shuffle_holdout needs an eval_fraction"},
        {s->eval_on_start && s->eval_fraction == 0 && !s->eval_dataset.name, "eval_on_start",
         "eval_on_start needs an eval_dataset or eval_fraction"},
        {s->warmup_ratio > 0 && (s->warmup_steps || s->warmup_part > 0), "warmup_ratio",
         "give warmup_steps or warmup_ratio, not both"},
        {s->micro_batch_size && s->num_microbatches, "micro_batch_size",
         "give micro_batch_size or num_microbatches, not both"},
        {s->min_learning_rate > s->learning_rate, "min_learning_rate", "min_learning_rate is above learning_rate"},
        {s->zero_1 && s->zero_stage != 1, "data_parallelism.zero_1", "give zero_1 or zero_stage, not both"},
        {s->hybrid_sharding && !s->zero_stage, "data_parallelism.hybrid_sharding",
         "hybrid_sharding needs a zero_stage"},
        {s->ranks_per_machine && !s->hybrid_sharding, "data_parallelism.ranks_per_machine",
         "ranks_per_machine is for hybrid_sharding: true"},
        {s->fp16 && s->bf16, "mixed_precision.fp16", "choose bf16 or fp16, not both"},
    };
    for (int64_t i = 0; i < TN_COUNT(rules); i++)
        if (rules[i].broken) return tn_refuse(error, "%s: %s", tn_settings_place(s, rules[i].key), rules[i].message);
    return TN_OK;
}

const char *tn_settings_output_dir(tn_arena *arena, const tn_node *tree) {
    const tn_node *output = tn_node_find(tree, "output_dir");
    return output ? tn_option_path(arena, output) : tn_path_absolute(arena, tree->origin.base, DEFAULT_OUTPUT);
}

tn_status tn_settings_read(tn_arena *arena, const tn_node *tree, tn_settings *settings) {
    settings->tree = tree;
    TN_TRY(tn_refuse_foreign_keys(tree, arena->error));
    TN_TRY(tn_options_check_keys(arena, options, tree, other_keys));
    const tn_node *rest = take_parts(arena, tree, settings);
    TN_TRY(rest ? tn_options_read(arena, options, rest, settings) : TN_FAILED);
    TN_TRY(read_chat_template(arena, tn_node_find(tree, "chat_template"), &settings->chat_template));
    if (!(settings->output_dir = tn_settings_output_dir(arena, tree))) return tn_failure(arena->error);
    if (settings->cache_dir && !(settings->cache_dir = tn_option_path(arena, tn_node_find(tree, "cache_dir"))))
        return tn_failure(arena->error);
    if (settings->autotune_file &&
        !(settings->autotune_file = tn_option_path(arena, tn_node_find(tree, "autotune_file"))))
        return tn_failure(arena->error);
    TN_TRY(read_shard_size(arena->error, settings));
    TN_TRY(read_model(arena, tree, settings));
    TN_TRY(read_train_dataset(arena, tree, &settings->train_dataset));
    TN_TRY(read_eval_datasets(arena, tree, &settings->eval_dataset));
    TN_TRY(read_role(arena, tree, "optim", "adamw", &settings->optimizer));
    TN_TRY(read_role(arena, tree, "lr_scheduler", "constant", &settings->lr_scheduler));
    TN_TRY(read_role(arena, tree, "schedule", settings->pipeline_parallel_size > 1 ? "1f1b" : "accumulate",
                     &settings->schedule));
    TN_TRY(read_role(arena, tree, "split", "split-even", &settings->split));
    TN_TRY(read_role(arena, tree, "criterion", "cross-entropy", &settings->criterion));
    TN_TRY(read_hooks(arena, tn_node_find(tree, "hooks"), &settings->hooks));
    if (settings->zero_1 && !tn_node_find(tn_node_find(tree, "data_parallelism"), "zero_stage"))
        settings->zero_stage = 1;
    return check_together(arena->error, settings);
}

tn_node *tn_settings_write(tn_arena *arena, const tn_settings *settings) {
    tn_node *map = tn_node_new(arena, TN_NODE_MAP, settings->tree->origin);
    tn_settings as_given = *settings;
    if (settings->zero_1) as_given.zero_stage = 0;
    if (!map || tn_options_write(arena, options, &as_given, map) != TN_OK) return NULL;
    for (int64_t i = 0; i < TN_COUNT(step_counts); i++) {
        const char *key = step_counts[i].key;
        if (part_of(settings, i) > 0 && !tn_node_put(map, key, tn_node_copy(arena, tn_node_find(settings->tree, key))))
            return NULL;
    }
    return map;
}
