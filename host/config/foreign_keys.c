#include "host/config/foreign_keys.h"

#include "host/base/scalar.h"
#include "host/base/words.h"

static const struct {
    const char *keys, *advice;
} foreign[] = {
    {"per_device_train_batch_size|train_batch_size",
     "write batch_size for the samples in a whole step, and micro_batch_size for those in one pass"},
    {"gradient_accumulation_steps",
     "write batch_size for the samples in a whole step and micro_batch_size for those in one pass; their ratio is the "
     "accumulation"},
    {"per_device_eval_batch_size|eval_batch_size", "evaluation uses batch_size and micro_batch_size"},
    {"bf16", "write mixed_precision: {bf16: true}"},
    {"fp16", "write mixed_precision: {fp16: true}"},
    {"lr_scheduler_type", "write lr_scheduler: constant, linear or cosine"},
    {"lr", "write learning_rate"},
    {"chat_template_path", "write chat_template"},
    {"epochs|num_epochs", "write num_train_epochs"},
    {"optimizer", "write optim"},
    {"label_smoothing_factor", "write criterion: {cross-entropy: {label_smoothing: 0.1}}"},
    {"eval_strategy|evaluation_strategy", "write eval_steps, or leave it out to evaluate after each epoch"},
    {"logging_strategy", "write logging_steps"},
    {"save_strategy", "write save_steps"},
    {"resume_from_checkpoint", "pass --resume"},
    {"load_best_model_at_end|metric_for_best_model|greater_is_better", "write hooks: [{keep-best: {metric: loss}}]"},
    {"report_to|logging_dir", "write hooks: [tensorboard]"},
    {"max_seq_length|max_length|block_size|packing", "write seq_len or packing in train_dataset"},
    {"dataloader_*", "data is always read ahead, and a short last batch is kept"},
    {"torch_compile", "kernels are compiled already; leave it out"},
    {"overwrite_output_dir", "pass --overwrite"},
    {"model_name_or_path", "write model: {path: FOLDER}"},
    {"use_cpu|no_cuda", "write device: cpu"},
    {"fsdp|fsdp_config|deepspeed", "write data_parallelism: {zero_stage: 3}"},
    {"data_seed", "write seed"},
    {"disable_tqdm", "pass --no-hook progress, or write default_hooks: false"},
    {"callbacks", "write hooks"},
};

tn_status tn_refuse_foreign_keys(const tn_node *tree, tn_error *error) {
    for (const tn_node *node = tree->first; node; node = node->next)
        for (int64_t i = 0; i < TN_COUNT(foreign); i++)
            if (tn_word_in(node->key, foreign[i].keys))
                return tn_refuse(error, "%s: unknown key \"%s\": %s", node->origin.place, node->key, foreign[i].advice);
    const tn_node *optimizer = tn_node_find(tree, "optim");
    if (optimizer && optimizer->text && tn_word_in(optimizer->text, "adamw_torch*|adamw_hf|adamw_apex_fused"))
        return tn_refuse(error, "%s: for \"%s\", write optim: adamw", optimizer->origin.place, optimizer->text);
    return TN_OK;
}
