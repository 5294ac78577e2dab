"""Runs one engine for the driver: python -m peers.worker MODULE THREADS SOCKET"""

import importlib
import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

import numpy as np

from .case import Array, Case, Inputs, checked_tokens
from .engines import Path

BURST_SECONDS = 0.04
# Above any format's rounding: such an output is another computation.
WRONG = 0.1


@contextmanager
def _noting(failures: list[str], what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the report lists it
        failures.append(f"{what}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")


def _warm_up(path: Path, case: Case, expected: Array) -> tuple[float, float]:
    start = time.perf_counter()
    result = path.calls[0]()
    seconds = time.perf_counter() - start
    difference = path.output(result)[checked_tokens(case)] - expected
    error = float(np.linalg.norm(difference) / np.linalg.norm(expected))
    if not error < WRONG:
        raise ValueError(f"its output is wrong: relative error {error:.2g}")
    for call in path.calls[1:]:
        call()
    return error, seconds


class Worker:
    def __init__(self, module: str, threads: int) -> None:
        self.module = module
        self.threads = threads
        self.paths: dict[str, Path] = {}
        self.turn = itertools.count()

    def start(self) -> tuple[str, tuple[str, ...]]:
        self.engine = importlib.import_module(f".engines.{self.module}", __package__)
        return str(self.engine.VERSION), self.engine.TYPES

    def prepare(self, case: Case, folder: str) -> tuple[dict[str, tuple[float, float]], list[str]]:
        """Returns each path's error and the time of its first call, and why any others failed."""
        self.paths = {}
        with np.load(f"{folder}/case.npz") as saved:
            inputs, expected = Inputs(saved["q"], saved["k"], saved["v"]), saved["expected"]
        first_calls, failures = {}, list[str]()
        with _noting(failures, "setting up"):
            for path in self.engine.paths(case, inputs, self.threads):
                with _noting(failures, path.name):
                    first_calls[path.name] = _warm_up(path, case, expected)
                    self.paths[path.name] = path
        return first_calls, failures

    def time(self, name: str) -> float:
        """The median of a burst of calls, each on the next copy of the cache."""
        calls = self.paths[name].calls
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < BURST_SECONDS:
            calls[next(self.turn) % len(calls)]()
            marks.append(time.perf_counter())
        return float(np.median(np.diff(marks)))


def main() -> None:
    worker = Worker(sys.argv[1], int(sys.argv[2]))
    with Connection(int(sys.argv[3])) as driver:
        for method, *arguments in iter(driver.recv, None):
            result, failures = None, list[str]()
            with _noting(failures, method):
                result = getattr(worker, method)(*arguments)
            driver.send((result, failures))


if __name__ == "__main__":
    main()
