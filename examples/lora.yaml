# Trains a LoRA adapter for a chat model on a JSONL file of conversations. See docs/lora.md.
#   build/host/host train examples/lora.yaml --set model.path=smollm2 --set train_dataset.path=chats.jsonl
model: {path: smollm2}
train_dataset: {type: jsonl, path: chats.jsonl, seq_len: 1024}
eval_fraction: 0.05
batch_size: 8
num_train_epochs: 3
learning_rate: 3e-4
lr_scheduler: cosine
warmup_steps: 5
# For a model of billions of parameters, add these two:
# frozen_dtype: nf4
# gradient_checkpointing: true
output_dir: ../out/lora
hooks:
  - lora: {r: 16, lora_alpha: 32, target_modules: all-linear}
  - metric
  - keep-best
