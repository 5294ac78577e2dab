"""What importing an adapter does, each in a process of its own."""

import subprocess
import sys

import pytest

UNCHANGED = """
import torch, transformers
from transformers import masking_utils, modeling_utils, cache_utils

def state():
    owners = [torch.nn.functional, torch.nn.MultiheadAttention, torch.backends.mha, masking_utils,
              modeling_utils, cache_utils, transformers.PreTrainedModel, transformers.DynamicCache,
              transformers.GenerationMixin]
    operators = ["scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu",
                 "_native_multi_head_attention"]
    return ([dict(vars(x)) for x in owners],
            [torch._C._dispatch_dump("aten::" + name) for name in operators])

before = state()
import fovea.torch, fovea.transformers
assert state() == before
with fovea.torch.enabled():
    assert state()[0] == before[0] and state()[1] != before[1]
"""


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_it_changes_nothing_of_the_hosts():
    result = run(UNCHANGED)
    assert result.returncode == 0, result.stderr


def test_another_librarys_kernel_is_not_put_out_of_use():
    last_line = run("""
import torch, fovea.torch
library = torch.library.Library("aten", "IMPL")
library.impl("_scaled_dot_product_flash_attention_for_cpu", print, "CPU")
fovea.torch.enabled().__enter__()
""").stderr.splitlines()[-1]
    assert last_line.startswith("RuntimeError: Fovea cannot be enabled")


@pytest.mark.parametrize(("host", "version"), [("torch", "2.9.1"), ("transformers", "5.20.0")])
def test_an_older_host_is_refused(host, version):
    old = f"{host}.__version__ = type({host}.__version__)('{version}')"
    last_line = run(f"import {host}; {old}; import fovea.{host}").stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: Fovea needs") and last_line.endswith(version)
