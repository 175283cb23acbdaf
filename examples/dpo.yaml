# Tunes a chat model on pairs of a chosen and a rejected answer, with a LoRA adapter. See docs/preferences.md.
#   build/host/host train examples/dpo.yaml --set model.path=smollm2 --set train_dataset.path=pairs.jsonl
model: {path: smollm2}
train_dataset: {path: pairs.jsonl, seq_len: 1024}
criterion: {dpo: {beta: 0.1, loss_type: sigmoid}}
eval_fraction: 0.05
batch_size: 8
num_train_epochs: 1
learning_rate: 5e-5
lr_scheduler: cosine
warmup_ratio: 0.1
output_dir: ../out/dpo
hooks:
  - lora: {r: 16, lora_alpha: 32}
