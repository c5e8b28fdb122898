"""Logits: close to transformers', and the same bits however a position is reached."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from tiny_models import FAMILIES, TOKENIZER_SIZE, write_model

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
F32_TOLERANCE = 1e-4
AFTER_TEXT = -1
RUN = ["run"]

ORIGINAL = {"original_max_position_embeddings": 512}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}
YARN = {"rope_type": "yarn", "factor": 4.0, **ORIGINAL}
SOME_WINDOWS = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
VARIANTS = {
    **{family: (family, {}) for family in FAMILIES},
    "llama-biases-linear": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    ),
    "llama-tied-llama3": ("llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3, "head_dim": 64}),
    "mistral-window-dynamic": (
        "mistral",
        {"sliding_window": 5, "rope_parameters": {"rope_type": "dynamic", "factor": 2.0}, "shard": True},
    ),
    "qwen2-tied-window-yarn": (
        "qwen2",
        {"tie_word_embeddings": True, "rope_parameters": YARN, **SOME_WINDOWS},
    ),
    "qwen3-biases-window-odd": (
        "qwen3",
        {"attention_bias": True, "shard": True, "vocab_size": 333, "head_dim": 80, **SOME_WINDOWS},
    ),
}


@pytest.fixture(params=["portable", "avx2", "avx512", "avx512bf16", "cuda"])
def run_steps(request, build, present_kernels, monkeypatch):
    """Runs the steps that probe_logits describes, on each set of kernels, and returns the rows they read."""
    if request.param not in present_kernels:
        pytest.skip(f"this machine or build has no {request.param}")
    device = "cuda" if request.param == "cuda" else "cpu"
    if device == "cpu":
        monkeypatch.setenv("DRAFTUNE_CPU", request.param)

    def run(folder, steps, *, n_threads=1):
        steps = [*steps, RUN]
        n_nodes = sum(len(step[2]) for step in steps if step[0] == "nodes")
        n_rows = n_nodes + sum(step[3] for step in steps if step[0] == "text")
        texts = [step for step in steps if step[0] == "text"]
        n_sequences = 1 + max(step[1] for step in texts)
        script = {
            # A chunk has outputs for as many rows as there may be nodes, up to its own limit.
            "limits": [n_sequences, max(len(step[2]) for step in texts), n_rows],
            "outputs": n_rows,
            "steps": steps,
        }
        line = [build / "tests" / "probe_logits", folder, device, str(n_threads)]
        result = subprocess.run(line, input=json.dumps(script).encode(), capture_output=True, timeout=600)
        assert result.returncode == 0, result.stderr.decode()
        return np.frombuffer(result.stdout, np.float32).reshape(n_rows, -1)

    return run


def random_tokens(count, seed=0):
    return random.Random(seed).choices(range(TOKENIZER_SIZE), k=count)


def prefill(tokens, sequence=0):
    return ["text", sequence, tokens, len(tokens)]


def relative_error(logits, exact):
    """The error's length over the logits' length: in the worst row, and over all rows."""
    rows = np.linalg.norm(logits - exact, axis=1) / np.linalg.norm(exact, axis=1)
    return rows.max(), np.linalg.norm(logits - exact) / np.linalg.norm(exact)


class Reference:
    """What transformers makes of some tokens: in F32, and in the checkpoint's own type."""

    def __init__(self, folder, dtype, tokens):
        self.folder, self.tokens = folder, tokens
        self.exact = self._logits("float32")
        self.narrow = None if dtype == "float32" else self._logits(dtype)

    def _logits(self, dtype):
        model = transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=getattr(torch, dtype))
        with torch.no_grad():
            return model(torch.tensor([self.tokens])).logits[0].float().numpy()

    def check(self, run_steps, name):
        worst, overall = relative_error(run_steps(self.folder, [prefill(self.tokens)]), self.exact)
        if self.narrow is None:
            print(f"\n{name}: worst row {worst:.2e}")
            assert worst < F32_TOLERANCE
        else:
            _, theirs = relative_error(self.narrow, self.exact)
            print(f"\n{name}: {overall:.2e}, transformers {theirs:.2e}, ratio {overall / theirs:.2f}")
            assert overall <= theirs


@pytest.fixture(scope="module", params=["float32", "float16", "bfloat16"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def references():
    return {}


@pytest.fixture
def tiny(references, tmp_path_factory, variant, dtype):
    if (variant, dtype) not in references:
        family, settings = VARIANTS[variant]
        folder = write_model(tmp_path_factory.mktemp(variant), family, dtype=dtype, **settings)
        references[variant, dtype] = Reference(folder, dtype, random_tokens(150))
    return references[variant, dtype]


@pytest.fixture(scope="module", params=["float32", "bfloat16"])
def real(request, tmp_path_factory):
    try:
        files = [huggingface_hub.hf_hub_download(REAL_MODEL, name) for name in REAL_FILES]
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be had: {error}")
    folder = Path(files[0]).parent
    question = [{"role": "user", "content": "Why is the sky blue, and what is 17 times 23?"}]
    tokens = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(question)["input_ids"]
    copy = tmp_path_factory.mktemp("real")
    if request.param == "float32":
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).save_pretrained(copy)
        folder = copy
    yield Reference(folder, request.param, tokens)
    shutil.rmtree(copy)


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiny_models_match_transformers(run_steps, tiny, request):
    tiny.check(run_steps, request.node.name)


def test_a_real_model_matches_transformers(run_steps, real, request):
    real.check(run_steps, request.node.name)


def assert_same_bits(logits, expected):
    np.testing.assert_array_equal(logits.view(np.uint32), expected.view(np.uint32))


def tree_around(path, sequence=0):
    """A step with `path` as the second branch at every level, and the nodes of that path."""
    tokens, parents = [], []
    for depth, token in enumerate(path):
        tokens += [(token + 1) % TOKENIZER_SIZE, token]
        parents += [2 * depth - 1 if depth else AFTER_TEXT] * 2
    return ["nodes", sequence, tokens, parents], list(range(1, len(tokens), 2))


@pytest.mark.parametrize("variant", ["llama-biases-linear", "qwen3-biases-window-odd"])
class TestSameBits:
    def test_token_by_token_with_two_threads(self, run_steps, tiny):
        tokens = tiny.tokens[:70]
        steps = [step for end in range(len(tokens)) for step in (["text", 0, tokens[: end + 1], 1], RUN)]
        assert_same_bits(
            run_steps(tiny.folder, steps, n_threads=2), run_steps(tiny.folder, [prefill(tokens)])
        )

    def test_in_a_tree_and_after_accepting_its_second_branch(self, run_steps, tiny):
        """The paths cross page edges, and one is as deep as a tree can be."""
        tokens = tiny.tokens
        steps, rows = [], []
        done = n_rows = 0
        for start, depth in [(1, 3), (13, 6), (31, 1), (48, 32), (81, 15), (120, 12)]:
            tree, path = tree_around(tokens[start : start + depth])
            steps += [["text", 0, tokens[:start], start - done], tree, RUN, ["accept", 0, path]]
            rows += [*range(n_rows, n_rows + start - done), *(n_rows + start - done + node for node in path)]
            n_rows += start - done + 2 * depth
            done = start + depth
        steps.append(["text", 0, tokens, len(tokens) - done])
        rows += range(n_rows, n_rows + len(tokens) - done)
        assert_same_bits(run_steps(tiny.folder, steps)[rows], run_steps(tiny.folder, [prefill(tokens)]))

    def test_after_reusing_a_prefix(self, run_steps, tiny):
        """The pages are published under other tokens, so only true reuse gives the right logits."""
        tokens = tiny.tokens[:60]
        alias = random_tokens(48, seed=1) + tokens[48:]
        steps = [prefill(tokens), RUN, ["publish", 0, alias[:50]], ["text", 1, alias, 8], RUN]
        steps += [["free", 0], ["free", 1], ["text", 0, alias, 8]]
        whole, while_held, after_release = np.split(run_steps(tiny.folder, steps), [60, 68])
        assert_same_bits(while_held, whole[-8:])
        assert_same_bits(after_release, whole[-8:])

    def test_past_the_edges_of_chunks(self, run_steps, tiny):
        """A chunk has up to 1,024 rows and 512 outputs. Each limit falls once in text and once in a tree."""
        tokens = random_tokens(1100)
        whole = run_steps(tiny.folder, [prefill(tokens)])
        assert_same_bits(run_steps(tiny.folder, [["text", 0, tokens, 100]]), whole[-100:])
        for n_text, n_read in [(1000, 0), (490, 490)]:
            tree, path = tree_around(tokens[n_text : n_text + 20], sequence=1)
            steps = [["text", 0, tokens[::-1][:7], 0], ["text", 1, tokens[:n_text], n_read], tree]
            assert_same_bits(run_steps(tiny.folder, steps)[n_read:][path], whole[n_text : n_text + 20])
