"""Drives probe_text, and trains small tokenizers with each model family's pipeline."""

import json
import random
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FAMILIES = ["gpt2", "smollm2", "llama3", "qwen", "llama2", "mistral"]
ADDED = [
    AddedToken("<s>", special=True, normalized=False),
    AddedToken("</s>", special=True, normalized=False),
    AddedToken("<think>", normalized=False),
    AddedToken("<think>>", normalized=False),
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, special=True, normalized=False),
    AddedToken("[both]", lstrip=True, rstrip=True, normalized=True),
    AddedToken("lone", single_word=True, normalized=False),
    AddedToken("re\u0301sume\u0301 猫", normalized=True),
]
FRAGMENTS = [
    *["the", "there", "Then", "quick", "aaaa", "aaaaaaa", "don't", "WE'LL", "I'ſ", "x_y", "naïve", "Straße"],
    *["0", "42", "3333", "1234567", "3.14", "٣٤", "½", "Ⅷ", "...", "!?", "->", "{}", '"', "\\", "<", "<thin"],
    *["привет", "γειά", "你好", "日本語", "한국어", "\u1112\u1161\u11ab", "مرحبا", "नमस्ते", "สวัสดี"],
    *[
        "e\u0301",
        "a\u0301\u0323",
        "\u212b",
        "\u0958",
        "résumé 猫",
        "🙂",
        "🇫🇷",
        "👩‍👩‍👧",
        "❤️",
        "▁",
        "Ġ",
        "<0x41>",
    ],
    *[" "] * 25,
    *["  ", "    ", "\n", "\n\n", "\r\n", "\t", "\x0b", "\x00", "\x1c", "\x7f", "\x85", "\xa0", "\xad"],
    *["\u180e", "\u200b", "\u2028", "\u3000", "\ufeff"],
]
# Left out of training, so that they need byte fallback or the unknown token.
RARE = ["ʬ", "ᚠ", "𝔘", "𐍈", "\U0010ffff"]


def run_probe(build, action, folder, requests):
    encoded = [request if isinstance(request, bytes) else request.encode() for request in requests]
    stdin = b"".join(b"%d\n%s" % (len(request), request) for request in encoded)
    command = [build / "tests/probe_text", action, folder]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=60)


def ask(build, action, folder, requests):
    """One reply a request: ids, text or {"error": message}."""
    result = run_probe(build, action, folder, requests)
    assert result.returncode == 0, result.stderr
    replies = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(replies) == len(requests)
    return [bytes.fromhex(r).decode(errors="replace") if isinstance(r, str) else r for r in replies]


def load_error(build, action, folder):
    result = run_probe(build, action, folder, [])
    assert result.returncode == 1, result.stderr
    (line,) = result.stderr.decode().splitlines()
    return line


def smollm2_folder():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        files = [
            huggingface_hub.hf_hub_download(name, f) for f in ["tokenizer.json", "tokenizer_config.json"]
        ]
    except OSError as error:
        pytest.skip(f"cannot get {name}: {error}")
    return Path(files[0]).parent


def random_texts(seed, count, extra=()):
    rng = random.Random(seed)
    return ["".join(rng.choices([*FRAGMENTS, *extra], k=rng.randrange(25))) for _ in range(count)]


def byte_level(use_regex):
    return pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def split_then_bytes(pattern):
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), byte_level(False)])


def train_byte_level(family):
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama3"))
    tokenizer.pre_tokenizer = {
        "gpt2": byte_level(True),
        "smollm2": pre.Sequence([pre.Digits(individual_digits=True), byte_level(True)]),
        "llama3": split_then_bytes(LLAMA3_PATTERN),
        "qwen": split_then_bytes(LLAMA3_PATTERN.replace("{1,3}", "")),
    }[family]
    if family == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(random_texts(0, 500), trainer)

    # Without their merges, the last tokens can be reached only through ignore_merges.
    spec = json.loads(tokenizer.to_str())
    del spec["model"]["merges"][-300:]
    return Tokenizer.from_str(json.dumps(spec))


def train_byte_fallback(family):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    if family == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    reserved = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=900, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator(random_texts(0, 500), trainer)
    spec = json.loads(tokenizer.to_str())
    del spec["added_tokens"][1:]
    return Tokenizer.from_str(json.dumps(spec))


def train(family):
    tokenizer = train_byte_fallback(family) if family in ("llama2", "mistral") else train_byte_level(family)
    tokenizer.add_tokens(ADDED)
    bos = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
    )
    tokenizer.post_processor = {
        "llama3": processors.Sequence([processors.ByteLevel(), bos]),
        "llama2": bos,
        "mistral": bos,
    }.get(family, processors.ByteLevel())
    return tokenizer
