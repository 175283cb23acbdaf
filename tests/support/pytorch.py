"""The same training in PyTorch and transformers, to compare with."""

import numpy as np
import torch
import transformers

from support import arrays

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# The default attention leaves out Gemma 2's cap on the scores, and the default experts take no awkward sizes.
EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}


def model_class(model_type):
    images = model_type in ("vit", "resnet")
    return transformers.AutoModelForImageClassification if images else transformers.AutoModelForCausalLM


def new_model(config, kind=None):
    """With no parameter left at 0 or 1, where a mistake would not show."""
    torch.manual_seed(0)
    model = (kind or model_class(config["model_type"])).from_config(transformers.AutoConfig.for_model(**config))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def load(folder, kind=None, **options):
    """Fails if a weight is missing, left over or of the wrong shape."""
    kind = kind or model_class(transformers.AutoConfig.from_pretrained(folder).model_type)
    model, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def saved_weights(model, folder):
    model.save_pretrained(folder)
    return arrays.load(folder / "model.safetensors")


def tensors(fields):
    return {name: torch.from_numpy(np.array(values)) for name, values in fields.items()}


def optimizer_for(model, settings):
    decay = settings.get("weight_decay", 0)
    groups = [{"params": [p], "weight_decay": decay if p.dim() > 1 else 0} for p in model.parameters()]
    choice = settings["optim"]
    ((name, options),) = choice.items() if isinstance(choice, dict) else [(choice, {})]
    if name != "sgd":
        options = {"betas": (0.9, settings.get("adam_beta2", 0.999)), "eps": settings.get("adam_epsilon", 1e-8)}
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
    return kind(groups, lr=settings["learning_rate"], **options)


def train(model, fields, settings, after_step=lambda model: None):
    """Follows a run file's settings, without shuffling, and gives the columns of its log."""
    optimizer, steps, size = optimizer_for(model, settings), settings["max_steps"], settings["batch_size"]
    name = settings.get("lr_scheduler", "constant").replace("constant", "constant_with_warmup")
    schedule = transformers.get_scheduler(name, optimizer, settings.get("warmup_steps", 0), steps)
    data, starts = tensors(fields), range(0, len(fields["labels"]), size)
    log = {"loss": [], "grad_norm": [], "learning_rate": []}
    model.train()
    for step in range(steps):
        start = starts[step % len(starts)]
        loss = model(**{name: values[start : start + size] for name, values in data.items()}).loss
        loss.backward()
        # In fp32, PyTorch's own norm of a real embedding's gradient is too small by a part in ten thousand.
        norm = sum(p.grad.double().square().sum() for p in model.parameters() if p.grad is not None).sqrt().float()
        torch.nn.utils.clip_grads_with_norm_(model.parameters(), settings.get("max_grad_norm", 1) or torch.inf, norm)
        for key, value in zip(log, (loss.item(), norm.item(), schedule.get_last_lr()[0]), strict=True):
            log[key].append(value)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        after_step(model)
    return log
