"""Runs a GGUF model in a stock llama.cpp with flash attention on, and prints figures as JSON.

With --back-end, its attention runs on Fovea.
"""

import argparse
import ctypes
import json
import pathlib
import sys
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import llama_cpp
import numpy as np

CACHE_TYPES = {
    name: getattr(llama_cpp, f"GGML_TYPE_{name.upper()}") for name in ("f16", "q8_0", "q4_0")
}
SINGLE_STEPS = 128


def load_back_end(path: str) -> Callable[[], int]:
    """Does what GGML_BACKEND_PATH does for llama.cpp's own programs. Returns the call counter."""
    ggml = ctypes.CDLL(str(next(pathlib.Path(llama_cpp.__path__[0], "lib").glob("libggml.*"))))
    ggml.ggml_backend_load.restype = ctypes.c_void_p
    registry = ggml.ggml_backend_load(path.encode())
    if registry is None:
        sys.exit(f"ggml could not load {path}")
    find = ggml.ggml_backend_reg_get_proc_address
    find.restype = ctypes.c_void_p
    address = find(ctypes.c_void_p(registry), b"ggml_backend_fovea_calls_served")
    return ctypes.CFUNCTYPE(ctypes.c_int64)(address)


def losses_of(model: Any, tokens: list[int]) -> list[float]:
    model.reset()
    model.eval(tokens[:-SINGLE_STEPS])
    for token in tokens[-SINGLE_STEPS:]:
        model.eval([token])
    rows = zip(model.scores, tokens[1:], strict=False)
    return [-model.logits_to_logprobs(logits)[token] for logits, token in rows]


def measure_perplexity(model: Any, passages: list[list[int]]) -> dict[str, float]:
    """Of prompts, and of the tokens after them, which are decoded one at a time."""
    losses = np.array([losses_of(model, tokens) for tokens in passages])
    return {
        "perplexity": float(np.exp(losses.mean())),
        "decode_perplexity": float(np.exp(losses[:, -SINGLE_STEPS:].mean())),
    }


def measure_speed(model: Any, tokens: list[int]) -> dict[str, float]:
    prompt = tokens[:-SINGLE_STEPS]
    marks = [time.perf_counter()]
    for step in [prompt, *([token] for token in tokens[-SINGLE_STEPS:])]:
        model.eval(step)
        marks.append(time.perf_counter())
    seconds = np.diff(marks)
    return {"prompt": len(prompt) / seconds[0], "generation": 1 / float(np.median(seconds[1:]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("figures", choices=["perplexity", "speed"])
    parser.add_argument("--back-end", help="the path of libggml-fovea.so")
    parser.add_argument("--cache", choices=list(CACHE_TYPES), default="f16")
    parser.add_argument("--prompt", type=int, default=2048, help="tokens")
    parser.add_argument("--passages", type=int, default=1, help="for perplexity, each on its own")
    parser.add_argument("--threads", type=int, default=2)
    flags = parser.parse_args()
    calls_served = load_back_end(flags.back_end) if flags.back_end else lambda: 0
    length = flags.prompt + SINGLE_STEPS
    model = llama_cpp.Llama(
        flags.model,
        flash_attn=True,
        n_ctx=length,
        n_threads=flags.threads,
        n_threads_batch=flags.threads,
        type_k=CACHE_TYPES[flags.cache],
        type_v=CACHE_TYPES[flags.cache],
        logits_all=flags.figures == "perplexity",
        verbose=False,
    )
    # English prose that every Python has: its language reference.
    tokens = model.tokenize(" ".join(" ".join(topics.values()).split()).encode())
    count = flags.passages if flags.figures == "perplexity" else 1
    if not 0 < count * length <= len(tokens):
        sys.exit(f"the text has {len(tokens)} tokens; {count} x {length} were asked for")
    passages = [tokens[i * length : (i + 1) * length] for i in range(count)]
    if flags.figures == "speed":
        figures = measure_speed(model, passages[0])
    else:
        figures = measure_perplexity(model, passages)
    layers = int(model.metadata[model.metadata["general.architecture"] + ".block_count"])
    calls = count * layers * (len(range(0, flags.prompt, model.n_batch)) + SINGLE_STEPS)
    print(json.dumps({**figures, "calls": calls, "served": calls_served()}))


if __name__ == "__main__":
    main()
