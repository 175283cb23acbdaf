# The run in out/ was stopped by a signal after step 3. unbroken.jsonl is the log of the same run left alone.
model:
  {model_type: llama, task: causal-lm, num_hidden_layers: 1, hidden_size: 4, intermediate_size: 6,
   num_attention_heads: 1, initializer_range: 0.5}
tokenizer: chars
train_dataset: {path: train.jsonl, seq_len: 32, columns: {text: line}, packing: true, packing_strategy: bfd}
eval_dataset: {held: {path: held.jsonl}}
eval_on_start: true
batch_size: 3
micro_batch_size: 2
criterion: {focal: {gamma: 1}}
optim: adafactor
learning_rate: 0.03
warmup_ratio: 0.25
max_steps: 8
device: cpu
data_parallelism: {zero_stage: 0, hybrid_sharding: false}
cache_dir: cache
logging_steps: 0.25
eval_steps: 4
save_only_model: false
async_save: false
max_shard_size: 450B
default_hooks: false
