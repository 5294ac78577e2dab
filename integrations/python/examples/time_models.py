"""Times three real models on Fovea and on PyTorch's SDPA, in turn, and prints a table."""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import fovea.torch
import torch
from fovea.transformers import FoveaCache
from transformers import AutoModel, AutoModelForCausalLM, DynamicCache

# The ways take their steps in turn, so that the machine's drift falls on all alike.
Steps = Iterator[tuple[str, float]]  # a call, and its seconds
Ways = dict[str, Callable[[], Steps]]


def timed(work: Callable[[], Any], repeats: int = 1) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def smollm2() -> Ways:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = torch.randint(3, 40000, (1, 4096))

    def run(implementation: str, make_cache: Callable[..., Any]) -> Steps:
        model.set_attn_implementation(implementation)
        step = partial(model, cache=make_cache(config=model.config), logits_to_keep=1)
        yield "prefill of 4,096", timed(partial(step, ids))
        for _ in range(32):
            model.set_attn_implementation(implementation)
            yield "a token", timed(partial(step, ids[:, :1]))

    return {
        "SDPA": partial(run, "sdpa", DynamicCache),
        "adapter": partial(run, "fovea", DynamicCache),
        "adapter, FoveaCache": partial(run, "fovea", FoveaCache),
        "adapter, FoveaCache in q8_0": partial(run, "fovea", partial(FoveaCache, dtype="q8_0")),
    }


def encoder(model: Any, label: str, repeats: int, inputs: torch.Tensor) -> Ways:
    def run(implementation: str, context: Callable[[], Any]) -> Steps:
        model.set_attn_implementation(implementation)
        with context():
            seconds = timed(partial(model, inputs), repeats)
        yield label, seconds

    return {
        "SDPA": partial(run, "sdpa", nullcontext),
        "adapter": partial(run, "fovea", nullcontext),
        "enabled()": partial(run, "sdpa", fovea.torch.enabled),
    }


def whisper() -> Ways:
    model = AutoModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32).encoder
    return encoder(model, "the encoder", 3, torch.randn(1, 80, 3000) / 4)


def minilm() -> Ways:
    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return encoder(model, "16 tokens", 20, torch.randint(1000, 20000, (1, 16)))


# Quick calls take more rounds.
MODELS = {"smollm2": (smollm2, 1), "whisper": (whisper, 3), "minilm": (minilm, 20)}


def compare(name: str, rounds: int) -> None:
    load, factor = MODELS[name]
    ways = load()
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(rounds * factor):
        for steps in zip(*(run() for run in ways.values()), strict=True):
            for way, (call, seconds) in zip(ways, steps, strict=True):
                times[call, way].append(seconds)
    for (call, way), own in times.items():
        speed = statistics.median(a / b for a, b in zip(times[call, "SDPA"], own, strict=True))
        ms = 1000 * statistics.median(own)
        print(f"| {name}: {call} | {way} | {ms:.4g} | {speed:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=5, help="the median counts")
    parser.add_argument("--threads", type=int, default=2)
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    torch.set_grad_enabled(False)
    print("| Call | On | ms | Speed |\n|---|---|---|---|")
    for name in flags.models:
        compare(name, flags.rounds)


if __name__ == "__main__":
    main()
