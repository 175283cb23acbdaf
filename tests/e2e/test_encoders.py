"""Encoders: their records, masking, figures and predictions, and that no layout changes what they learn."""

import json

import numpy as np
import pytest

from support import ranks
from support.compare import assert_same_run
from support.encoders import BERT, SEQUENCES, SETTINGS, WORDS, records, run_for, word_pieces
from support.resuming import resumed_run
from support.tenter import host
from support.text import tokenize

UNKNOWN, _, FIRST, LAST, MASK = range(5)
DROPOUT = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.2}


def spell(ids):
    return " ".join(WORDS[i] for i in ids)


def text_run(work, task, rows, keys=None, **options):
    model = BERT | {"task": task, "vocab_size": len(WORDS)} | (keys or {})
    data = records(work, rows, **options)
    settings = {"model": model, "tokenizer": word_pieces(work), "train_dataset": data, "batch_size": len(rows)}
    return SETTINGS | settings | {"micro_batch_size": len(rows), "max_steps": 1}


def predictions(work, run, rows):
    settings = {"model": {"path": str(run.output / "model")}, "eval_dataset": records(work, rows)}
    done = host("predict", work.run_file(settings))
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("config", "text", "tokens"),
    [
        ({}, "ÁBab\u200b c!d\tabz 猫a", "ab ##a ##b c ! d [UNK] [UNK] a"),
        ({"do_lower_case": False}, "A á a[MASK]b", "[UNK] [UNK] a [MASK] b"),
        ({"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}, "á 猫a", "a [UNK]"),
        ({}, f"{'c' + 'a' * 100} cb", "[UNK] c ##b"),
    ],
)
def test_word_pieces_follow_the_tokenizers_config(work, config, text, tokens):
    assert spell(tokenize(work, word_pieces(work, **config), text)) == tokens


def test_a_long_text_is_cut_to_the_tokenizers_length_unless_seq_len_says_otherwise(work):
    rows, limited = [{"text": "a b c d e f", "label": 1}], {"tokenizer": word_pieces(work, model_max_length=5)}
    for options, tokens in ({}, "[CLS] a b c [SEP]"), ({"seq_len": 6}, "[CLS] a b c d [SEP]"):
        _, (batch,) = work.spy(text_run(work, SEQUENCES, rows, **options) | limited)
        assert spell(batch["input_ids"][0]) == tokens


def test_token_ids_keep_their_types_through_padding_and_truncation(work):
    rows = [{"input_ids": [1, 5, 6, 7, 8], "attention_mask": [0, 1, 1, 1, 1], "token_type_ids": [0, 0, 1, 1, 1]}]
    _, (batch,) = work.spy(text_run(work, SEQUENCES, [rows[0] | {"label": 1}], seq_len=3))
    assert (batch["input_ids"].tolist(), batch["token_type_ids"].tolist()) == ([[5, 6, 7]], [[0, 1, 1]])


@pytest.mark.parametrize(
    ("labels", "keys", "wanted", "problem_type"),
    [
        ([["y", "x"], [], ["z"]], {}, [[1, 1, 0], [0, 0, 0], [0, 0, 1]], "multi_label_classification"),
        ([[2], [0, 3]], {}, [[0, 0, 1, 0], [1, 0, 0, 1]], "multi_label_classification"),
        ([[0, 1, 1], [1, 0, 0]], {}, [[0, 1, 1], [1, 0, 0]], "multi_label_classification"),
        ([[2, -1], [0, 3]], {"problem_type": "regression"}, [[2, -1], [0, 3]], "regression"),
        ([4, -2], {"num_labels": 1}, [4, -2], "regression"),
        ([True, False], {}, [1, 0], "single_label_classification"),
    ],
    ids=str,
)
def test_the_labels_of_records_choose_the_problem(work, labels, keys, wanted, problem_type):
    run, (batch,) = work.spy(text_run(work, SEQUENCES, [{"text": "a", "labels": label} for label in labels], keys))
    assert batch["labels"].tolist() == wanted and run.config()["problem_type"] == problem_type


@pytest.mark.parametrize(
    ("task", "rows", "options", "message"),
    [
        (SEQUENCES, [{"text": "a", "class": 1}], {}, 'need "text" and "label"'),
        (SEQUENCES, [{"text": "a", "label": [0.5]}, {"text": "a", "label": [0.5, 1]}], {}, "lists of one length"),
        (SEQUENCES, [{"text": "a " * 40, "label": 1}], {}, "max_position_embeddings allows 37"),
        (SEQUENCES, [{"text": "a", "text_pair": 1, "label": 1}], {}, '"text_pair" must be a string'),
        (SEQUENCES, [{"input_ids": [5, 6], "token_type_ids": [1, 0], "label": 1}], {}, "zeros and then ones"),
        (SEQUENCES, [{"text": "a", "label": 1}], {"seq_len": 2}, "leaves no room"),
        ("token-classification", [{"text": "a", "label": 1}], {}, 'need "tokens" and "ner_tags"'),
        ("masked-lm", [{"prompt": "a", "completion": "b"}], {}, 'need "text" or "input_ids"'),
        ("masked-lm", [{"text": "a"}], {"packing": True}, "cannot be packed"),
    ],
    ids=str,
)
def test_records_that_do_not_suit_the_task_are_refused(work, task, rows, options, message):
    assert message in work.refusal(text_run(work, task, rows, **options))


def test_masking_has_berts_shares_and_changes_with_each_step(work):
    rows = [{"text": "c " * (20 + i % 15)} for i in range(300)]
    _, batches = work.spy(text_run(work, "masked-lm", rows) | {"max_steps": 2})
    ids, labels, kept = (
        np.stack([batch[key] for batch in batches]) for key in ("input_ids", "labels", "attention_mask")
    )
    own, chosen = WORDS.index("c"), labels != -100
    assert set(labels[chosen]) == {own} and set(ids[~chosen & (kept == 1)]) == {FIRST, own, LAST}
    assert chosen.sum() / (kept.sum() - 2 * 600) == pytest.approx(0.15, abs=0.01)
    by_chance = 0.1 / len(WORDS)
    assert np.mean(ids[chosen] == MASK) == pytest.approx(0.8 + by_chance, abs=0.03)
    assert np.mean(ids[chosen] == own) == pytest.approx(0.1 + by_chance, abs=0.02)
    assert (chosen[0] != chosen[1]).mean() > 0.1


def test_masks_do_not_depend_on_the_split_and_those_of_evaluation_stay(work):
    settings = text_run(work, "masked-lm", [{"text": "a b c d " * (2 + i)} for i in range(6)], DROPOUT)
    settings |= {"eval_dataset": settings["train_dataset"], "max_steps": 3}
    whole = work.train(settings)
    assert_same_run(work.train(settings | {"micro_batch_size": 2}), whole)
    again = work.evaluate({"model": {"path": str(whole.output / "model")}, "eval_dataset": settings["eval_dataset"]})
    assert again["loss"] == pytest.approx(whole.column("loss", "eval")[-1], rel=1e-5)


def test_a_resumed_run_draws_the_same_masks(work):
    settings = text_run(work, "masked-lm", [{"text": "a b c d " * (2 + i)} for i in range(6)], DROPOUT)
    settings |= {"max_steps": 5, "save_steps": 3}
    assert_same_run(
        resumed_run(work, **{k: v for k, v in settings.items() if "_steps" not in k}), work.train(settings), 0
    )


def test_plan_marks_the_tokens_that_have_a_tag(work):
    settings = text_run(work, "token-classification", [{"tokens": ["c", "ca"], "ner_tags": [0, 1]}])
    shown = host("plan", work.run_file(settings)).stdout
    assert "[CLS][[ c c]]a [SEP]" in shown and "shifted" not in shown


def test_a_classifiers_adapter_is_merged_with_its_head(work):
    base = work.train(run_for(work, "bert", "masked")).output / "model"
    settings = run_for(work, "bert", "multi", hooks=["lora"]) | {"model": {"path": str(base), "task": SEQUENCES}}
    run = work.train(settings | {"eval_dataset": settings["train_dataset"]})
    assert host("export", run.output, work.folder / "merged").returncode == 0
    merged = work.evaluate({"model": {"path": str(work.folder / "merged")}, "eval_dataset": settings["train_dataset"]})
    assert merged["loss"] == pytest.approx(run.column("loss", "eval")[-1], rel=1e-5)


def test_a_plain_text_is_masked_in_windows_between_the_special_tokens(work):
    path = work.path(".txt")
    path.write_text("a b c d e f g")
    settings = text_run(work, "masked-lm", [{}, {}]) | {"train_dataset": {"path": str(path), "seq_len": 5}}
    hook = {"mask-tokens": {"mlm_probability": 1, "mask_replace_prob": 1, "random_replace_prob": 0}}
    _, (batch,) = work.spy(settings | {"hooks": [hook]})
    assert [spell(row) for row in batch["input_ids"]] == ["[CLS] [MASK] [MASK] [MASK] [SEP]"] * 2
    assert [spell(row[1:-1]) for row in batch["labels"]] == ["a b c", "d e f"]
    assert "no mask_token" in work.refusal(settings | {"tokenizer": "bytes", "model": BERT | {"vocab_size": 256}})


def f1(guesses, truths):
    return 2 * len(guesses & truths) / (len(guesses) + len(truths))


def macro_f1(guesses, truths):
    """Each is a set of (place, class)."""
    classes = {name for _, name in guesses | truths}
    return np.mean([f1(*({p for p, name in side if name == c} for side in (guesses, truths))) for c in classes])


def entities(sentences):
    found = []
    for number, tags in enumerate(sentences):
        for at, tag in enumerate(tags):
            if tag[0] == "I" and found and found[-1][::2] == [number, at - 1] and found[-1][3] == tag[2:]:
                found[-1][2] = at
            elif tag != "O":
                found.append([number, at, at, tag[2:]])
    return set(map(tuple, found))


def test_a_tagger_predicts_for_each_word_and_gets_both_f1s(work):
    draw = np.random.default_rng(0)
    tags = dict(zip(["a", "ba", "c", "d", "ab"], ["B-X", "I-X", "O", "B-Y", "I-Y"], strict=True))
    rows = [{"tokens": list(draw.choice(list(tags), 2 + i % 7))} for i in range(30)]
    truths = [[tags[word] if draw.random() < 0.8 else "O" for word in row["tokens"]] for row in rows]
    settings = text_run(work, "token-classification", [r | {"ner_tags": t} for r, t in zip(rows, truths, strict=True)])
    settings |= {"eval_dataset": settings["train_dataset"], "hooks": ["metric"], "micro_batch_size": 7}
    run = work.train(settings | {"max_steps": 8, "learning_rate": 0.3})
    guesses, line = [line["labels"] for line in predictions(work, run, rows)], run.lines("eval")[-1]
    assert list(map(len, guesses)) == list(map(len, truths))
    assert 0.2 < line["entity_f1"] == pytest.approx(f1(entities(guesses), entities(truths)))
    flat = [set(enumerate(tag for sentence in side for tag in sentence)) for side in (guesses, truths)]
    assert line["f1"] == pytest.approx(macro_f1(*flat))


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_several_labels_are_predicted_and_scored(work, average):
    truths = [["x"], ["x", "y"], [], ["z"], ["y", "z"], ["x"]]
    rows = [{"text": letter} for letter in "abcdef"]
    settings = text_run(work, SEQUENCES, [row | {"label": t} for row, t in zip(rows, truths, strict=True)])
    settings |= {"eval_dataset": settings["train_dataset"], "hooks": [{"metric": {"f1": average}}]}
    run = work.train(settings | {"micro_batch_size": 4})
    lines, (figures,) = predictions(work, run, rows), run.lines("eval")
    guesses = [line["labels"] for line in lines]
    assert guesses == [[n for n, p in zip("xyz", line["probabilities"], strict=True) if p > 0.5] for line in lines]
    sides = [{(i, name) for i, names in enumerate(side) for name in names} for side in (guesses, truths)]
    assert 0 < figures["f1"] == pytest.approx({"macro": macro_f1, "micro": f1}[average](*sides))
    assert figures["accuracy"] == pytest.approx(np.mean([g == t for g, t in zip(guesses, truths, strict=True)]))


def test_a_regression_predicts_values_and_a_masked_lm_tokens(work):
    rows = [{"text": "a", "label": 0.5}, {"text": "b c", "label": -1.5}]
    run = work.train(text_run(work, SEQUENCES, rows) | {"hooks": ["metric"]})
    for row, line in zip(rows, predictions(work, run, rows), strict=True):
        assert line["loss"] == pytest.approx((line["values"][0] - row["label"]) ** 2, rel=1e-5)
    rows = [{"input_ids": [FIRST, MASK, 6, MASK, LAST], "labels": [-100, 7, -100, 9, -100]}]
    run = work.train(text_run(work, "masked-lm", rows) | {"max_steps": 20, "learning_rate": 0.5})
    assert predictions(work, run, rows)[0]["predictions"] == [7, 9]


@pytest.mark.parametrize("problem", ["single", "tokens", "masked"])
def test_recomputation_changes_no_bit_and_16_bits_change_little(work, problem):
    settings = run_for(work, "bert", problem)
    settings["model"] |= DROPOUT
    plain = work.train(settings)
    assert_same_run(work.train(settings | {"gradient_checkpointing": True}), plain, 0)
    for precision in {"bf16": True}, {"fp16": True, "initial_scale": 64}:
        narrow = work.train(settings | {"mixed_precision": precision})
        np.testing.assert_allclose(narrow.column("loss"), plain.column("loss"), rtol=0.03)


@pytest.mark.slow
@ranks.needs_mpi
@pytest.mark.parametrize(
    ("family", "problem", "layout", "hooks"),
    [
        ("bert", "single", {"data": 2, "zero_1": True, "pipeline": 2}, []),
        ("bert-2", "masked", {"tensor": 2, "data": 2}, []),
        ("roberta", "masked", {"tensor": 2, "pipeline": 2, "sequence_parallel": True}, []),
        ("roberta", "multi", {"tensor": 2, "sequence_parallel": True}, ["lora"]),
        ("distilbert", "tokens", {"tensor": 2, "data": 2, "sequence_parallel": True}, []),
        ("gpt2", "single", {"tensor": 2, "pipeline": 2, "sequence_parallel": True}, []),
    ],
    ids=str,
)
def test_a_layout_changes_neither_the_weights_nor_the_figures(work, family, problem, layout, hooks):
    settings = run_for(work, family, problem, hooks=["metric", *hooks])
    settings["model"] |= DROPOUT if "hidden_dropout_prob" in settings["model"] else {}
    ranks.assert_as_one_process(work, settings | {"eval_dataset": settings["train_dataset"]}, ranks.layout(**layout))
