"""SmolLM2 in a stock llama.cpp, with and without the back end and fovea-llama."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

BACK_END = os.environ["FOVEA_GGML_BACK_END"]
COMMAND = [sys.executable, Path(__file__).parents[1] / "measure.py", os.environ["FOVEA_GGUF"]]


@functools.cache
def measure(precision, *flags):
    """`precision` is None for llama.cpp's own attention."""
    ours = ["--back-end", BACK_END] if precision else []
    environment = {**os.environ, "FOVEA_PRECISION": precision or "exact"}
    figures = json.loads(subprocess.check_output([*COMMAND, *flags, *ours], env=environment))
    print(f"\n{precision or 'stock'} {' '.join(flags)}: {figures}", end=" ")
    assert figures["served"] == (figures["calls"] if precision else 0)
    return figures


# In a quantized cache, any change flips codes in later layers. That moves the perplexity of one
# passage's decoded tokens by 0.5% in q8_0, and of a whole passage by 1% in q4_0, so these take 32.
SAMPLES = {
    ("f16", "perplexity"): (),
    ("f16", "decode_perplexity"): (),
    ("q8_0", "perplexity"): (),
    ("q8_0", "decode_perplexity"): ("--prompt", "128", "--passages", "32"),
    ("q4_0", "perplexity"): ("--prompt", "896", "--passages", "32"),
}


def perplexity(precision, cache, figure):
    return measure(precision, "perplexity", "--cache", cache, *SAMPLES[cache, figure])[figure]


@pytest.mark.parametrize(("cache", "figure"), [x for x in SAMPLES if x[0] != "q4_0"])
def test_perplexity_is_that_of_stock(cache, figure):
    ours, stock = (perplexity(side, cache, figure) for side in ("exact", None))
    assert ours == pytest.approx(stock, rel=0.002)


@pytest.mark.parametrize(("cache", "figure"), SAMPLES)
def test_fast_precision_keeps_the_perplexity(cache, figure):
    fast, exact = (perplexity(side, cache, figure) for side in ("fast", "exact"))
    assert fast != exact
    assert fast == pytest.approx(exact, rel=0.005)


ONE_LINE = """import ctypes, runpy, sys
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")"""


@pytest.mark.parametrize("way", ["launcher", "one line"])
def test_the_drop_in_gives_the_back_ends_result(way):
    launcher = Path(os.environ["FOVEA_LLAMA"])
    library = launcher.with_name("libfovea-llama.so")
    start = [launcher, COMMAND[0]] if way == "launcher" else [COMMAND[0], "-c", ONE_LINE, library]
    done = subprocess.run([*start, *COMMAND[1:], "perplexity"], capture_output=True, text=True)
    assert done.stderr.count("Fovea:") == done.stderr.count("Fovea: serving attention") == 1
    expected = perplexity("exact", "f16", "perplexity")
    assert json.loads(done.stdout)["perplexity"] == expected


def test_an_unknown_precision_is_refused():
    environment = {**os.environ, "FOVEA_PRECISION": "quick"}
    command = [*COMMAND, "speed", "--back-end", BACK_END]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode != 0
    assert "FOVEA_PRECISION is 'quick'; expected exact or fast" in result.stderr
