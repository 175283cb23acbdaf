# Written by Tenter: this run's resolved settings, and exactly the plugins that ran.
shuffle: true
batch_size: 3
micro_batch_size: 2
learning_rate: 0.03
min_learning_rate: 0.0
warmup_steps: 0
warmup_ratio: 0.25
adam_beta1: 0.9
adam_beta2: 0.999
adam_epsilon: 1.0e-08
weight_decay: 0.0
max_grad_norm: 1.0
num_train_epochs: 1.0
max_steps: 8
eval_steps: 4
eval_on_start: true
logging_steps: 0.25
save_steps: 500
save_total_limit: 2
async_save: "false"
max_shard_size: 450B
seed: 42
output_dir: /tmp/tenter/shards/out
cache_dir: /tmp/tenter/shards/cache
device: cpu
mixed_precision: {bf16: false, initial_scale: 65536.0, growth_interval: 1000, hysteresis: 2}
gradient_checkpointing: false
fusion: {optim: true, model: true}
collective_timeout: 1800.0
default_hooks: false
tokenizer: chars
plugin_dirs:
- /tmp/tenter/plugins
model: {model_type: llama, vocab_size: 20, hidden_size: 4, intermediate_size: 6, num_hidden_layers: 1, num_attention_heads: 1,
  num_key_value_heads: 1, head_dim: 4, max_position_embeddings: 2048, rms_norm_eps: 1.0e-06, attention_dropout: 0.0,
  initializer_range: 0.5, tie_word_embeddings: false, hidden_act: silu, sliding_window: null, max_window_layers: 0,
  rope_theta: 10000.0, rope_parameters: {rope_type: default, rope_theta: 10000.0}, task: causal-lm}
train_dataset: {type: jsonl, path: [/tmp/tenter/shards/train.jsonl], seq_len: 32, packing: true, packing_strategy: bfd,
  columns: {text: line}}
eval_dataset: {held: {type: jsonl, path: [/tmp/tenter/shards/held.jsonl], seq_len: 1024, packing: false}}
optim: {adafactor: {decay_rate: -0.8, clip_threshold: 1.0, eps: 1.0e-30}}
lr_scheduler: constant
schedule: accumulate
split: split-even
criterion: {focal: {gamma: 1.0}}
hooks:
- stop
