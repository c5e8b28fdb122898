"""Speculation leaves the distribution of whole sequences as transformers gives it."""

import collections
import json
import subprocess

import pytest
import scipy.stats
import torch
import transformers
from tiny_models import write_draft, write_model

PROMPT = [41, 7, 300, 99, 158]
N_SEEDS = 4000
LEAST_EXPECTED = 5
SIGNIFICANCE = 1e-3
UNFILTERED = {"temperature": 1.0, "top_k": 0, "top_p": 1.0}
FILTERED = {"temperature": 1.6, "top_k": 6, "top_p": 0.8}


class Sampler:
    def __init__(self, build, device, folder):
        self.program = build / "tests" / "probe_sampling"
        target = write_model(folder / "target", "llama", eos_token_id=None)
        self.job = {
            "target": str(target),
            "draft": str(write_draft(folder / "draft", target)),
            "device": device,
            "prompt": PROMPT,
            "seeds": N_SEEDS,
        }
        self.model = transformers.AutoModelForCausalLM.from_pretrained(target)

    def draw(self, sampling, *, shape="2,3,8", shared_noise=False, wrong_every=0):
        """Three tokens for each seed. The first comes from the prompt's pass, and the rest from trees."""
        options = {"shape": shape, "shared_noise": shared_noise, "wrong_every": wrong_every, "max_tokens": 3}
        output = subprocess.check_output(
            [self.program, json.dumps(self.job | sampling | options)], timeout=600
        )
        lines = [tuple(map(int, line.split())) for line in output.splitlines()]
        n_accepted = sum(line[0] == 1 for line in lines)
        assert 0.1 * N_SEEDS < n_accepted < N_SEEDS, "drafts must be both accepted and rejected"
        return [line[1:] for line in lines]

    def probabilities(self, prefixes, temperature, top_k, top_p):
        """Of the token after each of some prefixes of one length."""
        ids = torch.tensor([[*PROMPT, *prefix] for prefix in prefixes])
        warpers = [transformers.TemperatureLogitsWarper(temperature), transformers.TopPLogitsWarper(top_p)]
        if top_k:
            warpers.insert(1, transformers.TopKLogitsWarper(top_k))
        with torch.no_grad():
            logits = self.model(ids, logits_to_keep=1).logits[:, -1].double()
        return transformers.LogitsProcessorList(warpers)(ids, logits).softmax(-1).tolist()

    def p_value(self, draws, sampling, length):
        """Of Pearson's test on the first `length` tokens. Rare sequences share one cell."""
        expected = {(): float(len(draws))}
        for place in range(length):
            rows = dict(zip(expected, self.probabilities(expected, **sampling), strict=True))
            if any(draw[:place] in rows and rows[draw[:place]][draw[place]] == 0 for draw in draws):
                return 0.0
            expected = {
                (*prefix, token): count * probability
                for prefix, count in expected.items()
                for token, probability in enumerate(rows[prefix])
                if count * probability >= LEAST_EXPECTED
            }
        assert len(expected) >= 5, "too few cells to tell anything"
        counts = collections.Counter(draw[:length] for draw in draws)
        cells = [(counts[sequence], count) for sequence, count in expected.items()]
        rest = (len(draws) - sum(seen for seen, _ in cells), len(draws) - sum(expected.values()))
        if rest[1] > 1e-6:
            cells.append(rest)
        return scipy.stats.chisquare(*zip(*cells, strict=True)).pvalue


@pytest.fixture(scope="module")
def sampler(build, device, tmp_path_factory):
    return Sampler(build, device, tmp_path_factory.mktemp("sampling"))


@pytest.mark.parametrize(
    ("sampling", "shape", "shared_noise"),
    [
        (UNFILTERED, "2,3,8", False),
        (UNFILTERED | {"temperature": 0.7}, "2,1,3", True),
        (UNFILTERED | {"temperature": 1.5, "top_k": 4}, "1,2,3", True),
        (UNFILTERED | {"top_p": 0.85}, "2,1,3", False),
        (FILTERED, "2,2,5", True),
    ],
)
def test_sequences_have_the_targets_distribution(sampler, sampling, shape, shared_noise):
    draws = sampler.draw(sampling, shape=shape, shared_noise=shared_noise)
    p_values = [sampler.p_value(draws, sampling, length) for length in (2, 3)]
    print(f"\n{sampling}: p = {p_values[0]:.3f} for two tokens, {p_values[1]:.3f} for three")
    assert min(p_values) > SIGNIFICANCE


@pytest.mark.parametrize(
    ("sampling", "mistake", "wrong_every"),
    [
        pytest.param(UNFILTERED, {}, 4, id="ignores-some-rejections"),
        pytest.param(UNFILTERED, {"temperature": 1.15}, 0, id="too-hot"),
        pytest.param(FILTERED, {"top_k": 5}, 0, id="top-k-off-by-one"),
        pytest.param(FILTERED, {"top_p": 1.0}, 0, id="no-top-p"),
    ],
)
def test_a_wrong_sampler_fails_the_same_test(sampler, sampling, mistake, wrong_every):
    draws = sampler.draw(sampling | mistake, shape="2,1,3", wrong_every=wrong_every)
    p_values = [sampler.p_value(draws, sampling, length) for length in (2, 3)]
    print(f"\np = {p_values[0]:.1e} for two tokens, {p_values[1]:.1e} for three")
    assert max(p_values) < SIGNIFICANCE
