#!/usr/bin/env python3
"""Time verify passes beside llama.cpp's llama-bench, taking turns so that the machine's drift falls on both.

draftune computes logits for every row, as verifying needs. llama-bench computes them only for the last row,
unless it is asked for embeddings, so it is timed both ways.

Example:
    tests/bench/against_llama_cpp.py build/draftune HuggingFaceTB/SmolLM2-1.7B-Instruct \\
        llama.cpp/build/bin/llama-bench smollm2-1.7b-bf16.gguf
"""

import argparse
import json
import os
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from real_pair import Draftune

# Rows, whether every row has logits, and the attention setting.
Setting = tuple[int, bool, str]


def time_peer(arguments: argparse.Namespace) -> dict[Setting, list[float]]:
    """Milliseconds for each setting."""
    line = [arguments.llama_bench, "-m", arguments.gguf, "-t", arguments.threads, "-p", arguments.rows]
    line += [
        "-n",
        0,
        "-d",
        arguments.context,
        "-fa",
        "0,1",
        "-embd",
        "0,1",
        "-r",
        arguments.repeats,
        "-o",
        "json",
    ]
    tests = json.loads(subprocess.run(list(map(str, line)), capture_output=True, check=True).stdout)
    return {
        (test["n_prompt"], bool(test["embeddings"]), str(test["flash_attn"])): [
            ns / 1e6 for ns in test["samples_ns"]
        ]
        for test in tests
    }


def describe(samples: list[float]) -> str:
    return f"{statistics.median(samples):7.1f} ({min(samples):.0f} to {max(samples):.0f})".ljust(24)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("target")
    parser.add_argument("llama_bench", type=Path, help="compiled for this processor")
    parser.add_argument("gguf", type=Path, help="the same model in the same type")
    parser.add_argument("--rows", default="1,8,16")
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--repeats", type=int, default=5, help="in each turn (%(default)s)")
    parser.add_argument("--turns", type=int, default=2)
    arguments = parser.parse_args()

    settings = {
        name: getattr(arguments, name) for name in ("target", "rows", "context", "threads", "repeats")
    }
    ours: dict[int, list[float]] = defaultdict(list)
    theirs: dict[Setting, list[float]] = defaultdict(list)
    for turn in range(arguments.turns + 1):
        for timed in Draftune(arguments.binary).run("bench", device="cpu", **settings)["passes"]:
            ours[timed["rows"]].append(timed["ms"])
        if turn < arguments.turns:
            for key, samples in time_peer(arguments).items():
                theirs[key] += samples

    print(f"rows {'draftune ms':24} {'llama.cpp, every row':24} ratio {'llama.cpp, last row':24} ratio")
    for rows, medians in ours.items():
        line = f"{rows:4} {describe(medians)}"
        for every_row in (True, False):
            best = min(
                (ms for key, ms in theirs.items() if key[:2] == (rows, every_row)), key=statistics.median
            )
            line += f" {describe(best)} {statistics.median(best) / statistics.median(medians):5.2f}"
        print(line)
    print("llama.cpp has its better attention setting for each row count.")


if __name__ == "__main__":
    main()
