"""The Python package in one process with PyTorch, transformers and datasets."""

import copy
import json
import re

import datasets
import numpy as np
import pytest
import torch
import transformers

from support.python import assert_identical, run_of, script, tenter, train, trainer
from support.samples import LLAMA, SGD, VOCABULARY, ids, text_run
from support.text import ADDED, NAMES, TOKENS, bpe, letters, tokenizer_folder

ROWS = [{"text": f"{a} and {b} make {a + b}"} for a in range(4) for b in range(3)]


def llama(kind=transformers.AutoModelForCausalLM, **changes):
    torch.manual_seed(0)
    return kind.from_config(transformers.AutoConfig.for_model(**LLAMA | changes))


def test_a_transformers_model_gets_the_weights_that_torch_would_train(work):
    class Judge(tenter.SchedulerHook):
        """Trains a copy on the same batches, from inside the run."""

        def after_criterion(self, scheduler, loss):
            inputs = torch.from_dlpack(scheduler.batch["input_ids"]).long().clone()
            theirs = twin(inputs, labels=inputs)
            torch.testing.assert_close(torch.from_dlpack(loss.outputs), theirs.logits, rtol=1e-4, atol=1e-5)
            assert float(loss) == pytest.approx(theirs.loss.item(), rel=1e-4)
            theirs.loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    model = llama()
    twin, first = copy.deepcopy(model), model.lm_head.weight
    optimizer = torch.optim.SGD(twin.parameters(), SGD["learning_rate"])
    rows = datasets.Dataset.from_dict({"input_ids": ids(vocabulary=VOCABULARY)}).with_format("torch")
    parts = {"callbacks": [Judge()], "data_process_func": lambda batch: {k: torch.tensor(v) for k, v in batch.items()}}
    train(work, SGD | {"max_grad_norm": 0, "batch_size": 5}, model=model, train_dataset=rows, **parts)
    assert model.lm_head.weight is first and not torch.equal(first, llama().lm_head.weight)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-6)


def test_an_adapter_is_merged_into_it_and_new_tokens_grow_it(work):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder(work, bpe(TOKENS, added=ADDED)))
    model, rows = llama(vocab_size=len(NAMES)), datasets.Dataset.from_list(ROWS)
    settings = {"hooks": [{"lora": {"modules_to_save": ["embed_tokens", "lm_head"]}}], "added_tokens": ["make"]}
    parts = {"model": model, "tokenizer": tokenizer, "train_dataset": rows, "eval_dataset": ROWS}
    made = trainer(work, settings | {"learning_rate": 0.01}, **parts)
    before = made.eval()["loss"]
    made.train()
    assert model.config.vocab_size == len(NAMES) + 1
    tokenizer.add_tokens(["make"])
    merged = trainer(work, model=model, tokenizer=tokenizer, eval_dataset=ROWS).eval()["loss"]
    assert merged == pytest.approx(made.eval()["loss"], rel=1e-4) and merged < before
    made.close()
    assert made.eval()["loss"] == pytest.approx(merged, rel=1e-4)


def test_a_parameter_that_is_frozen_in_pytorch_is_refused_with_a_hook_that_keeps_it(work):
    model, rows = llama(), [{"input_ids": row} for row in ids(vocabulary=VOCABULARY)]
    before = model.model.norm.weight.requires_grad_(False).clone()
    with pytest.raises(tenter.BadInput, match=r"model\.norm\.weight has requires_grad=False") as caught:
        train(work, model=model, train_dataset=rows)
    hooks = json.loads(re.search("hooks=(.*) into", str(caught.value))[1])
    train(work, {"hooks": hooks}, model=model.requires_grad_(True), train_dataset=rows)
    assert torch.equal(model.model.norm.weight, before) and not torch.equal(
        model.lm_head.weight, llama().lm_head.weight
    )


def test_a_models_own_python_is_refused(work):
    class OwnForCausalLM(transformers.LlamaForCausalLM):
        def forward(self, input_ids): ...

    hooked = llama()
    hooked(torch.tensor([[1]]), output_hidden_states=True)  # for which transformers leaves hooks of its own
    hooked.model.norm.register_forward_hook(lambda module, inputs, output: 2 * output)
    for name, model in {"OwnForCausalLM": OwnForCausalLM(hooked.config), "model.norm": hooked}.items():
        with pytest.raises(tenter.BadInput, match=f"^{name} has a forward method or hook from"):
            trainer(work, model=model, eval_dataset=ROWS).eval()


def test_a_classifier_gets_the_datas_labels(work):
    model = llama(transformers.AutoModelForSequenceClassification, vocab_size=len(NAMES), pad_token_id=0)
    rows = [row | {"label": "abc"[i % 3]} for i, row in enumerate(ROWS)]
    made = trainer(work, model=model, tokenizer=letters(work), train_dataset=rows)
    made.train()
    assert model.config.id2label == dict(enumerate("abc"))
    np.testing.assert_array_equal(model.score.weight.detach(), run_of(made).weights()["score.weight"])
    assert model(torch.tensor([[1, 2]]), labels=torch.tensor([2])).loss > 0


def test_pytorch_may_be_imported_after_a_run_or_during_one(work):
    text = """
class Late(Callback):
    def on_log(self):
        import torch
        assert (torch.ones(300, 300) @ torch.ones(300, 300)).sum() == 300**3
Trainer(args=args).train()
Trainer(args=args, callbacks=[Late()]).train(overwrite=True)
"""
    assert_identical(script(work, text, text_run(work)), work.train(text_run(work)))


def test_a_hub_name_is_downloaded_and_then_found_in_the_cache(work, monkeypatch):
    """The client's download is a mock, which fills the cache as the real one does."""

    def download(name, allow_patterns, **_):
        if name != "someone/tiny" or snapshot.exists():
            raise ConnectionError("no answer")
        llama().save_pretrained(snapshot)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(snapshot.name)
        assert all(any(file.match(pattern) for pattern in allow_patterns) for file in snapshot.iterdir())
        return snapshot

    repository = work.folder / "models--someone--tiny"
    snapshot = repository / "snapshots" / ("a" * 40)
    monkeypatch.setenv("HF_HUB_CACHE", str(work.folder))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(work.folder))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    settings = {key: value for key, value in text_run(work).items() if key != "model"}
    assert_identical(train(work, settings, model="someone/tiny"), train(work, settings, model="someone/tiny"))
    with pytest.raises(tenter.BadInput, match=r"someone/else is not a folder.*no answer"):
        train(work, settings, model="someone/else")
