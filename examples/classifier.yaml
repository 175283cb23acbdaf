# Fine-tunes a text classifier on a CSV file with the columns "text" and "label". See docs/models.md.
#   build/host/host train examples/classifier.yaml --set model.path=distilbert --set train_dataset.path=lines.csv
model: {path: distilbert, task: sequence-classification}
train_dataset: {path: lines.csv, seq_len: 128}
eval_fraction: 0.2
shuffle_holdout: true
batch_size: 16
num_train_epochs: 2
learning_rate: 5.0e-5
lr_scheduler: linear
weight_decay: 0.01
output_dir: ../out/classifier
hooks:
  - metric
  - keep-best: {metric: f1}
