"""Prompt files as people save them."""

import json
import subprocess

import pytest

TEXTS = ["Explain naïve Bayes.", '[INST] Say "你好" {politely}']


def message(role, content):
    return {"role": role, "content": content}


def asked(texts):
    return [[message("user", text)] for text in texts]


@pytest.fixture
def probe(build):
    def run(*arguments):
        """The conversations, or the one line of a refusal."""
        result = subprocess.run([build / "tests/probe_prompts", *arguments], capture_output=True, timeout=60)
        if result.returncode == 0:
            return json.loads(result.stdout)
        assert result.returncode == 1
        (line,) = result.stderr.decode().splitlines()
        return line

    return run


@pytest.fixture
def load(probe, tmp_path):
    def run(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return probe(tmp_path / name)

    return run


RECORDS = {
    "prompt": lambda text: {"id": 10**30, "prompt": text, "messages": None},
    "turns": lambda text: {"turns": [text, "And then?"]},
    "messages": lambda text: {"prompt": "x", "messages": [message("user", text), message("assistant", None)]},
    "parts": lambda text: {"messages": [message("user", [{"type": "text", "text": text}])]},
    "sharegpt": lambda text: {
        "conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": "A"}]
    },
    "bare messages": lambda text: [message("user", text)],
    "bare string": lambda text: text,
}
SAVINGS = [
    lambda text: text,
    lambda text: text + "\n",
    lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n",
    lambda text: text.replace("\n", "\r"),
    lambda text: "\n" + text.replace("\n", " \t\n\n") + "\n\n",
]


@pytest.mark.parametrize("form", RECORDS)
def test_json_forms_however_they_are_saved(load, form):
    records = [RECORDS[form](text) for text in TEXTS]
    layouts = [
        "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
        "\n".join(json.dumps(record, indent=2) for record in records),
        json.dumps(records),
        json.dumps(records, indent=2),
    ]
    for layout in layouts:
        for save in SAVINGS:
            assert load("p.jsonl", save(layout)) == asked(TEXTS)
        if layout[0] != '"':
            assert load("p.txt", layout) == load("p", layout) == asked(TEXTS)


@pytest.mark.parametrize(
    "first", [*TEXTS, '{"a": 1} is what?', '["a", "b"] is a list', "[1, 2]", "{x} + 1", "# 1"]
)
def test_text_lines_however_they_are_saved(load, first):
    for save in SAVINGS:
        assert load("p.txt", save(f"{first}\nSecond")) == asked([first, "Second"])


def test_joined_files_with_byte_order_marks(load):
    assert load("p.jsonl", '\ufeff{"prompt": "a"}\n\ufeff{"prompt": "b"}\n') == asked("ab")
    assert load("p.txt", "\ufeffa\n\ufeffb\n") == asked("ab")


def test_history_is_kept_up_to_the_last_reply(load):
    speakers = ["human", "gpt", "human", "gpt"]
    record = {"system": "S", "conversations": [{"from": who, "value": " \0\n"} for who in speakers]}
    history = [message(role, " \0\n") for role in ["user", "assistant", "user"]]
    assert load("p.json", json.dumps(record)) == [[message("system", "S"), *history]]


GOOD = '{"prompt": "a"}\n'


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("p.jsonl", GOOD + '{"prompt": "b"\n' + GOOD, 2, "not valid JSON"),
        ("p.txt", '{"prompt": "b\n' + GOOD, 1, "not valid JSON"),
        ("p.txt", "{'prompt': 'b'}\n", 1, "not valid JSON"),
        ("p.txt", GOOD + "plain", 2, "not valid JSON"),
        ("p.txt", "Title\r\n" + GOOD, 2, "one form"),
        ("p.jsonl", '{"prompt": "a", "prompt": "b"}', 1, "duplicate"),
        ("p.jsonl", GOOD + '\n{"question": "b"}', 3, '"prompt", "messages", "turns" or "conversations"'),
        ("p.jsonl", '{"prompt": ["a", "b"]}', 1, "found no prompt"),
        ("p.jsonl", '{"turns": []}', 1, "found no prompt"),
        ("p.jsonl", '{"prompt": " "}', 1, "empty"),
        ("p.jsonl", '["a", "b"]\n["c"]', 2, "one object a line"),
        ("p.json", '[\n"a",\n3\n]', 3, "found no prompt"),
        ("p.json", '[\n"a"\n"b"]', 3, "comma"),
        ("p.json", '["a"', 1, "closing ]"),
        ("p.json", json.dumps([message("robot", "a")]), 1, 'message 1: the role is "robot"'),
        ("p.json", json.dumps([message("assistant", "a")]), 1, "no message is from the user"),
        ("p.json", json.dumps([message("user", [{"type": "image_url"}])]), 1, "part 1 is not text"),
        ("p.json", json.dumps([message("user", 3)]), 1, "no text"),
        ("p.json", "[]", 1, "no prompts"),
        ("p.txt", "", 1, "no prompts"),
        ("p.txt", "a\ncafé".encode("latin-1"), 2, "save the file as UTF-8"),
        ("p.txt", "a".encode("utf-16"), 1, "save the file as UTF-8"),
        ("p.txt", "a".encode("utf-16-le"), 1, "save the file as UTF-8"),
        pytest.param("p.json", "[" * 100_000, 1, "not valid JSON", id="deep"),
        pytest.param("p.txt", "a\n" * 100_001, 100_001, "limit of 100000 prompts", id="many"),
        pytest.param("p.txt", "a" * (2**22 + 1), 1, "limit of 4194304 bytes", id="long line"),
        pytest.param("p.json", json.dumps("a" * 2**22), 1, "limit of 4194304 bytes", id="long record"),
    ],
)
def test_refusals_name_the_file_line_and_cause(load, name, content, line, cause):
    refusal = load(name, content)
    assert f"{name}, line {line}: " in refusal and cause in refusal


def test_files_that_are_not_read(probe, load, tmp_path):
    assert "No such file" in probe(tmp_path / "absent.txt")
    assert "is a table" in load("p.CSV", "id,prompt\n1,Hello\n")
    with open(tmp_path / "huge.txt", "wb") as file:
        file.truncate(2**26 + 1)
    assert "limit of 67108864 bytes" in probe(tmp_path / "huge.txt")


def test_a_prompt_given_as_text(probe):
    assert probe("--text", " two\nlines ") == asked([" two\nlines "])
    assert "not UTF-8 at byte 3" in probe("--text", b"caf\xe9")
    assert "empty" in probe("--text", "")


def test_builtin_prompts(probe):
    texts = [only["content"] for (only,) in probe()]
    assert len(set(texts)) == 64
    for index, text in enumerate(texts):
        task, _, passage = text.partition("\n\n")
        assert len(task.split()) <= 30
        assert 50 <= len(passage.split()) <= 80 if index % 4 == 3 else not passage
