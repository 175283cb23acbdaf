"""The shipped optimizers and criteria, the newer ops and the examples that use them, against PyTorch or the paper."""

import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from support import arrays, pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.examples import with_examples
from support.samples import LLAMA, VIT, ids, image_run, images, ragged, text_run

STEPS = 6


def counted(model, batch):
    labels = batch["labels"][:, 1:]
    return model(batch["input_ids"]).logits[:, :-1][labels != -100], labels[labels != -100]


def text_loss(model, batch):
    return functional.cross_entropy(*counted(model, batch))


def follow(ours, model, fields, loss_of, step_of, tolerance=TOLERANCE):
    """`loss_of` may leave gradients of its own, and give a number."""
    losses = []
    for step in range(STEPS):
        model.zero_grad()
        loss = loss_of(model, {name: values[step % 3 * 4 :][:4] for name, values in pytorch.tensors(fields).items()})
        if loss.requires_grad:
            loss.backward()
        losses.append(loss.item())
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        with torch.no_grad():
            step_of(step + 1)
    np.testing.assert_allclose(ours.column("loss"), losses, rtol=tolerance)


def sgd(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return lambda step: optimizer.step()


def compare(work, settings, loss_of=text_loss, stepper=sgd, config=LLAMA, fields=None, tolerance=TOLERANCE):
    model = pytorch.new_model(config | ({"image_size": 6, "num_channels": 2} if config is VIT else {})).train()
    model.save_pretrained(source := work.path("-model"))
    run_of, fields = (text_run, fields or ragged(12, 9)) if config is LLAMA else (image_run, fields or images(12))
    usual = run_of(work, fields, model={"path": str(source)}, batch_size=4, max_steps=STEPS, micro_batch_size=3)
    ours = work.train(with_examples(usual | settings))
    follow(ours, model, fields, loss_of, stepper(model), tolerance)
    assert_same_weights(ours.weights(), pytorch.saved_weights(model, work.path("-trained")), tolerance)


def decay_of(p):
    return 0.5 * (p.dim() > 1)


RATE = 1e-3
ADAPTIVE = {"learning_rate": RATE, "weight_decay": 0.5, "adam_epsilon": 1e-3}


def test_adafactor(work):
    def stepper(model):
        groups = [{"params": [p], "weight_decay": decay_of(p)} for p in model.parameters()]
        optimizer = transformers.Adafactor(groups, lr=RATE, scale_parameter=False, relative_step=False)
        return lambda step: optimizer.step()

    compare(work, ADAPTIVE | {"optim": "adafactor"}, stepper=stepper)


def test_lion(work):
    def stepper(model):
        means = {p: torch.zeros_like(p) for p in model.parameters()}

        def step(_):
            for p, mean in means.items():
                p -= RATE * (decay_of(p) * p + (0.9 * mean + 0.1 * p.grad).sign())
                mean.lerp_(p.grad, 0.01)

        return step

    compare(work, ADAPTIVE | {"optim": "lion"}, stepper=stepper)


def test_adamw_8bit_rounds_its_moments_to_the_levels_of_bitsandbytes(work):
    from bitsandbytes.functional import create_dynamic_map

    def rounded(values, levels):
        blocks = functional.pad(values.flatten(), (0, -values.numel() % 256)).view(-1, 256)
        scales = blocks.abs().amax(1, keepdim=True).clamp(min=1e-38)
        nearest = levels[((blocks / scales)[..., None] - levels).abs().argmin(-1)]
        return (nearest * scales).flatten()[: values.numel()].view_as(values)

    def stepper(model):
        optimizer = pytorch.optimizer_for(model, ADAPTIVE | {"optim": "adamw"})

        def step(_):
            optimizer.step()
            for p, state in optimizer.state.items():
                if p.numel() >= 100 and p is not model.model.embed_tokens.weight:
                    state["exp_avg"] = rounded(state["exp_avg"], create_dynamic_map(signed=True))
                    state["exp_avg_sq"] = rounded(state["exp_avg_sq"], create_dynamic_map(signed=False))

        return step

    compare(work, ADAPTIVE | {"optim": {"adamw-8bit": {"min_8bit_size": 100}}}, stepper=stepper)


def test_galore_is_adam_along_the_first_singular_vectors(work):
    """The directions are found once, since the sign of a singular vector is anyone's choice."""

    def stepper(model):
        matrices = {p: {} for p in model.model.layers.parameters() if p.dim() == 2}
        rest = [{"params": [p], "weight_decay": decay_of(p)} for p in model.parameters() if p not in matrices]
        optimizer = torch.optim.AdamW(rest, RATE, eps=1e-3)

        def step(count):
            optimizer.step()
            for p, state in matrices.items():
                turn = torch.t if p.shape[0] >= p.shape[1] else torch.clone
                low = state.setdefault("p", torch.linalg.svd(turn(p.grad))[0][:, :2]).T @ turn(p.grad)
                state["m"] = 0.9 * state.get("m", 0) + 0.1 * low
                state["v"] = 0.999 * state.get("v", 0) + 0.001 * low**2
                size = RATE * 0.25 * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
                p -= size * turn(state["p"] @ (state["m"] / (state["v"].sqrt() + 1e-3)))
                p *= 1 - RATE * 0.5

        return step

    compare(work, ADAPTIVE | {"optim": {"galore": {"rank": 2, "iterations": 300}}}, stepper=stepper)


def test_focal(work):
    alpha = torch.linspace(0.5, 2, 23)

    def loss_of(model, batch):
        logits, labels = counted(model, batch)
        each = functional.cross_entropy(logits, labels, reduction="none")
        return (alpha[labels] * (1 - (-each).exp()) ** 1.5 * each).mean()

    compare(work, {"criterion": {"focal": {"gamma": 1.5, "alpha": alpha.tolist()}}}, loss_of)


@pytest.mark.parametrize(
    ("criterion", "function"),
    [
        ("mse", functional.mse_loss),
        ({"bce": {"pos_weight": 3}}, torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0))),
    ],
)
def test_a_loss_against_numbers(work, criterion, function):
    fields = {
        "pixel_values": images(12)["pixel_values"],
        "targets": np.random.default_rng(0).random((12, 5), np.float32),
    }

    def loss_of(model, batch):
        return function(model(batch["pixel_values"]).logits, batch["targets"])

    compare(work, {"criterion": criterion}, loss_of, config=VIT, fields=fields)


def test_fgsm(work):
    def loss_of(model, batch):
        pixels = batch["pixel_values"].requires_grad_()
        (gradient,) = torch.autograd.grad(model(pixels, labels=batch["labels"]).loss, pixels)
        return model(pixels.detach() + 0.1 * gradient.sign(), labels=batch["labels"]).loss

    compare(work, {"schedule": {"fgsm": {"epsilon": 0.1}}}, loss_of, config=VIT)


def test_dp_sgd_without_noise(work):
    def loss_of(model, batch):
        totals = [torch.zeros_like(p) for p in model.parameters()]
        for row in range(4):
            loss = text_loss(model, {name: values[row : row + 1] for name, values in batch.items()})
            gradients = torch.autograd.grad(loss, list(model.parameters()))
            factor = min(1, 2.5 / torch.cat([g.flatten() for g in gradients]).norm())
            totals = [total + factor * g / 4 for total, g in zip(totals, gradients, strict=True)]
        for p, total in zip(model.parameters(), totals, strict=True):
            p.grad = total
        return text_loss(model, batch).detach()

    schedule = {"dp-sgd": {"max_grad_norm": 2.5, "noise_multiplier": 0}}
    compare(work, {"schedule": schedule, "micro_batch_size": 1}, loss_of)


def test_contrastive(work):
    def loss_of(model, batch):
        z, own = functional.normalize(model(batch["pixel_values"]).logits), torch.eye(4, dtype=torch.bool)
        log_p = (z @ z.T / 0.5).masked_fill(own, -torch.inf).log_softmax(1).masked_fill(own, 0)
        positives = (batch["labels"][:, None] == batch["labels"]) & ~own
        return -((log_p * positives).sum(1) / positives.sum(1).clamp(min=1)).mean()

    fields = images(12) | {"labels": np.array([0, 1, 0, 0, 4, 4, 2, 2, 3, 1, 3, 2])}
    settings = {"criterion": {"contrastive": {"temperature": 0.5}}, "micro_batch_size": "auto"}
    compare(work, settings, loss_of, config=VIT, fields=fields)


def elementwise(x, batch):
    positive, waves = x.abs() + 0.5, x.sin() - x.cos()
    terms = [positive.log(), positive.sqrt(), x.tanh(), x.sigmoid(), functional.softplus(x), x.clamp(-0.2, 0.3)]
    terms += [x.maximum(waves), x.minimum(positive), waves / positive, x.sign() * x.exp().round(), x * (x > waves)]
    return 1 + sum(term / (i + 1) for i, term in enumerate(terms))


def axes(x, batch):
    return (x.mean(1, keepdim=True) * x.amax(-1, keepdim=True)) @ x.mT + x.sum(2, keepdim=True)


def routing(x, batch):
    best, places = x.topk(2)
    return torch.zeros(x.shape[2]).index_add(0, places.flatten(), (best * x.softmax(-1).gather(-1, places)).flatten())


def attention(x, batch):
    q, k = (part.unflatten(-1, (2, 4)).transpose(1, 2) for part in (x[..., :8], x[..., 8:16]))
    scores = 0.25 * (q @ k.mT / 2 / 0.25).tanh() + 0.05 * batch["input_ids"][:, None, None]
    return scores.masked_fill(batch["attention_mask"][:, None, None] == 0, -torch.inf).softmax(-1) @ q


@pytest.mark.parametrize("formula", [elementwise, axes, routing, attention])
def test_ops_and_their_derivatives(work, formula):
    fields = {"input_ids": ids(12), "labels": ids(12), "attention_mask": np.ones((12, 9), np.int64)}
    fields["attention_mask"][1::2, 6:] = 0
    fields["labels"][1::2, 6:] = -100

    def loss_of(model, batch):
        logits, labels = counted(model, batch)
        term = formula(model(batch["input_ids"]).logits, batch).square().sum()
        return functional.cross_entropy(logits, labels) + 0.01 * term / len(labels)

    settings = {"criterion": {"calculator": {"formula": formula.__name__}}, "micro_batch_size": 4}
    compare(work, settings, loss_of, fields=fields)


def test_a_convolution_and_a_pool_with_uneven_windows(work):
    def loss_of(model, batch):
        x = model(batch["input_ids"]).logits
        y = functional.conv2d(x[:, None], x[0, 0, :12].view(2, 1, 2, 3), x[0, 0, 12:14], (1, 2), (2, 1))
        term = functional.max_pool2d(y, 2, (2, 1), (0, 1)).square().sum()
        return text_loss(model, batch) + 0.01 * term / batch["labels"][:, 1:].numel()

    settings = {"criterion": {"calculator": {"formula": "windows"}}, "micro_batch_size": "auto"}
    compare(work, settings, loss_of, fields={"input_ids": ids(12), "labels": ids(12)})


def test_a_loss_that_a_recomputed_layer_adds(work):
    def loss_of(model, batch):
        hidden = model(batch["input_ids"], output_hidden_states=True).hidden_states[1]
        return text_loss(model, batch) + 0.01 * hidden.square().sum() / batch["labels"][:, 1:].numel()

    settings = {"hooks": [{"trickster": {"trick": "add_loss"}}], "gradient_checkpointing": True}
    compare(work, settings, loss_of, fields={"input_ids": ids(12), "labels": ids(12)})


def test_prompt_tuning(work):
    import peft

    model, fields = pytorch.new_model(LLAMA), ragged(12, 9)
    model.save_pretrained(source := work.path("-model"))
    hooks = [{"prompt-tuning": {"num_virtual_tokens": 3}}]
    settings = with_examples(text_run(work, fields, model={"path": str(source)}, batch_size=4, hooks=hooks))
    (start,) = work.train(settings | {"max_steps": 0}).weights().values()
    ours = work.train(settings | {"max_steps": STEPS})
    tuned = peft.get_peft_model(model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    (prompt,) = (p for p in tuned.parameters() if p.requires_grad)
    prompt.data = torch.from_numpy(start.copy())

    def loss_of(tuned, batch):
        labels = batch["labels"].clone()
        labels[:, 0] = -100  # a text's first token is not a label in Tenter
        return tuned(batch["input_ids"], labels=labels).loss

    follow(ours, tuned, fields, loss_of, sgd(tuned))
    assert_same_weights({"prompt": next(iter(ours.weights().values()))}, {"prompt": prompt.detach().numpy()})


def test_a_convolutional_net_with_batch_norm(work):
    fields = images(12)
    settings = with_examples(image_run(work, fields, model={"model_type": "convnet", "hidden_size": 7}, batch_size=4))
    settings["micro_batch_size"] = "auto"
    start = arrays.load(work.train(settings | {"max_steps": 0}).output / "model/model.safetensors")
    nn = torch.nn
    stem = nn.ModuleDict({"conv": nn.Conv2d(2, 7, 3, padding=1), "norm": nn.BatchNorm2d(7)})
    model = nn.ModuleDict({"stem": stem, "head": nn.ModuleDict({"linear": nn.Linear(7, 5)})})
    model.load_state_dict(pytorch.tensors(start))

    def loss_of(model, batch):
        x = functional.max_pool2d(stem.norm(stem.conv(batch["pixel_values"])).relu(), 2).mean((2, 3))
        return functional.cross_entropy(model.head.linear(x), batch["labels"])

    follow(ours := work.train(settings | {"max_steps": STEPS}), model, fields, loss_of, sgd(model))
    assert_same_weights(ours.weights(), {name: values.numpy() for name, values in model.state_dict().items()})
