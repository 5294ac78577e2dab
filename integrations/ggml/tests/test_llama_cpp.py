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


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_perplexity_is_that_of_stock(cache):
    ours, stock = (measure(side, "perplexity", "--cache", cache) for side in ("exact", None))
    for figure in ("perplexity", "decode_perplexity"):
        assert ours[figure] == pytest.approx(stock[figure], rel=0.002)


@pytest.mark.parametrize("cache", ["f16", "q8_0", "q4_0"])
def test_fast_precision_keeps_the_perplexity(cache):
    fast, exact = (measure(side, "perplexity", "--cache", cache) for side in ("fast", "exact"))
    assert fast["perplexity"] != exact["perplexity"]
    assert fast["perplexity"] == pytest.approx(exact["perplexity"], rel=0.005)
    # In q4_0, any change flips codes in later layers, which so few tokens cannot average out.
    if cache != "q4_0":
        assert fast["decode_perplexity"] == pytest.approx(exact["decode_perplexity"], rel=0.005)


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
    expected = measure("exact", "perplexity", "--cache", "f16")["perplexity"]
    assert json.loads(done.stdout)["perplexity"] == expected


def test_an_unknown_precision_is_refused():
    environment = {**os.environ, "FOVEA_PRECISION": "quick"}
    command = [*COMMAND, "speed", "--back-end", BACK_END]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode != 0
    assert "FOVEA_PRECISION is 'quick'; expected exact or fast" in result.stderr
