#include "host/kit/trial_settings.h"

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/config/yaml_io.h"
#include "host/trainer/extras.h"

// Four epochs, each with a short last batch, and with micro-batches and evaluations, so that every hook fires.
static const char *const common[] = {"batch_size=4",       "micro_batch_size=2", "max_steps=12",
                                     "learning_rate=0.01", "warmup_steps=2",     "weight_decay=0.1",
                                     "eval_fraction=0.25", "eval_steps=2",       "num_eval_steps=2",
                                     "logging_steps=1",    "device=cpu",         "default_hooks=false"};

static const struct workload {
    const char *name, *model, *data;
} workloads[TN_WORKLOADS] = {
    [TN_ON_TOKENS] = {"tokens", "model={model_type: gpt2, n_layer: 2, n_head: 2, n_embd: 16}",
                      "train_dataset={type: synthetic, samples: 15, classes: 19, seq_len: 12}"},
    [TN_ON_IMAGES] = {"images",
                      "model={model_type: vit, num_hidden_layers: 2, num_attention_heads: 2, hidden_size: 16, "
                      "intermediate_size: 32, patch_size: 4}",
                      "train_dataset={type: synthetic, samples: 15, classes: 3, image_size: 8}"},
    [TN_ON_PROMPTS] = {"prompts", "model={model_type: gpt2, n_layer: 2, n_head: 2, n_embd: 16}", "tokenizer=bytes"},
};

const char *tn_workload_name(tn_workload workload) { return workloads[workload].name; }

static bool is_reward(const tn_subject *subject) { return subject->found->about.tables & tn_table_set("reward"); }

bool tn_workload_suits(tn_workload workload, const tn_subject *subject) {
    return (workload == TN_ON_PROMPTS) ==
           (is_reward(subject) || subject->found->about.flags & (TN_SCORES_SEQUENCES | TN_TRAINS_ON_PROMPTS));
}

// Each is a preference pair, and also a prompt with its answer.
static tn_status write_sums(FILE *stream, const void *content, tn_error *error) {
    (void)content, (void)error;
    for (int i = 0; i < 15; i++)
        fprintf(stream, "{\"prompt\": \"%d+3=\", \"answer\": \"%d\", \"chosen\": \"%d\", \"rejected\": \"no %d\"}\n", i,
                i + 3, i + 3, i);
    return TN_OK;
}

// Defaults are those of a real model and a real run. These are transformers' and TRL's names for their sizes.
static const struct size {
    const char *option, *value;
} small_sizes[] = {{"n_layer", "2"},
                   {"n_head", "2"},
                   {"n_layers", "2"},
                   {"n_heads", "2"},
                   {"dim", "16"},
                   {"hidden_dim", "32"},
                   {"n_embd", "16"},
                   {"num_hidden_layers", "2"},
                   {"num_attention_heads", "2"},
                   {"hidden_size", "16"},
                   {"intermediate_size", "32"},
                   {"num_key_value_heads", "1"},
                   {"head_dim", "8"},
                   {"num_experts", "4"},
                   {"num_experts_per_tok", "2"},
                   {"moe_intermediate_size", "8"},
                   {"patch_size", "4"},
                   {"embedding_size", "8"},
                   {"hidden_sizes", "16"},
                   {"depths", "2"},
                   {"num_generations", "3"},
                   {"max_completion_length", "8"}};

// Where a run file names a plugin with this table, and the key of its name; without one, the name is the options' key.
static const struct role {
    const char *table, *key, *name_key;
} roles[] = {{"model", "model", "model_type"}, {"dataset", "train_dataset", "type"}, {"split", "split", NULL},
             {"schedule", "schedule", NULL},   {"criterion", "criterion", NULL},     {"optimizer", "optim", NULL},
             {"lr", "lr_scheduler", NULL}};

static tn_node *put_text(tn_arena *arena, tn_node *map, const char *key, const char *text, bool quoted) {
    return tn_node_put(map, key, tn_node_scalar(arena, text, quoted, map->origin));
}

static tn_status shrink(tn_arena *arena, const char *path, tn_node *options) {
    tn_module module = {0};
    if (tn_module_inspect(arena, path, &module) == TN_OK)
        for (int64_t i = 0; i < module.options.count; i++)
            for (const struct size *size = small_sizes; size < small_sizes + TN_COUNT(small_sizes); size++)
                if (strcmp(module.options.items[i].name, size->option) == 0)
                    put_text(arena, options, size->option, size->value, false);
    tn_module_close(&module);
    return arena->error->status;
}

// What the run file would say at the role's key, or as an item of `hooks`.
static tn_node *choice_of(tn_arena *arena, const tn_subject *subject, const struct role *role) {
    const tn_origin origin = {"--option", NULL};
    const char *name = subject->found->about.name;
    tn_node *options = tn_node_new(arena, TN_NODE_MAP, origin);
    if (!options) return NULL;
    if (role && tn_word_in(role->table, "model|schedule") && shrink(arena, subject->found->path, options) != TN_OK)
        return NULL;
    for (const char *const *option = subject->options; *option; option++) {
        const size_t length = strcspn(*option, "=");
        const char *key = tn_arena_format(arena, "%.*s", (int)length, *option);
        const char *value = *option + length + 1;
        if (!key || tn_node_set(arena, options, key, tn_yaml_read_value(arena, value, origin)) != TN_OK) return NULL;
    }
    if (role && role->name_key) return put_text(arena, options, role->name_key, name, true) ? options : NULL;
    tn_node *choice = tn_node_new(arena, TN_NODE_MAP, origin);
    return tn_node_put(choice, name, options) ? choice : NULL;
}

// An instance in a role fires its hooks too, so only a plugin with no role is listed under `hooks`.
static tn_status cast(tn_arena *arena, tn_node *tree, const tn_subject *subject) {
    bool has_role = false;
    for (const struct role *role = roles; role < roles + TN_COUNT(roles); role++) {
        if (!(subject->found->about.tables & tn_table_set(role->table))) continue;
        if (subject->found->about.flags & TN_TRAINS_ON_PROMPTS && strcmp(role->table, "criterion") == 0) continue;
        tn_node_put(tree, role->key, choice_of(arena, subject, role));
        has_role = true;
    }
    if (!has_role) {
        tn_node *hooks = tn_node_put(tree, "hooks", tn_node_new(arena, TN_NODE_LIST, tree->origin));
        tn_node_append(hooks, choice_of(arena, subject, NULL));
    }
    return arena->error->status;
}

// The file lies beside the runs' folders. A reward needs a schedule that asks for it, and such a schedule a reward.
static tn_status use_prompts(tn_trainer *trainer, const tn_trial *trial) {
    tn_arena *arena;
    tn_node *tree = tn_trainer_tree(trainer, &arena);
    const char *file = tn_arena_format(arena, "%s.jsonl", trial->folder);
    TN_TRY(file ? tn_write_file(arena, file, write_sums, NULL) : TN_FAILED);
    tn_node *dataset = tn_node_put(tree, "train_dataset", tn_node_new(arena, TN_NODE_MAP, tree->origin));
    if (!dataset || !put_text(arena, dataset, "path", file, true)) return TN_FAILED;
    if (!put_text(arena, tree, "cache_dir", tn_arena_format(arena, "%s.cache", trial->folder), true)) return TN_FAILED;
    if (trial->subject->found->about.flags & TN_TRAINS_ON_PROMPTS)
        return tn_trainer_set(trainer, "hooks=[reward-match: {pattern: '^[a-z ]'}]");
    return is_reward(trial->subject)
               ? tn_trainer_set(trainer, "schedule={grpo: {num_generations: 3, max_completion_length: 8}}")
               : TN_OK;
}

tn_status tn_trial_configure(tn_trainer *trainer, const tn_trial *trial, tn_error *error) {
    const tn_subject *subject = trial->subject;
    tn_arena *arena;
    tn_node *tree = tn_trainer_tree(trainer, &arena);
    for (int64_t i = 0; i < TN_COUNT(common); i++) TN_TRY(tn_trainer_set(trainer, common[i]));
    TN_TRY(tn_trainer_set(trainer, workloads[trial->workload].model));
    TN_TRY(tn_trainer_set(trainer, workloads[trial->workload].data));
    if (trial->workload == TN_ON_PROMPTS) TN_TRY(use_prompts(trainer, trial));
    if (subject->found->about.flags & TN_GATHERS_ROWS) TN_TRY(tn_trainer_set(trainer, "micro_batch_size=auto"));
    TN_TRY(cast(arena, tree, subject));
    TN_TRY(subject->adjust(trainer, subject->context, error));
    if (trial->variation == TN_RECOMPUTED) TN_TRY(tn_trainer_set(trainer, "gradient_checkpointing=true"));
    if (trial->variation == TN_SPLIT_OTHERWISE) TN_TRY(tn_trainer_set(trainer, "micro_batch_size=1"));
    if (trial->variation == TN_CHECKING_OWN_OPS) {
        TN_TRY(tn_trainer_set(trainer, "max_steps=1"));
        tn_trainer_check_own_ops(trainer);
    }
    TN_TRY(tn_trainer_add_plugin_file(trainer, subject->found->path, subject->catalog));
    return put_text(arena, tree, "output_dir", trial->folder, true) ? TN_OK : TN_FAILED;
}
