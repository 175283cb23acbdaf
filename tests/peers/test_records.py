"""The forms of records against TRL's trainers and transformers' tokenizers, and Parquet as Arrow writes it."""

import os
from pathlib import Path

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import transformers
import trl

from support import pytorch
from support.compare import TOLERANCE
from support.families import folder_of
from support.skips import Cause, needs
from support.text import chat, file_run, first_batch, jsonl_run, letters, rows_seen

datasets.disable_progress_bars()

ASKED, ANSWER, AGAIN, LAST = chat("Name a cat.", "Tom, é猫", "And a dog?", "Rex.")["messages"]
ON_THE_CPU = {"use_cpu": True, "bf16": False, "report_to": [], "disable_tqdm": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny Llama with SmolLM2's tokenizer."""
    made = tmp_path_factory.mktemp("model")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder_of("smollm2", made))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = pytorch.new_model({"model_type": "llama", "vocab_size": len(tokenizer)} | sizes)
    model.lm_head.weight.data *= 10  # so that one target more or less shows in the loss
    model.save_pretrained(made)
    tokenizer.save_pretrained(made)
    return made


@pytest.fixture(scope="module")
def theirs(folder):
    return {
        "model": pytorch.load(folder),
        "processing_class": transformers.PreTrainedTokenizerFast.from_pretrained(folder),
    }


@pytest.mark.parametrize(
    "records",
    [
        [{"text": "A cat sat."}, {"text": "Done<|im_end|>"}],
        [{"prompt": "The sky is", "completion": " blue."}, {"prompt": "1 + 1 =", "completion": " 2"}],
        [{"prompt": [ASKED], "completion": [ANSWER]}, {"prompt": [ASKED, ANSWER, AGAIN], "completion": [LAST]}],
        [{"input_ids": [5, 60, 700], "labels": [5, -100, 9]}, {"input_ids": [8, 9], "labels": [8, 9]}],
    ],
    ids=["text", "completion", "messages as the prompt", "ids"],
)
def test_the_loss_is_that_of_trls_sft_trainer(work, folder, theirs, records):
    data = datasets.Dataset.from_list(records)
    arguments = trl.SFTConfig(str(work.path()), **ON_THE_CPU)
    wanted = trl.SFTTrainer(args=arguments, train_dataset=data, eval_dataset=data, **theirs).evaluate()["eval_loss"]
    dataset = jsonl_run(work, folder, records)["train_dataset"]
    ours = work.evaluate({"model": {"path": str(folder)}, "eval_dataset": dataset})
    assert ours["loss"] == pytest.approx(wanted, rel=TOLERANCE)


@pytest.mark.parametrize(
    "records",
    [
        [{"prompt": "The sky is", "chosen": " blue.", "rejected": " a green sea<|im_end|>"}],
        [{"chosen": "The sky is blue.", "rejected": "The sky is green."}, {"chosen": "a é", "rejected": "a è"}],
        [{"prompt": [ASKED], "chosen": [ANSWER], "rejected": [LAST]}],
        [{"chosen": [ASKED, ANSWER, AGAIN, LAST], "rejected": [ASKED, ANSWER, AGAIN, ANSWER]}],
    ],
    ids=["text", "text with no prompt", "messages", "messages with no prompt"],
)
def test_a_pair_has_the_tokens_of_trls_dpo_trainer(work, folder, theirs, records):
    arguments = trl.DPOConfig(str(work.path()), **ON_THE_CPU)
    reference = pytorch.load(folder)
    trainer = trl.DPOTrainer(
        ref_model=reference, args=arguments, train_dataset=datasets.Dataset.from_list(records), **theirs
    )
    wanted = trainer.data_collator(list(trainer.train_dataset))
    ours = {
        name: np.concatenate(field.swapaxes(0, 1))
        for name, field in first_batch(work, jsonl_run(work, folder, records)).items()
    }
    np.testing.assert_array_equal(ours["attention_mask"], wanted["attention_mask"])
    np.testing.assert_array_equal(ours["input_ids"], wanted["input_ids"] * wanted["attention_mask"])
    np.testing.assert_array_equal(
        ours["labels"][:, :-1], np.where(wanted["completion_mask"], wanted["input_ids"], -100)[:, 1:]
    )


def test_tags_follow_transformers_word_ids(work, folder, theirs):
    words, tags = ["Unbelievable", "猫", "in", "Zürich", "."], [3, 1, 0, 2, 0]
    encoded = theirs["processing_class"](words, is_split_into_words=True)
    places = encoded.word_ids()
    wanted = [-100 if word is None or word in places[:at] else tags[word] for at, word in enumerate(places)]
    batch = first_batch(work, jsonl_run(work, folder, [{"tokens": words, "ner_tags": tags}]))
    assert (batch["input_ids"].tolist(), batch["labels"].tolist()) == ([encoded["input_ids"]], [wanted])


CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
needs_duckdb = needs(
    "TENTER_DUCKDB" in os.environ or (CACHE / "tenter/duckdb/lib/libduckdb.so").exists(), Cause.NO_DUCKDB
)


def parquet(records, **options):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(records)), sink, **options)
    return sink.getvalue().to_pybytes()


@needs_duckdb
def test_parquet_gives_the_rows_of_jsonl_in_order(work):
    weighted = chat("q", "x", "r", "y")
    weighted["messages"][1]["weight"] = 0
    records = [weighted, {"input_ids": [5, 6]}, {"prompt": 'q"\n', "completion": "\\"}]
    records += [{"text": str(i), "score": float("nan")} for i in range(3000)]
    tokenizer, all_at_once = letters(work), {"batch_size": 9999}
    content = parquet(records, compression="zstd", row_group_size=700)
    wanted = rows_seen(work, jsonl_run(work, tokenizer, records, all_at_once))
    assert rows_seen(work, file_run(work, tokenizer, " [it's].parquet", content, all_at_once)) == wanted


@needs_duckdb
def test_parquet_keeps_real_labels_and_names_a_bad_row_or_file(work):
    content = parquet([{"text": "x", "label": 1.0}, {"text": "y", "label": 0.0}])
    assert first_batch(work, file_run(work, "bytes", ".parquet", content))["classes"] == 1
    assert ".parquet cannot be read as Parquet" in work.refusal(file_run(work, "bytes", ".parquet", content[:-9]))
    content = parquet([{"text": "x"}, {"body": "y"}] * 50_000)
    assert ".parquet:2: a record needs" in work.refusal(file_run(work, "bytes", ".parquet", content))
