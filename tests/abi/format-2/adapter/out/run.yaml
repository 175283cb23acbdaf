# Written by Tenter: this run's resolved settings, and exactly the plugins that ran.
shuffle: true
batch_size: 5
micro_batch_size: 3
learning_rate: 0.03
min_learning_rate: 0.0
warmup_steps: 0
adam_beta1: 0.9
adam_beta2: 0.999
adam_epsilon: 0.001
weight_decay: 0.0
max_grad_norm: 1.0
num_train_epochs: 1.0
max_steps: 8
logging_steps: 2
save_steps: 500
save_total_limit: 2
seed: 42
output_dir: /tmp/tenter/adapter/out
cache_dir: /tmp/tenter/adapter/cache
device: cpu
mixed_precision: {bf16: false, initial_scale: 65536.0, growth_interval: 1000, hysteresis: 2}
frozen_dtype: fp32
gradient_checkpointing: false
fusion: {optim: true, model: true}
collective_timeout: 1800.0
default_hooks: false
plugin_dirs:
- /tmp/tenter/plugins
model: {path: /tmp/tenter/shards/out/checkpoints/step-3}
train_dataset: {type: jsonl, path: [/tmp/tenter/shards/train.jsonl], seq_len: 32, packing: false, columns: {text: line}}
optim: adamw
lr_scheduler: constant
schedule: accumulate
split: split-even
criterion: {cross-entropy: {label_smoothing: 0.0}}
hooks:
- {lora: {r: 2, lora_alpha: 4.0, lora_dropout: 0.1, use_rslora: false, use_dora: false, bias: none, target_modules: [
      q_proj, down_proj]}}
- stop
