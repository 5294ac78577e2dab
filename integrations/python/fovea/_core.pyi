from typing import Any, TypeAlias

# A NumPy array, a DLPack tensor or, for four-axis arguments, a fovea.View.
_Array: TypeAlias = Any

class Error(ValueError): ...

class Mask:
    @staticmethod
    def none() -> Mask: ...
    @staticmethod
    def causal() -> Mask: ...
    @staticmethod
    def sliding_window(keys: int) -> Mask: ...
    @staticmethod
    def window(left: int | None, right: int | None) -> Mask: ...
    @staticmethod
    def chunked(size: int) -> Mask: ...
    def with_prefix(self, tokens: int) -> Mask: ...
    def with_pinned(self, tokens: int) -> Mask: ...

class BlockMap:
    def __init__(self, dense_mask: _Array) -> None: ...

class Addressing:
    @staticmethod
    def ring(window: int, pinned: int = 0) -> Addressing: ...
    @staticmethod
    def paged(table: _Array) -> Addressing: ...
    @staticmethod
    def paged_csr(pages: _Array, offsets: _Array) -> Addressing: ...
    @staticmethod
    def slot_positions(positions: _Array) -> Addressing: ...

def attention(
    q: _Array,
    k: _Array,
    v: _Array,
    out: _Array,
    *,
    kv_len: int | None = None,
    q_pos: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    mask: Mask | None = None,
    addressing: Addressing | None = None,
    kv_lens: _Array = None,
    q_positions: _Array = None,
    q_offsets: _Array = None,
    dense_mask: _Array = None,
    block_map: BlockMap | None = None,
    alibi_slopes: _Array = None,
    mask_multipliers: _Array = None,
    sinks: _Array = None,
    lse: _Array = None,
    weights: _Array = None,
    weights_stage: str = "softmax",
    kernel: str = "auto",
    threads: int | None = None,
    precision: str = "exact",
    selection: _Array = None,
    selection_run: int = 1,
    selection_window: int = 0,
) -> None: ...
def select_keys(
    q: _Array,
    weights: _Array,
    keys: _Array,
    selection: _Array,
    *,
    kv_len: int | None = None,
    q_pos: int | None = None,
    addressing: Addressing | None = None,
    kv_lens: _Array = None,
    q_positions: _Array = None,
    q_offsets: _Array = None,
    threads: int | None = None,
    precision: str = "exact",
) -> None: ...
def append(
    k: _Array,
    v: _Array,
    new_k: _Array,
    new_v: _Array,
    position: int | None = None,
    *,
    positions: _Array = None,
    offsets: _Array = None,
    slots: _Array = None,
    addressing: Addressing | None = None,
) -> None: ...
def merge(out: _Array, lse: _Array, other: _Array, other_lse: _Array) -> None: ...
def isa_name() -> str: ...
def cap_isa(name: str | None) -> None: ...
