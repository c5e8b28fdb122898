"""The tokenizer against the tokenizers library."""

import functools
import json
import random
import time

import pytest
from text_support import ADDED, FAMILIES, RARE, ask, load_error, random_texts, smollm2_folder, train
from tokenizers import Tokenizer

TEXTS = random_texts(1, 600, [*RARE, *(token.content for token in ADDED), "<|im_start|>", "<|endoftext|>"])


@functools.cache
def trained_json(family):
    return train(family).to_str(pretty=True)


def spec_of(family):
    return json.loads(trained_json(family))


def save(folder, spec):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(spec if isinstance(spec, str) else json.dumps(spec), "utf-8")
    return folder


def check_encoding(build, folder, texts=TEXTS, special=True):
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    found = ask(build, "encode-special" if special else "encode", folder, texts)
    for text, ids in zip(texts, found, strict=True):
        assert ids == oracle.encode(text, add_special_tokens=special).ids, repr(text[:500])
    return oracle, found


def check_decoding(build, folder, oracle, lists):
    found = ask(build, "decode", folder, [json.dumps(ids) for ids in lists])
    assert found == [oracle.decode(ids) for ids in lists]


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_encodes_and_decodes_as_the_library_does(build, tmp_path, family, special):
    save(tmp_path, trained_json(family))
    check_decoding(build, tmp_path, *check_encoding(build, tmp_path, special=special))


def test_real_smollm2(build):
    folder = smollm2_folder()
    oracle, lists = check_encoding(build, folder)
    rng = random.Random(2)
    lists += [[rng.randrange(50_000) for _ in range(40)] for _ in range(200)]
    check_decoding(build, folder, oracle, lists)


def metaspace(scheme, split):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


PRE_TOKENIZERS = [
    *(metaspace(scheme, split) for scheme in ["always", "first", "never"] for split in [False, True]),
    *(
        {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
        for pattern in [{"String": " "}, {"Regex": r"\s|\p{L}{2}"}]
        for behavior in ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
        for invert in [False, True]
    ),
    {"type": "Split", "pattern": {"Regex": r"\d*"}, "behavior": "Isolated", "invert": False},
    {"type": "Digits", "individual_digits": False},
    {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": True},
    {
        "type": "Sequence",
        "pretokenizers": [{"type": "Digits", "individual_digits": True}, metaspace("first", True)],
    },
]


@pytest.mark.parametrize("part", PRE_TOKENIZERS, ids=json.dumps)
def test_pre_tokenizer_options(build, tmp_path, part):
    check_encoding(build, save(tmp_path, spec_of("mistral") | {"pre_tokenizer": part}), TEXTS[:150])


@pytest.mark.parametrize("options", [{"fuse_unk": True}, {"fuse_unk": False}, {"unk_token": None}])
@pytest.mark.parametrize("fallback", [False, True])
def test_characters_outside_the_vocabulary(build, tmp_path, options, fallback):
    spec = spec_of("llama2")
    spec["model"] |= options | {"byte_fallback": fallback}
    spec["model"]["vocab"]["no byte F0"] = spec["model"]["vocab"].pop("<0xF0>")
    check_encoding(build, save(tmp_path, spec), random_texts(3, 200, RARE * 10))


def test_merges_spelled_as_strings_and_nul_in_a_key(build, tmp_path):
    spec = spec_of("llama2")
    assert "\0" in spec["model"]["vocab"]
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    check_encoding(build, save(tmp_path, spec))


def test_tokens_after_the_text(build, tmp_path):
    spec = spec_of("llama2")
    spec["post_processor"]["single"].append({"SpecialToken": {"id": "<s>", "type_id": 0}})
    check_encoding(build, save(tmp_path, spec), TEXTS[:20])


@pytest.mark.parametrize("decoder", [None, metaspace("always", True), metaspace("never", True)])
def test_other_decoders(build, tmp_path, decoder):
    save(tmp_path, spec_of("mistral") | {"decoder": decoder})
    check_decoding(build, tmp_path, *check_encoding(build, tmp_path, ["the quick  there", "Then <think> 42"]))


@pytest.mark.parametrize("family", ["qwen", "llama2"])
def test_a_megabyte_word_is_not_quadratic(build, tmp_path, family):
    save(tmp_path, trained_json(family))
    units = ["a", " ", "there", "e\u0301"]
    check_encoding(build, tmp_path, [*(unit * 2000 for unit in units), "".join(random_texts(4, 500, RARE))])
    started = time.monotonic()
    texts = [unit * (2**20 // len(unit.encode())) for unit in units]
    assert all(len(ids) > 10_000 for ids in ask(build, "encode", tmp_path, texts))
    assert time.monotonic() - started < 20


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"caf\xe9 au lait", "not UTF-8 at byte 3"),
        (b"ab\xf0\x9f\x99", "not UTF-8 at byte 2"),
        (b"\xc0\x80", "not UTF-8 at byte 0"),
        (b"a\xed\xa0\x80", "not UTF-8 at byte 1"),
        (b"\xf4\x90\x80\x80", "not UTF-8 at byte 0"),
        pytest.param(b"a" * (2**24 + 1), "the limit is 16777216", id="long"),
        pytest.param("a" + "\u0301\u0323" * 100_000, "1000 combining marks", id="marks"),
    ],
)
def test_refused_text(build, tmp_path, text, cause):
    (reply,) = ask(build, "encode", save(tmp_path, trained_json("qwen")), [text])
    assert cause in reply["error"]


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("model", {"type": "Unigram"}, "Unigram"),
        ("model", {"dropout": 0.1}, "dropout"),
        ("model", {"end_of_word_suffix": "</w>"}, "</w>"),
        ("model", {"merges": [["zz", "top"]]}, '"zz" and "top"'),
        ("model", {"merges": ["nospace"]}, "model.merges"),
        ("model", {"vocab": {"a": 0, "b": 0}}, "distinct"),
        ("model", {"vocab": {"a": 2**40}}, "below 4194304"),
        ("model", {"vocab": {"a": -1}}, "model.vocab"),
        ("model", {"vocab": {"a": 1.5}}, "model.vocab"),
        ("normalizer", {"type": "Lowercase"}, "Lowercase"),
        ("pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
        (
            "pre_tokenizer",
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(a"}},
            "parenthesis",
        ),
        (
            "pre_tokenizer",
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "[a[b]]"}},
            "nested",
        ),
        ("post_processor", {"type": "RobertaProcessing"}, "RobertaProcessing"),
        ("decoder", {"type": "WordPiece"}, "WordPiece"),
    ],
)
def test_unsupported_parts_are_named(build, tmp_path, part, change, cause):
    spec = spec_of("qwen")
    spec[part] |= change
    message = load_error(build, "encode", save(tmp_path, spec))
    assert "tokenizer.json" in message and cause in message


def test_missing_and_cut_files(build, tmp_path):
    assert "No such file" in load_error(build, "encode", tmp_path)
    whole = trained_json("llama2").encode()
    for length in range(0, len(whole), len(whole) // 40):
        (tmp_path / "tokenizer.json").write_bytes(whole[:length])
        assert "cut short" in load_error(build, "encode", tmp_path)


def test_a_pair_may_differ_in_size_but_not_in_meaning(build, tmp_path):
    target = save(tmp_path / "target", trained_json("qwen"))
    shorter = spec_of("qwen")
    dropped = shorter["added_tokens"].pop()
    renamed = spec_of("qwen")
    renamed["added_tokens"][-1]["content"] = "<other>"
    drafts = [str(save(tmp_path / "shorter", shorter)), str(save(tmp_path / "renamed", renamed))]
    size, refusal = ask(build, "pair", target, drafts)
    assert size == dropped["id"]
    assert f"token {dropped['id']} is" in refusal["error"] and '"<other>" in the draft' in refusal["error"]
