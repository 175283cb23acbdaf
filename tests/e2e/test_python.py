"""The Python package, inside the tests' own process. That cannot load a sanitized library."""

import base64
import ctypes
import gc
import io
import json
import random
import re
import shutil
import signal
import sys
import threading

import numpy as np
import pytest

from support.emulator import emulated, needs_toolkit
from support.plugins import once
from support.preferences import CHAT_PROMPTS, PROMPTS, grpo_run
from support.python import assert_identical, example, hook, run_of, script, tenter, train, trainer
from support.samples import GPT2, VIT, image_run, images, ragged, text_run
from support.text import ADDED, FROM_DATA, NAMES, letters

pytestmark = once
Callback, SchedulerHook, ops = tenter.Callback, tenter.SchedulerHook, tenter.ops


def test_the_bindings_have_the_hosts_sizes_and_every_op(work):
    def look(self):
        owner = tenter._call.current().owner
        names = {"parameters/1": "tn_parameter_services", "data/1": "tn_data_services", "hooks/1": "tn_hook_services"}
        tables = [
            owner.host,
            owner.ops,
            owner.run,
            *(owner.service(k, getattr(tenter._abi, v)) for k, v in names.items()),
        ]
        sizes.extend((table.size, ctypes.sizeof(table)) for table in tables)

    sizes = []
    train(work, text_run(work, max_steps=1), callbacks=[hook(on_train_start=look)])
    assert len(sizes) == 6 and all(theirs == ours for theirs, ours in sizes)
    assert all(callable(getattr(ops, name)) for name, _ in tenter._abi.tn_ops._fields_[1:])


def test_hooks_fire_in_order_with_what_they_ask_for_and_change_nothing(work):
    class Greeter(Callback):
        def on_train_start(self, trainer, model, optim, train_dataloader, eval_dataloader):
            super().on_train_start(trainer)
            shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
            seen.append((trainer, shapes, optim.learning_rate, len(train_dataloader), eval_dataloader.samples))

        def on_log(self, logs):
            lines.append(logs)

        def on_train_end(self, *, model, trainer, unknown=3):
            seen.append((trainer.state.global_step, unknown, len(model.parameters())))

    class Internal(SchedulerHook):
        def before_forward(self, scheduler, inputs):
            order.append(("before_forward", sorted(inputs)))

        def after_forward(self, s, o):
            order.append(("after_forward", o.shape))

        def post_helper_func(self, scheduler, outputs, label):
            order.append(("post_helper_func", label.shape, label.dtype))

        def before_criterion(self, *arguments):
            order.append(("before_criterion", len(arguments)))

        def after_criterion(self, scheduler, loss):
            order.append(("after_criterion", pytest.approx(float(loss), rel=1e-6)))

        def before_backward(self, scheduler, outputs, outputs_grad):
            order.append(("before_backward", outputs_grad))

        def after_backward(self, **given):
            order.append(("after_backward", sorted(given)))

    seen, lines, order = [], [], []
    settings = text_run(work, eval_fraction=0.2, batch_size=4)
    made = trainer(work, settings, callbacks=[Greeter, Internal()])
    made.train()
    run = run_of(made)
    assert_identical(run, work.train(settings))
    assert lines == [json.loads(line) for line in (run.output / "metrics.jsonl").read_text().splitlines()]
    shapes = {name: values.shape for name, values in run.weights().items()}
    assert seen == [(made, shapes, 0.1, 2, 2), (4, 3, len(shapes))]
    assert order[:7] == [
        ("before_forward", ["attention_mask", "input_ids", "labels"]),
        ("after_forward", (4, 9, 23)),
        ("post_helper_func", (4, 9), "int64"),
        ("before_criterion", 3),
        ("after_criterion", run.column("loss")[0]),
        ("before_backward", None),
        ("after_backward", ["inputs_grad", "scheduler"]),
    ]
    assert made.eval() == run.lines("eval")[-1] and made.state.step == 4
    made.close()
    assert made.eval()["loss"] == run.lines("eval")[-1]["loss"]


def test_mixup_and_the_metric_hook_in_python_match_the_plugins(work):
    settings = image_run(work, eval_fraction=0.2, micro_batch_size=3)
    records = [{name: rows[i] for name, rows in images().items()} for i in range(10)]
    parts = {"callbacks": [example("metric.py")["SchedulerMetricHook"]()], "model": VIT, "train_dataset": records}
    bare = {key: value for key, value in settings.items() if key not in parts}
    ours = train(work, bare, data_process_func=example("mixup.py")["mixup"], **parts)
    assert_identical(ours, work.train(settings | {"hooks": ["mixup", "metric"]}))
    assert {"accuracy", "perplexity", "fwd", "cal_loss", "bwd"} <= ours.lines()[0].keys()


def test_a_hook_can_replace_outputs_edit_gradients_freeze_and_stop(work):
    class Meddler(Callback):
        needs = ("reads_parameters", "writes_gradients")

        def on_train_start(self, model):
            self.first, self.second, *_ = model.parameters()
            self.first.requires_grad = False
            self.start = {it.name: it.data.numpy() for it in (self.first, self.second)}

        def after_forward(self, outputs):
            return outputs * 0

        def before_optimizer_step(self, trainer):
            assert self.first.grad is None
            self.second.grad[0] = 1
            self.second.grad[1] = 2
            trainer.request("stop")

    meddler = Meddler()
    run = train(work, text_run(work, max_grad_norm=0), callbacks=[meddler])
    assert run.column("loss") == pytest.approx([np.log(23)])
    frozen, edited = (start - run.weights()[name] for name, start in meddler.start.items())
    assert not frozen.any() and not edited[2:].any()
    np.testing.assert_allclose(edited[:2], np.repeat([[0.1], [0.2]], 14, axis=1), rtol=1e-5)


def test_an_evaluation_is_of_the_present_data_and_after_ctrl_c_of_the_checkpoint(work):
    def interrupt(self, logs=None):
        seen.append(logs["step"])
        if len(seen) == 1:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    seen, rows = [], [{"input_ids": [1, 2, 3, index]} for index in range(8)]
    settings = {"model": GPT2, "max_steps": 4, "learning_rate": 0.01}
    made = trainer(work, settings, train_dataset=rows, eval_dataset=rows[:4], callbacks=[hook(on_log=interrupt)])
    with pytest.raises(KeyboardInterrupt):
        made.train()
    saved = {"path": made.args.output_dir / f"checkpoints/step-{made.state.step}"}
    assert made.eval() == trainer(work, {"model": saved}, eval_dataset=rows[:4]).eval()
    made.train(resume=True)
    assert made.eval()["step"] == 4 and made.eval(rows[:3])["samples"] == 3
    made.eval_dataset.pop(0)
    assert made.eval() == made.eval(rows[1:4]) != made.eval(rows[:3])


def test_a_data_process_func_may_edit_in_place_and_drop_a_field(work):
    def edit(batch):
        assert type(batch) is dict and all(type(values) is np.ndarray for values in batch.values())
        batch["labels"][:, :2] = -100
        del batch["attention_mask"]
        return batch

    fields = ragged()
    fields["labels"][:, 1:3] = -100  # they are shifted as they are read
    del fields["attention_mask"]
    whole = text_run(work, batch_size=10)  # so that its batches are views of the file
    assert_identical(train(work, whole, data_process_func=edit), work.train(text_run(work, fields, batch_size=10)))


def test_a_samples_random_numbers_do_not_depend_on_the_split_and_a_hook_can_add_to_the_export(work):
    class Masker(Callback):
        def process_micro_batch(self, batch, trainer):
            for row in range(len(batch["labels"])):
                batch["labels"][row, int(2 * trainer.random(batch, row).uniform())] = -100

        def on_export(self, folder, trainer):
            (folder / "seed").write_text(trainer.setting("seed"))

    one, other = (train(work, text_run(work, micro_batch_size=size), callbacks=[Masker()]) for size in (5, 2))
    assert one.column("loss") == pytest.approx(other.column("loss"), rel=1e-5)
    assert one.column("loss") != pytest.approx(work.train(text_run(work)).column("loss"), rel=1e-3)
    assert (one.output / "model/seed").read_text() == "42"


ON_TWO_THREADS = """
import threading
with Trainer(args=args) as trainer:
    (worker := threading.Thread(target=trainer.train)).start()
    worker.join()
    print(trainer.evaluate()["step"])
"""


@needs_toolkit
def test_a_trainer_keeps_its_card_on_another_thread(work):
    run = text_run(work, max_steps=1, device="cuda:1", eval_fraction=0.2)
    assert script(work, ON_TWO_THREADS, run, env=emulated(cards=2)).stdout == "1\n"


def test_an_exception_arrives_as_it_was_raised(work):
    class Own(Exception):
        pass

    def fail(self, trainer):
        if trainer.state.step == 2:
            raise Own("mine")

    ended = []
    with pytest.raises(Own) as caught:
        train(work, text_run(work), callbacks=[hook(after_backward=fail, teardown=lambda self: ended.append(1))])
    assert caught.traceback[-1].name == "fail" and ended == [1]
    assert "plugin Mine, in after_backward, at step 2" in caught.value.__notes__[0]
    with pytest.raises(tenter.Error, match=r"in after_forward, at step 1: .*\[5, 9, 23\]") as caught:
        train(work, text_run(work), callbacks=[hook(after_forward=lambda self, outputs: outputs + np.ones(7))])
    assert "<lambda>" in [entry.name for entry in caught.traceback]


def grouping(rows):
    def multiply(self, outputs):
        outputs.reshape(45, 23).grouped_linear([np.eye(23), np.eye(23)], rows)

    return {"callbacks": [hook(after_forward=multiply)]}


@pytest.mark.parametrize(
    ("parts", "kind", "message"),
    [
        ({"callbacks": [hook(on_step_end=lambda self: 0)]}, TypeError, "on_step_end is no hook.* on_batch_end"),
        ({"callbacks": [hook(on_log=lambda self, a, b: 0)]}, TypeError, "parameter a; it can ask for figures"),
        ({"callbacks": [object()]}, TypeError, "must derive from tenter.Callback"),
        ({"callbacks": [hook(after_forward=lambda self, outputs: outputs.numpy())]}, TypeError, "no gradient"),
        ({"callbacks": [hook(after_forward=lambda self, outputs: outputs.numpy(), needs=())]}, tenter.Error, "LOGITS"),
        ({"callbacks": [hook(after_criterion=lambda self, loss: loss.logsumexp)]}, AttributeError, "log_sum_exp"),
        (grouping([45]), tenter.Error, "an integer in host memory for each group's rows"),
        (grouping([45.0, 0.0]), tenter.Error, "an integer in host memory for each group's rows"),
        (grouping([40, 6]), tenter.BadInput, r"the groups' rows are not those of \[45, 23\]"),
        ({"callbacks": [hook(on_log=lambda self: (yield))]}, TypeError, "plain function"),
        ({"callbacks": [hook(on_log=lambda self, trainer: trainer.eval())]}, tenter.Error, "under way"),
        ({"callbacks": [hook(state_dict=lambda self: {})]}, TypeError, "both state_dict and load_state_dict"),
        ({"callbacks": [hook(state_dict=lambda self: self, load_state_dict=0)]}, TypeError, "cannot hold a Mine"),
        ({"callbacks": [hook(process=lambda self: None, ranks=0)]}, tenter.BadInput, "must run on all ranks"),
        ({"data_process_func": lambda batch: None}, TypeError, "must return a dict"),
        ({"data_process_func": lambda batch: batch | {"labels": "x"}}, TypeError, "array of numbers"),
        ({"reward_funcs": lambda completions: []}, tenter.BadInput, "^lambda is a reward.* such as grpo"),
        ({"compute_metrics": print, "data_collator": None}, TypeError, "no compute_metrics: .*add_metric"),
        ({"compute_metrics": None, "data_collator": print}, TypeError, "no data_collator: .*data_process_func"),
        ({"batch_size": None}, TypeError, "no batch_size: settings go into TrainingArguments"),
        ({"callbacks": [hook(on_log=lambda self, state: 0)]}, TypeError, "a transformers callback"),
        ({"callbacks": [hook(post_helper_func=lambda self, outputs: -outputs)]}, TypeError, "cannot replace one"),
        ({"train_dataset": [{"text": "a"}, "b"]}, tenter.BadInput, r"train_dataset\[1\]: it is a str"),
        ({"train_dataset": []}, tenter.BadInput, "no records"),
        ({"train_dataset": iter([])}, TypeError, "make a list"),
        ({"train_dataset": [{"pixel_values": np.zeros(3, np.uint8)}]}, tenter.BadInput, "must be floats"),
        ({"model": "./nowhere"}, tenter.BadInput, "nowhere is not a folder"),
        ({"model": 3}, TypeError, "a model is a folder"),
    ],
)
def test_a_mistake_is_named(work, parts, kind, message):
    with pytest.raises(kind, match=message):
        train(work, text_run(work), **parts)


def test_settings_are_the_cores_to_check_and_reach_it_as_they_are(work):
    with pytest.raises(ValueError, match=r'^learning_rat=1: .*did you mean "learning_rate"'):
        train(work, text_run(work, learning_rat=1))
    assert tenter.TrainingArguments("out", config={"output_dir": "x"}).to_dict() == {"output_dir": "out"}
    output = work.folder / 'it\'s a=b: "😀" #\u2028\\'
    run_file = work.run_file(text_run(work, max_steps=1))
    assert train(work, {"config": run_file, "output_dir": output, "max_steps": np.int64(2)}).column("step") == [1, 2]


def test_records_train_as_their_file_does_and_the_run_can_be_repeated_from_its_folder(work):
    rows, file = [{"text": f"é{i}😀" * i, "extra": np.arange(2)} for i in range(1, 9)], work.path(".jsonl")
    file.write_text("".join(json.dumps({"text": row["text"]}) + "\n" for row in rows))
    settings, data = {"model": FROM_DATA, "max_steps": 3}, {"path": str(file), "seq_len": 7}
    sets = {"a": {"path": str(file)}, "b": data}
    made = trainer(work, settings | {"train_dataset": {"seq_len": 7}}, train_dataset=rows[1:], eval_dataset=sets)
    made.train(resume_from_checkpoint=None)
    with pytest.raises(tenter.BadInput, match=r"call train\(resume=True\) .* call train\(overwrite=True\)$"):
        made.train()
    made.train_dataset, made.eval_dataset = rows, {"a": tuple(rows), "b": data}
    made.train(overwrite=True)
    ours = run_of(made)
    assert_identical(ours, work.train(settings | {"train_dataset": data, "eval_dataset": sets}))
    assert made.eval() == {line["dataset"]: line for line in ours.lines("eval")[-2:]}
    assert len(list((ours.output / "inputs").iterdir())) == 2
    assert_identical(train(work, {"config": ours.output / "run.yaml"}), ours)


def test_without_the_hubs_client_a_tokenizer_is_found_in_its_cache(work, monkeypatch):
    repository = work.folder / "models--someone--letters"
    folder = shutil.copytree(letters(work), repository / "snapshots/abc")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(work.folder))
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    parts = {"model": FROM_DATA, "train_dataset": [{"text": "a cab"}]}
    assert_identical(*(train(work, tokenizer=it, **parts) for it in ("someone/letters", folder)))


def test_a_callbacks_state_joins_the_checkpoint(work):
    class Noise(Callback):
        def __init__(self, stop_at=None):
            self.random, self.stop_at = random.Random(1), stop_at
            self.extra = {1: (np.float32(2), {b"\0"}), "dict": np.arange(3, dtype=np.int8), "nan": [float("inf")]}

        def after_forward(self, outputs, trainer):
            if trainer.state.step == self.stop_at:
                raise RuntimeError
            return outputs * self.random.random()

        def state_dict(self):
            return {"random": self.random.getstate(), "extra": self.extra}

        def load_state_dict(self, state):
            self.random.setstate(state["random"])
            assert repr(state["extra"]) == repr(self.extra)

    settings = text_run(work, save_steps=2, output_dir=work.path())
    pytest.raises(RuntimeError, trainer(work, settings, callbacks=[Noise(stop_at=3)]).train)
    resumed = trainer(work, settings, callbacks=[Noise()])
    resumed.train(resume=True)
    assert_identical(run_of(resumed), train(work, settings | {"output_dir": work.path()}, callbacks=[Noise()]))


def test_a_saved_state_cannot_hold_a_pickle():
    np.save(stream := io.BytesIO(), np.array([print], dtype=object), allow_pickle=True)
    with pytest.raises(ValueError, match="allow_pickle"):
        tenter._state.loads(json.dumps({"array": base64.b64encode(stream.getvalue()).decode()}))


@pytest.mark.parametrize("records", [PROMPTS, CHAT_PROMPTS], ids=["texts", "chats"])
def test_a_reward_function_gets_trls_arguments(work, records):
    def has_letter(completions, **columns):
        calls.append(columns | {"completions": completions})
        texts = [it if isinstance(it, str) else it[0]["content"] for it in completions]
        return [float(bool(re.search("[a-m]", text))) for text in texts]

    async def silent(answer):
        return [None] * len(answer)

    calls, settings = [], grpo_run(work, records=records, max_steps=2, hooks=[])
    ours = train(work, settings, reward_funcs=[has_letter, silent])
    assert ours.column("reward") == ours.column("rewards/has_letter/mean") and any(ours.column("grad_norm"))
    first = calls[0]
    assert first["prompts"] == [record["prompt"] for record in records[:4] for _ in range(3)]
    assert first["answer"] == [record["answer"] for record in records[:4] for _ in range(3)]
    assert first["trainer_state"].max_steps == 2
    pairs = [pair for call in calls for pair in zip(call["completion_ids"], call["completions"], strict=True)]
    assert any(NAMES[id_] in ADDED for ids, _ in pairs for id_ in ids[:-1])
    for ids, completion in pairs:
        text = completion if records is PROMPTS else completion[0]["content"]
        assert text.replace(" ", "") == "".join(NAMES[id_] for id_ in ids if NAMES[id_] not in ADDED).replace(" ", "")


def test_other_threads_run_while_the_core_works(work):
    """The main thread holds the GIL in each hook, and never gives it up of itself."""

    def count():
        while not done.wait(1e-4):
            ticks.append(None)

    ticks, during, done, interval = [], [], threading.Event(), sys.getswitchinterval()
    counter = threading.Thread(target=count)
    marks = {slot: lambda self: during.append(len(ticks)) for slot in ("on_train_start", "on_train_end")}
    sys.setswitchinterval(1000)
    counter.start()
    try:
        train(work, text_run(work, max_steps=30), callbacks=[hook(**marks)])
    finally:
        sys.setswitchinterval(interval)
        done.set()
        counter.join()
    assert during[1] > during[0]


def test_a_trainer_that_is_dropped_is_closed(work):
    ended = []
    trainer(work, text_run(work), callbacks=[hook(teardown=lambda self: ended.append(1))]).train()
    gc.collect()
    assert ended == [1]
