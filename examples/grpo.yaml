# Teaches a small chat model to answer a sum correctly within a few tokens. See docs/preferences.md.
#   hf download HuggingFaceTB/SmolLM2-135M-Instruct
#   examples/make-sums
#   build/host/host train examples/grpo.yaml
model: {path: HuggingFaceTB/SmolLM2-135M-Instruct}
train_dataset: {path: ../out/sums.jsonl}
eval_dataset: {path: ../out/sums-eval.jsonl}
schedule: {grpo: {num_generations: 8, num_generations_eval: 2, max_completion_length: 10}}
batch_size: 4
max_steps: 30
learning_rate: 3e-4
eval_on_start: true
eval_steps: 10
logging_steps: 5
output_dir: ../out/grpo
hooks:
  - lora: {r: 8, lora_alpha: 16}
  - reward-answer: {pattern: '\d+'}
