"""Times the CUDA back end beside PyTorch's SDPA back ends, in bf16: compare.py LIBRARY"""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

Work = Callable[[], Any]
ROUNDS = 7
SIZES = ("batch", "q_heads", "kv_heads", "dim", "q_len", "kv_len", "window")


class BenchCall(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("q", "k", "v", "out", "mask", "pages")),
        *((name, ctypes.c_int64) for name in (*SIZES, "page_size", "visit_hidden")),
    )


@dataclass
class Case:
    q_heads: int
    kv_heads: int
    dim: int
    q_len: int
    kv_len: int  # with a dense mask, the capacity
    window: int = 2**40
    batch: int = 1
    dense_length: int = 0  # if set, the tokens so far: only a dense mask then says what is visible

    def __post_init__(self) -> None:
        shapes = ((self.q_heads, self.q_len), *[(self.kv_heads, self.kv_len)] * 2)
        self.qkv = [torch.randn(self.batch, *s, self.dim, dtype=torch.bfloat16) for s in shapes]
        length = self.dense_length or self.kv_len
        age = torch.arange(length - self.q_len, length)[:, None] - torch.arange(self.kv_len)
        self.mask = (age >= 0) & (age < self.window)
        self.flops = 4 * self.batch * self.q_heads * self.dim * int(self.mask.sum())

    def fovea(self, library: Any, visit_hidden: bool = False, page_size: int = 0) -> Work:
        q, k, v = self.qkv
        pages = None
        if page_size:  # in a shuffled order
            order = torch.randperm(self.batch * self.kv_len // page_size)
            k, v = (x.unflatten(2, (-1, page_size)).transpose(1, 2).flatten(0, 1) for x in (k, v))
            k, v, pages = k[order].contiguous(), v[order].contiguous(), order.argsort().int()
        out = torch.empty_like(q)
        tensors = q, k, v, out, self.mask if self.dense_length else None, pages
        pointers = [None if x is None else x.data_ptr() for x in tensors]
        sizes = [getattr(self, name) for name in SIZES]
        call = ctypes.pointer(BenchCall(*pointers, *sizes, page_size, visit_hidden))
        workspace = torch.empty(library.bench_workspace_size(call), dtype=torch.uint8)

        def work() -> Any:
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            memory = ctypes.c_void_p(workspace.data_ptr()), ctypes.c_size_t(workspace.numel())
            if not library.bench_attention(call, *memory, stream):
                sys.exit("Fovea refused the call")
            return tensors  # which keeps them alive

        work()
        self.check(out)
        return work

    def check(self, out: Any) -> None:
        """The last head, against f64. The output's own rounding is within the bound."""
        q, k, v = (x[-1, -1].double() for x in self.qkv)
        scores = (q @ k.T / self.dim**0.5).masked_fill(~self.mask, -torch.inf)
        expected = scores.softmax(-1) @ v
        if not (error := (out[-1, -1] - expected).norm() / expected.norm()) <= 5e-3:
            sys.exit(f"{self} is wrong: relative error {error:.1e}")

    def pytorch(self, *back_ends: Any, repeat_heads: bool = False) -> Work:
        q, k, v = self.qkv
        if repeat_heads:  # the back ends that take a mask do not all take groups
            k, v = (x.repeat_interleave(self.q_heads // self.kv_heads, 1) for x in (k, v))
        bias = torch.where(self.mask, 0, -torch.inf).to(q.dtype)
        sight = {"attn_mask": bias} if self.dense_length else {"is_causal": self.q_len > 1}

        def work() -> Any:
            with sdpa_kernel(list(back_ends)):
                sdpa = torch.nn.functional.scaled_dot_product_attention
                return sdpa(q, k, v, enable_gqa=q.size(1) != k.size(1), **sight)

        return work


def seconds(*works: Work) -> list[float]:
    """The best of interleaved rounds. Each runs from a graph, with the L2 cache cold."""
    graphs = {}
    for index, work in enumerate(works):
        try:
            work()
        except RuntimeError as error:  # a peer that refuses the shape has an infinite time
            print(f"one way could not run: {error}", file=sys.stderr)
            continue
        graphs[index] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[index]):
            work()
    filler = torch.zeros(64 << 20)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    best = [float("inf")] * len(works)
    for index, graph in [*graphs.items()] * ROUNDS:
        filler.sum()  # writing would leave dirty lines for the timed kernel to evict
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        best[index] = min(best[index], start.elapsed_time(end) / 1e3)
    return best


def compare(path: str, shrink: int = 1) -> None:
    """Every length is divided by `shrink`."""
    library = ctypes.CDLL(path)
    library.bench_workspace_size.restype = ctypes.c_size_t
    library.bench_attention.restype = ctypes.c_bool
    long = 8192 // shrink
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. FLOPs count visible pairs."
    )

    prefill = Case(32, 8, 128, long, long)
    peers = map(prefill.pytorch, (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION))
    times = seconds(prefill.fovea(library), *peers)
    for name, time in zip(("Fovea", "FlashAttention-2", "cuDNN"), times, strict=True):
        print(f"prefill, {name}: {time * 1e3:.2f} ms, {prefill.flops / time / 1e12:.0f} TFLOP/s")

    for name, case in (
        ("causal", prefill),
        ("window", Case(32, 16, 256, long, long, 1024 // shrink)),
    ):
        skipping, every = seconds(case.fovea(library), case.fovea(library, visit_hidden=True))
        print(f"skipping, {name}: {every / skipping:.2f}x")

    # Gemma 4's two kinds of layer. Within these lengths its ring of 2,048 has not wrapped.
    masked = (SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH)
    for name, heads, dim, slots, window in (
        ("local", 16, 256, 2048, 1024),
        ("global", 4, 512, 4096, 4096),
    ):
        for q_len, length in (*((n, n) for n in (256, 512, 1024, 2048)), (1, 256), (1, 2048)):
            lengths = max(q_len // shrink, 1), slots // shrink, window // shrink
            case = Case(32, heads, dim, *lengths, dense_length=length // shrink)
            works = [case.fovea(library, visit_hidden) for visit_hidden in (False, True)]
            works += [case.pytorch(*masked, repeat_heads=repeat) for repeat in (False, True)]
            ours, every, *theirs = (time * 1e6 for time in seconds(*works))
            print(
                f"dense mask, {name}, {q_len} of {length} tokens: {ours:.0f} us; "
                f"without skipping {every:.0f}; PyTorch {min(theirs):.0f}"
            )

    decode = Case(32, 8, 128, 1, long, batch=16)
    memory = torch.zeros(decode.qkv[1].numel())  # the bytes of K and V
    works = [decode.fovea(library), decode.fovea(library, page_size=16), memory.sum]
    linear, paged, reading = seconds(*works)
    for name, time in (("linear", linear), ("pages of 16", paged)):
        rate = memory.nbytes / time / 1e9
        print(f"decode, {name}: {rate:.0f} GB/s, {reading / time:.0%} of a plain read")


if __name__ == "__main__":
    torch.set_default_device("cuda")
    compare(sys.argv[1])
