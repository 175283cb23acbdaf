"""The tensors of a Python hook: their ops, changes to them, and how long they last. As in test_python.py, no sanitized
library can be loaded."""

import re
import threading

import numpy as np
import pytest

from support.emulator import emulated, needs_toolkit
from support.examples import with_examples
from support.plugins import once
from support.python import assert_identical, example, hook, script, tenter, train
from support.samples import GPT2, text_run

pytestmark = once
SchedulerHook, ops = tenter.SchedulerHook, tenter.ops


def test_a_loss_term_trains_as_the_plugins_does_in_each_spelling(work):
    def term(loss):
        return 0.1 * (loss.outputs.log_sum_exp() ** 2 * loss.outputs.row_weights(loss.labels)).sum() / loss.weight

    def in_place(self, loss):
        loss += term(loss)

    def by_another_name(self, loss):
        total, extra = loss.sum, term(loss)
        loss += extra / 2
        total += extra * loss.weight / 2

    settings = text_run(work, micro_batch_size=2)
    theirs = work.train(with_examples(settings | {"hooks": [{"z-loss": {"weight": 0.1}}]}))
    ours = train(work, settings, callbacks=[example("z_loss.py")["ZLoss"](0.1)])
    assert ours.column("loss") == theirs.column("loss") != work.train(settings).column("loss")
    for method in (in_place, by_another_name, lambda self, scheduler, loss: sum([loss, term(loss)])):
        other = train(work, settings, callbacks=[hook(after_criterion=method)])
        np.testing.assert_allclose(other.column("grad_norm"), theirs.column("grad_norm"), rtol=1e-4)


def test_ops_and_operators_compute_what_numpy_does(work):
    def compute(self, outputs, trainer):
        x, a = outputs, outputs.numpy()
        row, matrix = np.linspace(1, 2, 23), np.eye(23, 4) + 1
        values, places = ops.top_k(x, 2)
        flat = x.reshape([45, 23])
        pairs = [
            (1 - x / 4 + row * x - x**2, 1 - a / 4 + row * a - a**2),
            (2 / (abs(-x) + 1) - row, 2 / (abs(a) + 1) - row),
            (x[1, ..., -3:], a[1, ..., -3:]),
            (x[:, 2:4].mean().reshape([1]), [a[:, 2:4].mean()]),
            (x.sum(1), a.sum(1)),
            (x.mean(dim=-1, keepdim=True), a.mean(-1, keepdims=True)),
            (x.softmax(dim=2), np.exp(a) / np.exp(a).sum(-1, keepdims=True)),
            ((x * 1e4).log_softmax(-1) / 1e4, a - np.logaddexp.reduce(a * 1e4, -1, keepdims=True) / 1e4),
            (x.reshape(-1, 23), a.reshape(-1, 23)),
            (flat @ matrix, a.reshape(45, 23) @ matrix),
            (x.permute([2, 0, 1]), a.transpose(2, 0, 1)),
            (values, -np.sort(-a)[..., :2]),
            (places, np.argsort(-a)[..., :2]),
            (ops.grouped_linear(flat, [matrix.T, 2 * matrix.T], [45, 0]), a.reshape(45, 23) @ matrix),
            (ops.attention(x, x, x, heads=1, causal=1)[:, 0], a[:, 0]),
            (ops.full([2], 7), [7, 7]),
        ]
        for ours, theirs in pairs:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        assert ops.total() is None and ops.uniform([3], trainer.random()).shape == (3,)
        assert str(x) == f"{x}" == str(a)
        assert ((x > 0) == (a > 0)).all()
        done.append(True)

    done = []
    train(work, text_run(work, max_steps=1), callbacks=[hook(after_forward=compute)])
    assert done


def test_an_operator_in_place_changes_the_run(work):
    def halve(self, outputs):
        outputs /= 2

    def ignore(self, inputs):
        labels = inputs["labels"]
        labels *= 0

    def forget(self, model):
        for parameter in model.parameters():
            gradient = parameter.grad
            gradient *= 0
            parameter.data *= 0
            parameter.data += 3

    def assign(self, inputs):
        inputs["labels"] = inputs["labels"].numpy() * 0

    settings = text_run(work, max_steps=2)
    ours = train(work, settings, callbacks=[hook(after_forward=halve, before_forward=ignore)])
    theirs = hook(after_forward=lambda self, outputs: outputs / 2, before_forward=assign)
    assert_identical(ours, train(work, settings, callbacks=[theirs]))
    needs = ["writes_gradients", "writes_parameters"]
    run = train(work, text_run(work, max_steps=1), callbacks=[hook(before_optimizer_step=forget, needs=needs)])
    assert all((values == 3).all() for values in run.weights().values())


def test_a_change_to_a_slice_is_made_to_the_whole(work):
    def change(labels):
        row = labels[0]
        row *= 0
        row[2:][:3] = 5
        assert row[1:3].tolist() == [0, 5]
        labels[1, 4] *= 0

    def on_tensor(self, inputs):
        change(inputs["labels"])

    def on_array(self, inputs):
        labels = inputs["labels"].numpy().copy()
        change(labels)
        inputs["labels"] = labels

    def fill(self, model):
        for parameter in model.parameters():
            parameter.data[...] = 3
            first = parameter.data[0]
            first += 1
            parameter.data[0] *= 2

    settings = text_run(work, max_steps=2)
    ours, theirs = (train(work, settings, callbacks=[hook(before_forward=it)]) for it in (on_tensor, on_array))
    assert_identical(ours, theirs)
    run = train(work, settings, callbacks=[hook(after_optimizer_step=fill, needs=["writes_parameters"])])
    assert all((values[0] == 8).all() and (values[1:] == 3).all() for values in run.weights().values())


def test_a_part_of_the_outputs_that_is_set_gets_no_gradient(work):
    def assign(self, outputs):
        outputs[..., :5] = 2

    kept, settings = np.arange(23) >= 5, text_run(work, max_steps=2)
    theirs = hook(after_forward=lambda self, outputs: outputs * kept + 2.0 * ~kept)
    assert_identical(
        train(work, settings, callbacks=[hook(after_forward=assign)]), train(work, settings, callbacks=[theirs])
    )


def test_a_change_that_would_be_lost_is_refused(work):
    lost = {
        "loss + float(term)": "no gradient",
        "term.item() + loss": "no gradient",
        "loss - term.numpy()": "no gradient",
        "term + 0.9 * loss - float(term)": "no gradient",
        "loss[...] + float(term)": "no gradient",
        "loss.sum[...] + float(term)": "no gradient",
        "loss += float(term)": "no gradient",
        "loss -= term.numpy()": "no gradient",
        "loss.sum += float(term)": "no gradient",
        "loss.sum = loss.sum + term.numpy()": "no gradient",
        "logits = loss.outputs; logits += 1": "can only look",
        "loss.outputs[0] = 1": "can only look",
        "row = loss.outputs[0]; row *= 2": "can only look",
        "(term * 2)[...] = 0": "a computed tensor cannot be changed",
        "outputs_row = outputs[0]; outputs_row *= 2": "cut off a tensor's gradient",
        "outputs[..., :2] *= 2": "cut off a tensor's gradient",
        "trainer.state.should_training_stop = True": "trainer.request",
        "trainer.args.learning_rate = 0": "only when it starts",
    }

    def attempt(trainer, **given):
        for line in [line for line in lost if line.startswith("outputs") == ("outputs" in given)]:
            with pytest.raises((TypeError, AttributeError, tenter.Error), match=lost.pop(line)):
                exec(line, given | {"trainer": trainer})

    def with_loss(self, trainer, loss):
        attempt(trainer, loss=loss, term=loss.outputs.mean())
        assert float(loss.add_number(1)) == pytest.approx(float(loss) + 1)

    with_outputs = hook(after_forward=lambda self, trainer, outputs: attempt(trainer, outputs=outputs))
    settings = text_run(work, max_steps=1)
    run = train(work, settings, callbacks=[with_outputs, hook(after_criterion=with_loss)])
    assert not lost
    assert_identical(run, train(work, settings))

    class Own(tenter.Trainer):
        def compute_loss(self, model, inputs): ...

    with pytest.raises(TypeError, match=r"Own\.compute_loss would never be used: .*after_criterion"):
        Own(args=tenter.TrainingArguments(work.path(), **settings)).train()


KEEPER = """
import numpy as np
class Keeper(SchedulerHook):
    kept = []
    def after_forward(self, scheduler, outputs):
        arrays = [np.from_dlpack(outputs), outputs.numpy(), np.asarray(scheduler.batch["labels"])]
        self.kept += [(array, array.copy()) for array in arrays]
        self.shared = np.shares_memory(arrays[0], arrays[1]), np.shares_memory(arrays[2], scheduler.batch["labels"])
        outputs[...] = scheduler.batch["labels"][...] = 0
with Trainer(args=args, callbacks=[keeper := Keeper()]) as trainer:
    trainer.train()
print(all(array.any() and (array == copy).all() for array, copy in keeper.kept), *keeper.shared)
"""


def test_arrays_share_the_hosts_memory_and_outlast_the_run(work):
    assert script(work, KEEPER, text_run(work, batch_size=10)).stdout == "True True True\n"


@needs_toolkit
def test_on_a_gpu_they_are_copies(work):
    run = script(work, KEEPER, text_run(work, max_steps=1, device="cuda"), env=emulated())
    assert run.stdout == "True False True\n"


def test_a_tensor_past_its_hook_raises_unless_it_is_kept(work):
    class Keeper(SchedulerHook):
        def after_layer(self, name, tensor, batch):
            if name.endswith("0"):
                self.stale, self.batch, self.kept, self.values = tensor, batch, tensor.keep(), tensor.numpy()

        def after_criterion(self, scheduler, loss):
            self.loss = loss
            for use in (self.stale.numpy, lambda: self.stale + 1, lambda: loss + self.stale, lambda: self.batch["x"]):
                pytest.raises(tenter.Error, use).match("outside the hook")
            other = threading.Thread(target=lambda: elsewhere.append(pytest.raises(tenter.Error, self.kept.numpy)))
            other.start()
            other.join()
            assert (self.kept.numpy() == self.values).all()
            loss += (self.kept**2).mean()

    keeper, elsewhere, settings = Keeper(), [], text_run(work, max_steps=1)
    assert train(work, settings, callbacks=[keeper]).column("grad_norm") != work.train(settings).column("grad_norm")
    for use in (keeper.kept.numpy, lambda: float(keeper.loss), lambda: ops.full([1], 0)):
        pytest.raises(tenter.Error, use)
    assert elsewhere and "has returned" in repr(keeper.kept) + repr(keeper.batch)


def test_arrays_that_are_dropped_give_their_memory_back(work, capfd):
    def peak(steps):
        look = hook(after_forward=lambda self, outputs: outputs.keep().numpy().sum() and None)
        train(work, text_run(work, model=GPT2 | {"vocab_size": 3000}, max_steps=steps), callbacks=[look])
        return re.search(r"memory +(\S+)", capfd.readouterr().err)[1]

    assert peak(2) == peak(12)
