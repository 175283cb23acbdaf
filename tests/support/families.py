"""Each family's tokenizer: the real one where anyone may download it, or else its pipeline, trained here."""

import json
import random

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from support import hub
from support.tenter import ROOT

REAL = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
FAMILIES = [*REAL, "qwen2", "llama3", "llama2", "mistral", "gemma", "bloom", "phi3"]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPACES = "\t\n\v\f\r\x1c\x1f \x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"


def project_text(*patterns):
    return "".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))


def jumble(parts, count, seed=0):
    return "x" + "".join(random.Random(seed).choices(parts, k=count))


TEXTS = {
    "prose": project_text("docs/*.md") + "I'LL say it's THEY'RE; we'd've 'S '\u017f in 1999, at 3.14159 or 1234567.",
    "code": project_text("host/tokenizer/*.c", "tests/support/*.py"),
    "emoji": jumble(["👩\u200d👩\u200d👧", "👍🏽", "🇳🇴", "❤\ufe0f", "1\ufe0f\u20e3", "🫠", "🩷", " ", "a", "!"], 3000),
    "cjk": jumble(
        [*"今日は猫が好きです。我们训练模型、한국어カタカナ𠮷〇一\uff12\uf900", "\u1112\u1161\u11ab", "\n"], 6000
    ),
    "marks": jumble([*"aeAé\u0301\u0323\u0308\u212b\u0344क\u093c\u0958िمرحب\u064eกั²½Ⅷ٣ ▁\0"], 6000),
    "white space": jumble([*SPACES, "\r\n", "  ", "    ", "a", "1", ".", "'s"], 9000),
    "special": jumble(["<|endoftext|>", "<|im_end|>", "<|eot_id|>", "<s>", "</s>", "[INST]", "<|im", *" \na"], 3000),
    "runs": "".join(part * 5001 for part in ["a", " ", "1", "\n", "=", "猫", "ab", " \n"]),
}


def trained(tokenizer, **options):
    corpus = [line for name in ("prose", "code", "white space") for line in TEXTS[name].splitlines(keepends=True)]
    corpus += [TEXTS["cjk"][:200], TEXTS["marks"][:200], *["a" * 64, "=" * 64, "1" * 64] * 20]
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=4000, show_progress=False, **options))
    return tokenizer


def begins_with(tokenizer, token):
    return processors.TemplateProcessing(f"{token} $A", special_tokens=[(token, tokenizer.token_to_id(token))])


def byte_level(words, special, **model):
    tokenizer = tokenizers.Tokenizer(models.BPE(**model))
    split = pre_tokenizers.Split(tokenizers.Regex(words), "isolated")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([split, spelling]), decoders.ByteLevel()
    trained(tokenizer, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()).add_special_tokens(special)
    return tokenizer


def qwen2():
    tokenizer = byte_level(WORDS.replace("DIGITS", r"\p{N}"), ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer, {"eos_token": "<|im_end|>"}


def llama3():
    special = ["<|begin_of_text|>", "<|end_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    description = json.loads(byte_level(WORDS.replace("DIGITS", r"\p{N}{1,3}"), special, ignore_merges=True).to_str())
    del description["model"]["merges"][-500:]  # so that some words are reached only through ignore_merges
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), begins_with(tokenizer, special[0])])
    return tokenizer, {"bos_token": special[0], "eos_token": "<|eot_id|>"}


def sentence_pieces(special):
    """As SentencePiece does, it learns from words and from runs of spaces, and is then given whole texts."""
    tokenizer = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex("▁*[^▁]+"), "isolated")
    first = ["<unk>", "<s>", "</s>", *special]
    description = json.loads(trained(tokenizer, special_tokens=first + [f"<0x{b:02X}>" for b in range(256)]).to_str())
    description |= {
        "added_tokens": description["added_tokens"][: len(first)],
        "normalizer": None,
        "pre_tokenizer": None,
    }
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder, tokenizer.post_processor = decoders.Sequence(steps), begins_with(tokenizer, "<s>")
    return tokenizer, {"bos_token": "<s>", "eos_token": "</s>"}


def llama2():
    tokenizer, config = sentence_pieces(["<|im_start|>", "<|im_end|>"])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return tokenizer, config


def mistral():
    tokenizer, config = sentence_pieces(["[INST]", "[/INST]"])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer, config


def gemma():
    tokenizer, config = sentence_pieces(["<pad>", "<mask>", "<start_of_turn>"])
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer, config


def bloom():
    """Its regex has one class inside another."""
    words = " ?[^(\\s|[.,!?…\u3002\uff0c\u3001\u0964\u06d4\u060c])]+"
    return byte_level(words, ["<unk>", "<s>", "</s>", "<pad>"]), {"bos_token": "<s>", "eos_token": "</s>"}


def phi3():
    tokenizer, config = sentence_pieces(["<|endoftext|>", "<|im_end|>"])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    description = json.loads(tokenizer.to_str())
    for token in description["added_tokens"]:
        token["rstrip"] = token["content"] in ("</s>", "<|im_end|>")
    return tokenizers.Tokenizer.from_str(json.dumps(description)), config


def folder_of(family, parent):
    if family in REAL:
        return hub.model_folder(REAL[family], weights=False)
    folder = parent / family
    if not folder.exists():
        tokenizer, config = {make.__name__: make for make in (qwen2, llama3, llama2, mistral, gemma, bloom, phi3)}[
            family
        ]()
        folder.mkdir()
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def library_tokenizer(folder):
    """Not AutoTokenizer's, which rebuilds the pipeline and can change ids."""
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
