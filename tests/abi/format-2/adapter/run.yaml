# The run in out/ was stopped by a signal after step 3. unbroken.jsonl is the log of the same run left alone.
model: {path: ../shards/out/checkpoints/step-3}
train_dataset: {path: ../shards/train.jsonl, seq_len: 32, columns: {text: line}}
frozen_dtype: fp32
batch_size: 5
micro_batch_size: 3
optim: adamw
adam_epsilon: 1e-3
learning_rate: 0.03
max_steps: 8
device: cpu
cache_dir: cache
logging_steps: 2
default_hooks: false
hooks:
  - lora: {r: 2, lora_alpha: 4, lora_dropout: 0.1, target_modules: [q_proj, down_proj]}
