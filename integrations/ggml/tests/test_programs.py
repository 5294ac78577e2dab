"""SmolLM2 in llama.cpp's own programs, under fovea-llama."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))
from programs import Side, bench, perplexity, serve

STOCK = Side(os.environ["FOVEA_LLAMA_PROGRAMS"], os.environ["FOVEA_GGUF"])
OURS = Side(STOCK.programs, STOCK.model, os.environ["FOVEA_LLAMA"])
SHORT = ("-p", "16", "-n", "2")


@pytest.mark.parametrize("flags", ["", "-fa off", "-ctk q8_0 -ctv q8_0", "-kvu"])
def test_perplexity_is_that_of_stock(flags):
    ours, stock = (perplexity(side, *flags.split())["perplexity"] for side in (OURS, STOCK))
    print(f"\n{flags or 'default flags'}: {ours} against stock's {stock}", end=" ")
    assert ours == pytest.approx(stock, rel=0.002)


@pytest.mark.parametrize(
    "cache", ["f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"]
)
def test_the_server_answers_four_requests_at_once(cache):
    assert serve(OURS, "-ctk", cache, "-ctv", cache)["seconds"] > 0


def test_several_contexts_say_it_once():
    assert len(bench(OURS, *SHORT, "-fa", "0,1")) == 2


def test_it_says_why_it_does_not_serve():
    reason = "FOVEA_PRECISION is 'quick'; expected exact or fast"
    command = OURS.command("llama-bench", *SHORT)
    environment = os.environ | {"FOVEA_PRECISION": "quick"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0
    assert done.stderr.count("Fovea:") == 1
    assert f"Fovea: not serving attention: {reason}" in done.stderr
