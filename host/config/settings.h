// A run's settings: the run file, with the command line's changes, checked and typed. Reading them refuses any unknown
// key and fills in the defaults. It opens no plugin, so a plugin's options stay a tree until that plugin is loaded.
// Everything here lasts as long as the arena and the tree.
#pragma once

#include "host/config/node.h"

#define TN_MAX_SHARD_SIZE "50GB" // transformers' default

// A plugin that the run names.
typedef struct tn_choice {
    const char *name; // NULL if the run has none in this role
    const char *id;
    tn_node *options;     // a map, whose origin is where the plugin was named
    const tn_node *ranks; // that it is limited to, or NULL
    struct tn_choice *next;
    double weight; // of a dataset in a mix, or 0
} tn_choice;

typedef struct tn_settings {
    bool resuming; // the owner sets this: the folders of the model and the tokenizer need not exist any more
    int64_t shuffle, batch_size, micro_batch_size, num_microbatches; // the last two are 0 if not given
    double eval_fraction;
    int64_t shuffle_holdout, eval_on_start, save_only_model;
    double learning_rate, min_learning_rate, adam_beta1, adam_beta2, adam_epsilon, weight_decay, max_grad_norm;
    double num_train_epochs;
    int64_t warmup_steps, max_steps, eval_steps, num_eval_steps, logging_steps, save_steps, save_total_limit, seed;
    // Those of the steps that were given as parts of the run, and else 0. tn_settings_count_steps turns them into
    // steps.
    double warmup_ratio, warmup_part, eval_part, logging_part, save_part;
    const char *async_save, *max_shard_size; // or NULL
    int64_t shard_bytes;                     // what the latter comes to
    const char *device, *output_dir, *frozen_dtype, *cache_dir, *autotune_file;
    int64_t bf16, fp16, gradient_checkpointing, fuse_optimizer, fuse_model, default_hooks;
    double initial_scale;
    int64_t growth_interval, hysteresis;
    int64_t zero_stage, zero_1;                 // only the first is to be read: the second sets it
    int64_t hybrid_sharding, ranks_per_machine; // the latter is 0 if not given
    int64_t data_parallel_size, tensor_parallel_size, sequence_parallel, pipeline_parallel_size;
    double collective_timeout;
    tn_list log_ranks, plugin_dirs;

    const char *tokenizer;     // "bytes", "chars", a folder, or NULL for the model's
    const char *chat_template; // a built-in name, an absolute path, or NULL for the tokenizer's
    const char *eos_token;
    tn_list added_tokens;
    const char *model_path;   // or NULL to train from scratch
    const char *adapter_path; // the PEFT folder that the run starts from, or NULL; set-up finds it
    // As they were given. A resumed run puts a checkpoint in place of a folder that has gone, and an adapter's folder
    // gives way to its base.
    const char *given_tokenizer, *given_model_path;
    // The model's name is NULL if its folder is to tell, and its options are the run file's config keys.
    // Evaluation sets that have names are a list, with ids such as "eval_dataset.news".
    // A train_dataset that is a list is called "mix", and its parts follow it.
    tn_choice model, train_dataset, eval_dataset, optimizer, lr_scheduler, schedule, split, criterion;
    tn_choice *hooks;
    const tn_node *tree;
} tn_settings;

tn_status tn_settings_read(tn_arena *arena, const tn_node *tree, tn_settings *settings);
// That one setting, as an absolute path. NULL after a failure.
const char *tn_settings_output_dir(tn_arena *arena, const tn_node *tree);
// Once the run's length is known.
void tn_settings_count_steps(tn_settings *settings, int64_t total_steps);
// The settings that are not plugins, as a map.
tn_node *tn_settings_write(tn_arena *arena, const tn_settings *settings);
// Where a key was given, or else the run file.
const char *tn_settings_place(const tn_settings *settings, const char *key);

// The absolute path of a transformers folder on this machine, which may be named as on the Hugging Face Hub.
tn_status tn_read_model_path(tn_arena *arena, const tn_node *path, const char **folder);
// A choice from `name` or {name: {options}}. It takes "id" and "ranks" out of the options.
tn_status tn_choice_read(tn_arena *arena, const tn_node *node, const char *role, tn_choice *choice);
