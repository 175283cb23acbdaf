"""`host tokenize`, on tokenizers small enough to work out on paper."""

import pytest

from support.tenter import host
from support.text import NAMES, bpe, decode, letters, tokenize, tokenizer_folder


def pieces(work, tokenizer, text):
    names = [*tokenizer["model"]["vocab"], *(entry["content"] for entry in tokenizer["added_tokens"])]
    return [names[i] for i in tokenize(work, tokenizer_folder(work, tokenizer), text)]


def split(regex, behavior="Isolated"):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": False}


@pytest.mark.parametrize("merges", [["b c", "a b", "a a"], [["b", "c"], ["a", "b"], ["a", "a"]]])
def test_merges_go_by_rank_and_then_from_the_left(work, merges):
    tokenizer = bpe(["a", "b", "c", "ab", "bc", "aa"], merges)
    assert pieces(work, tokenizer, "abcabaaa") == ["a", "bc", "ab", "aa", "a"]


def test_byte_level_splits_words_and_spells_bytes(work):
    byte_level = {"type": "ByteLevel", "add_prefix_space": True}
    tokenizer = bpe(["a", "Ġ", "Ċ", "Ã", "©", "aĠ", "Ġa"], ["a Ġ", "Ġ a"], pre_tokenizer=byte_level)
    assert pieces(work, tokenizer, "\ufeffa  aé\n") == ["Ġa", "Ġ", "Ġa", "Ã", "©", "Ċ"]


def test_ignore_merges_takes_a_whole_word_that_no_merge_makes(work):
    for ignore, wanted in ((True, ["ab"]), (False, ["a", "b"])):
        assert pieces(work, bpe(["a", "b", "ab"], model={"ignore_merges": ignore}), "ab") == wanted


def test_unknown_characters_fall_back_to_bytes_or_fuse(work):
    tokens, model = ["?", "a", "<0xC3>", "<0xA9>"], {"unk_token": "?", "byte_fallback": True}
    assert pieces(work, bpe(tokens, model=model), "éaxya") == ["<0xC3>", "<0xA9>", "a", "?", "?", "a"]
    assert pieces(work, bpe(tokens, model=model | {"fuse_unk": True}), "axya") == ["a", "?", "a"]


@pytest.mark.parametrize(("scheme", "wanted"), [("always", "▁a<s>▁a"), ("first", "▁a<s>a"), ("never", "a<s>a")])
def test_metaspace_prepends_by_its_scheme(work, scheme, wanted):
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
    assert "".join(pieces(work, bpe(["a", "▁"], added=["<s>"], pre_tokenizer=metaspace), "a<s>a")) == wanted


@pytest.mark.parametrize(
    ("flags", "text", "wanted"),
    [
        ({}, "a xy xyy", ["a", " ", "xy", " ", "xyy"]),
        ({"lstrip": True}, "a  xy ", ["a", "xy", " "]),
        ({"rstrip": True}, " xy  a", [" ", "xy", "a"]),
        ({"single_word": True}, "axy xy", ["a", "x", "y", " ", "xy"]),
        ({"normalized": False}, "xY", ["x", "y"]),
        ({"normalized": True}, "xY", ["xy"]),
    ],
)
def test_added_tokens_are_cut_out_by_their_flags(work, flags, text, wanted):
    normalizer = {"type": "Replace", "pattern": {"String": "Y"}, "content": "y"}
    assert pieces(work, bpe("axy ", added=[{"content": "xy"} | flags, "xyy"], normalizer=normalizer), text) == wanted


def test_a_word_of_a_million_letters_and_a_million_marks_take_no_quadratic_time(work):
    doubles = ["a" * 2**n for n in range(5)]
    tokenizer = bpe([*doubles, "\u0301", "\u0323"], [[t, t] for t in doubles[:-1]], normalizer={"type": "NFD"})
    ids = tokenize(work, tokenizer_folder(work, tokenizer), "a" * 2**20 + "\u0301\u0323" * 2**19)
    assert ids == [4] * 2**16 + [6] * 2**19 + [5] * 2**19


def test_utf16_gives_the_same_ids_and_line_ends_are_kept(work):
    assert tokenize(work, letters(work), "ab\r\n".encode("utf-16")) == [NAMES.index("ab"), 13, 10]


def test_a_chat_prompt_ends_where_the_assistant_starts(work):
    folder = letters(work)
    text = decode(work, folder, tokenize(work, folder, "Why?", "--chat"))
    assert text == "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"


def test_decoding_joins_bytes_into_characters_and_refuses_what_is_no_id(work):
    folder = tokenizer_folder(work, bpe("aĠÃ©", added=["<s>"], decoder={"type": "ByteLevel"}))
    assert decode(work, folder, [4, 0, 1, 2, 3, 2]) == "<s>a é\ufffd"
    assert "item 2 is not an id from 0 to 4" in decode(work, folder, [0, 5], status=2)
    assert "does not hold a JSON array" in decode(work, folder, {}, status=2)


def test_a_token_may_hold_nul_or_spell_its_escape(work):
    tokenizer = bpe(["\0", '"', '\0"', "\\u0000"], [["\0", '"']], model={"ignore_merges": True})
    assert pieces(work, tokenizer, '\0\0"') == ["\0", '\0"']
    assert pieces(work, tokenizer, "\\u0000") == ["\\u0000"]


def test_an_empty_file_has_no_ids(work):
    assert tokenize(work, tokenizer_folder(work, bpe("a")), "") == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalizer": {"type": "Nmt"}}, 'the normalizer "Nmt" is not implemented'),
        ({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]}}, '"Whitespace" is not'),
        ({"post_processor": {"type": "T5Processing"}}, 'the post_processor "T5Processing" is not'),
        ({"decoder": {"type": "CTC"}}, 'the decoder "CTC" is not implemented'),
        ({"model": {"type": "WordLevel"}}, 'the model "WordLevel" is not implemented'),
        ({"model": {"dropout": 0.1}}, "model.dropout is not implemented"),
        ({"model": {"end_of_word_suffix": "</w>"}}, "model.end_of_word_suffix is not implemented"),
        ({"model": {"vocab": {"a": 2**40}}}, 'the id of "a" must be from 0 to'),
        ({"merges": ["a b"]}, 'merge 1, of "a" and "b", needs a token that model.vocab lacks'),
        ({"pre_tokenizer": split("(a")}, "the regex (a cannot be used"),
        ({"pre_tokenizer": split("[a&&b]")}, '"&&" in the regex [a&&b] is not implemented'),
    ],
)
def test_what_is_not_implemented_or_wrong_is_refused_by_name(work, change, message):
    folder = tokenizer_folder(work, bpe("a", **change))
    refusal = tokenize(work, folder, "a", status=2)
    assert f"{folder}/tokenizer.json: " in refusal and message in refusal


@pytest.mark.parametrize(
    ("regex", "text"),
    [("(a+)+$", "a" * 60 + "!"), ("(a+)+$", ("a" * 21 + "!") * 50_000), ("a*[bc]", "a" * 3_000_000)],
    ids=["at once", "a little at each word", "quadratically"],
)
def test_a_regex_that_explodes_is_refused(work, regex, text):
    folder = tokenizer_folder(work, bpe("a", pre_tokenizer=split(regex)))
    assert f"the regex {regex} in tokenizer.json takes too long" in tokenize(work, folder, text, status=2)


def test_normalizers_that_multiply_the_text_are_refused(work):
    steps = [{"type": "Replace", "pattern": {"String": "a"}, "content": "a" * 10}] * 20
    folder = tokenizer_folder(work, bpe("a", normalizer={"type": "Sequence", "normalizers": steps}))
    assert "more than 64 times as long" in tokenize(work, folder, "a", status=2)


def test_bad_usage_and_text_that_is_not_utf8_are_named(work, tmp_path):
    folder = tokenizer_folder(work, bpe("a"))
    assert ".txt:2: this is not UTF-8 text" in tokenize(work, folder, b"a\ncaf\xe9\n", status=2)
    assert f"{tmp_path} has no tokenizer.json" in tokenize(work, tmp_path, "a", status=2)
    done = host("tokenize", folder)
    assert done.returncode == 2 and "tokenize needs TOKENIZER_DIR FILE" in done.stderr
