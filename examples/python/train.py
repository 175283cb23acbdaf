"""Fine-tunes a language model on a list of records, with a callback and a function that changes each batch.

python train.py MODEL [OUTPUT_DIR]      MODEL is a folder or a hub name, such as HuggingFaceTB/SmolLM2-135M
"""

import sys
from typing import Any

from tenter import Callback, DataLoader, Model, Trainer, TrainingArguments


class Greeter(Callback):
    def on_train_start(self, model: Model, train_dataloader: DataLoader) -> None:
        print(f"{len(model.parameters())} tensors to train, on {len(train_dataloader)} batches")

    def on_log(self, figures: dict[str, Any]) -> None:
        print(figures)


def truncate(batch: dict[str, Any]) -> dict[str, Any]:
    return {name: values[:, :9] for name, values in batch.items()}


truncate.in_evaluation = True  # type: ignore[attr-defined]


rows = [{"text": f"{a} + {b} = {a + b}"} for a in range(8) for b in range(8)]
args = TrainingArguments(
    output_dir=sys.argv[2] if len(sys.argv) > 2 else "out",
    optim="adam",
    learning_rate=1e-3,
    batch_size=8,
    logging_steps=1,
    config={"data_parallelism": {"zero_1": True}, "mixed_precision": {"bf16": True}},
)
trainer = Trainer(
    model=sys.argv[1],
    args=args,
    train_dataset=rows[8:],
    eval_dataset=rows[:8],
    callbacks=[Greeter()],
    data_process_func=truncate,
)
trainer.train()
print(trainer.eval())
