"""Runs bench/cuda/compare.py on small tensors and the CPU's kernels: rehearse_compare.py LIBRARY

What it asks of torch.cuda goes to stand-ins that check each name and argument. No time is real,
and cuDNN's refusal is expected.
"""

import contextlib
import io
import sys
from pathlib import Path
from unittest import mock

import torch

sys.path.insert(0, str(Path(__file__).parents[2] / "bench/cuda"))
import compare

names = ("CUDAGraph", "graph", "Event", "current_stream", "get_device_name")
cuda = {name: mock.create_autospec(getattr(torch.cuda, name)) for name in names}
cuda["Event"].return_value.elapsed_time.return_value = 1.0
cuda["current_stream"].return_value.cuda_stream = 0
cuda["graph"].return_value.__exit__.return_value = False
cuda["get_device_name"].return_value = "No GPU"
with mock.patch.multiple(torch.cuda, **cuda), contextlib.redirect_stdout(io.StringIO()) as report:
    compare.compare(sys.argv[1], shrink=32)
lines = report.getvalue().splitlines()
assert len(lines) == 20 and lines[-1].startswith("decode, pages of 16:"), lines
print(f"compare.py checked its results and wrote {len(lines)} lines, on the CPU")
