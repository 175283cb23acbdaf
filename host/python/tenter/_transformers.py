"""What a script brings from transformers.

The core never runs PyTorch's code, so whatever would take effect only there is refused, with what to use instead. A
model gets the weights that a run has exported.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _abi
from ._call import BadInput, Error
from ._core import installed

# By the arguments of transformers' Trainer, and the methods that its subclasses override.
_INSTEAD = {
    name: advice
    for names, advice in {
        "compute_metrics preprocess_logits_for_metrics prediction_step evaluation_loop": (
            'for accuracy and perplexity, put hooks=["metric"] into args; for a figure of your own, call '
            "trainer.add_metric in a callback's after_criterion"
        ),
        "data_collator": "Tenter pads each batch and makes its labels; to change a batch, give a data_process_func",
        "compute_loss compute_loss_func": "change the loss in a callback's after_criterion",
        "training_step": "use a SchedulerHook",
        "optimizers optimizer_cls_and_kwargs create_optimizer create_scheduler create_optimizer_and_scheduler": (
            "put optim and lr_scheduler into args"
        ),
        "get_train_dataloader get_eval_dataloader _get_train_sampler": "choose samples with a plugin's table sampler/1",
        "model_init": "give the model itself",
        "peft_config": 'put hooks=[{"lora": {...}}] into args',
        "formatting_func": "apply it to the records first",
    }.items()
    for name in names.split()
}


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Those that Tenter's Trainer lacks. One of transformers' may be None."""
    for name, value in arguments.items():
        if name not in _INSTEAD or value is not None:
            raise TypeError(f"Trainer takes no {name}: {_INSTEAD.get(name, 'settings go into TrainingArguments')}")


def check_members(trainer: object) -> None:
    for name, advice in _INSTEAD.items():
        if getattr(trainer, name, None) is not None:
            raise TypeError(f"{type(trainer).__name__}.{name} would never be used: {advice}")


def check_model(model: Any, training: bool) -> None:
    """The core gets only what save_pretrained writes."""
    if hasattr(model, "peft_config"):
        raise TypeError("for an adapter, give the Trainer the base model, and hooks=[{'lora': {...}}] in args")
    for name, module in model.named_modules():
        for function in (module.forward, *module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            if str(function.__module__).partition(".")[0] not in ("torch", "transformers", "accelerate"):
                raise BadInput(
                    f"{name or type(model).__name__} has a forward method or hook from {function.__module__}, which "
                    "Tenter would not run; change activations in a callback's after_layer, or give the model's folder"
                )
    frozen = [name for name, parameter in model.named_parameters() if not parameter.requires_grad]
    if training and frozen:
        raise BadInput(
            f"the model's {frozen[0]} has requires_grad=False, which Tenter does not read; call "
            f'model.requires_grad_(True), and put hooks=[{{"freeze": {{"patterns": ["{frozen[0]}"]}}}}] into args'
        )


def _copy(model: Any, folder: str | Path) -> None:
    """transformers reads the folder, since only it knows how a model's names on disk differ from those in memory."""
    trained, report = type(model).from_pretrained(folder, output_loading_info=True)
    if report["missing_keys"]:
        raise Error(f"the trained model, in {folder}, has another head than {type(model).__name__}, which is unchanged")
    if getattr(trained.config, "vocab_size", None) != getattr(model.config, "vocab_size", None):
        model.resize_token_embeddings(trained.config.vocab_size, mean_resizing=False)
    own = model.state_dict(keep_vars=True)
    for name, values in trained.state_dict().items():
        if own[name].shape == values.shape:
            own[name].data.copy_(values)
        else:  # a classifier's head, for the data's labels
            own[name].data = values.to(own[name])
    for key in ("id2label", "label2id", "problem_type", "eos_token_id", "pad_token_id"):
        if hasattr(trained.config, key):
            setattr(model.config, key, getattr(trained.config, key))
    if hasattr(model, "num_labels"):
        model.num_labels = trained.num_labels
    if hasattr(trained, "generation_config"):
        model.generation_config = trained.generation_config


def load_into(model: Any, product: Path) -> None:
    """An adapter is merged into the weights."""
    import subprocess
    import tempfile

    if product.name != "adapter":
        return _copy(model, product)
    with tempfile.TemporaryDirectory(dir=product.parent, prefix=".merged-") as scratch:
        merged = Path(scratch, "model")
        command: list[str | Path] = [installed(_abi.TO_PROGRAM, "../../host"), "export", product, merged]
        done = subprocess.run(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"TENTER_ALONE": "1"})
        if done.returncode:
            raise Error(f"the adapter is in {product}, but cannot be merged into the model: {done.stderr}")
        _copy(model, merged)
