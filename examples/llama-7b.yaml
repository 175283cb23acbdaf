# A 7B Llama on 1,024 GPUs, with random tokens standing in for data. To see what each would hold and send:
#   host plan examples/llama-7b.yaml --ranks 1024
model: {model_type: llama, vocab_size: 32000, max_position_embeddings: 4096}
train_dataset: {type: synthetic, classes: 32000, seq_len: 4096}
batch_size: 1024
micro_batch_size: 1
learning_rate: 3e-4
lr_scheduler: cosine
warmup_steps: 100
weight_decay: 0.1
mixed_precision: {bf16: true}
data_parallelism: {zero_stage: 1}
tensor_parallelism: {parallel_size: 4, sequence_parallel: true}
pipeline_parallelism: {parallel_size: 4}
output_dir: ../out/llama-7b
