"""The types and the only docstrings of the native module, which src/module.cpp defines."""

from collections.abc import Callable
from typing import Any, TypeAlias

# A NumPy array, a DLPack tensor or, for four-axis arguments, a fovea.View.
_Array: TypeAlias = Any

class Error(ValueError):
    """An invalid call. The message names the argument, its value and what was expected."""

class Mask:
    """A rule for which keys each query sees. Blocks of keys that it hides are skipped.

    Below, `p` is the position of the query and `j` that of the key.
    """

    @staticmethod
    def none() -> Mask:
        """Every query sees every key."""

    @staticmethod
    def causal() -> Mask:
        """A query sees its own key and the earlier ones: `j <= p`."""

    @staticmethod
    def sliding_window(keys: int) -> Mask:
        """A query sees the last `keys` keys, its own included: `p - keys < j <= p`."""

    @staticmethod
    def window(left: int | None, right: int | None) -> Mask:
        """A query sees keys on both sides: `p - left <= j <= p + right`. None is unbounded."""

    @staticmethod
    def chunked(size: int) -> Mask:
        """Causal, within the query's own chunk of `size` positions."""

    def with_prefix(self, tokens: int) -> Mask:
        """A copy in which the first `tokens` keys are also seen from before them."""

    def with_pinned(self, tokens: int) -> Mask:
        """A copy in which the first `tokens` keys escape the window and the chunk.

        They do not escape causality.
        """

class BlockMap:
    """A summary of which blocks of `dense_mask` are empty, full or mixed.

    Pass it with the same mask to the `attention` of every layer, which then reads only the mixed
    blocks. Make another when the mask changes.
    """

    def __init__(self, dense_mask: _Array) -> None: ...

class Addressing:
    """Maps the position of a token in its sequence to a slot on the cache's sequence axis.

    Index arrays are contiguous int32 or int64. They are kept alive, and not copied.
    """

    @staticmethod
    def ring(window: int, pinned: int = 0) -> Addressing:
        """A ring: the first `pinned` positions keep their slots, and later ones cycle.

        A query sees the pinned tokens and at most the last `window` keys, its own included. Once
        the ring has wrapped, a call with `n` tokens needs `pinned + window + n - 1` slots.
        """

    @staticmethod
    def paged(table: _Array) -> Addressing:
        """A pool of pages: the cache's batch axis counts pages, and its capacity is the page size.

        `table` is `[sequences, width]` page ids. Entries past a sequence's length are never read.
        """

    @staticmethod
    def paged_csr(pages: _Array, offsets: _Array) -> Addressing:
        """As `paged`, where sequence `b` has the pages `pages[offsets[b]:offsets[b + 1]]`."""

    @staticmethod
    def slot_positions(positions: _Array) -> Addressing:
        """Slots in no order: `positions` is `[B, capacity]`, the position that each holds.

        A slot whose position is negative, or not below the sequence's length, is unused.
        """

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
    token_positions: _Array = None,
    relative_bias: _Array = None,
    key_mass: _Array = None,
) -> None:
    """Writes `softmax(scale * q k^T + bias) v` to `out`: a weighted average of the values.

    A batch of 1 in `q`, or in a cache with no `addressing`, is broadcast to the batch of `out`. A
    query that sees no key gets zeros. Below, a column is a slot of the cache, or a position if the
    cache is paged. Arrays with a value for each sequence are contiguous int32 or int64, and those
    with one for each query head are contiguous float32.

    Args:
        q: The queries, `[B, Hq, Sq, Dk]`: float32, float16, bfloat16, or a `View` of int8.
        k: The cache's keys, `[B, Hkv, capacity, Dk]`, in any format. `Hq` is a multiple of `Hkv`.
        v: The cache's values, `[B, Hkv, capacity, Dv]`, in any format.
        out: The output, `[B, Hq, Sq, Dv]`: float32, float16 or bfloat16.
        kv_len: Tokens that each sequence has so far, the queries' own included. Required, unless
            `kv_lens` is given.
        q_pos: The position of the first query. By default the queries are the last tokens.
        scale: The factor of each dot product. By default, `1 / sqrt(Dk)`.
        softcap: If positive, a score `x` becomes `softcap * tanh(x / softcap)`.
        mask: Which keys each query sees. By default all of them.
        addressing: Which slot holds each position. By default, position `p` is in slot `p`.
        kv_lens: A length for each sequence, in place of `kv_len`.
        q_positions: The position of each sequence's first query, in place of `q_pos`.
        q_offsets: Makes the batch ragged: `q` has `B = 1`, and sequence `b` owns its tokens
            `q_offsets[b]:q_offsets[b + 1]`.
        dense_mask: `[B, Hq, Sq, columns]`, where leading axes may be 1 or left out. It is boolean,
            or added to the scores. False or -inf hides a key. It applies together with `mask`.
        block_map: A summary of the same `dense_mask`, which saves scanning it.
        alibi_slopes: For each query head, adds `-slope * abs(query position - key position)`.
        mask_multipliers: For each query head, multiplies the finite entries of an additive
            `dense_mask`.
        sinks: For each query head, a score that joins the softmax's denominator and has no value.
        lse: An output for `merge`, float32 `[B, Hq, Sq, 1]` or `[B, Hq, Sq]`: the natural log of
            the softmax's denominator.
        weights: An output, `[B, Hq, Sq, columns]`: the weight of each key.
        weights_stage: The step after which `weights` is written: "scaled", "capped", "masked" or
            "softmax".
        kernel: "auto", "flash" or "decode", or in a build with Eigen, "gemm" or "gqa".
        threads: The most to use. By default, OpenMP's maximum. A build without OpenMP uses one.
        precision: "exact", or "fast", which may round the operands for a relative error of 2e-2.
        selection: int32 or int64 `[B, 1 or Hkv, Sq, n]`: the positions of the only keys that each
            query may see, in any order, with -1 as padding. The masks still apply.
        selection_run: Entry `e` of `selection` names this many keys, from `e * selection_run` on.
        selection_window: This many keys, up to the query's own, are selected too.
        token_positions: `[B, Sq]`: a position for each query, in place of `q_pos`.
        relative_bias: `[1, Hq, 1, 2 * R + 1]`: adds entry
            `R + clip(key position - query position, -R, R)` to the scores.
        key_mass: An output, float32 `[sequences, Hkv, 1, columns]`: each key's weights, summed over
            the queries and the heads of its group.

    Raises:
        Error: An argument is invalid. Nothing has been written.
        TypeError: An array cannot be viewed in place.
    """

def describe(q: _Array, k: _Array, v: _Array, out: _Array, **options: Any) -> str:
    """The kernel, products and splits that `attention` would use with these arguments, in words.

    It has a line for each way in which a sequence of the batch would run, and writes nothing.
    """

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
    scores: _Array = None,
) -> None:
    """Writes each query's top `n` keys, among those up to its own position, to `selection`.

    A key's score is the sum over heads `h` of `weights[h] * max(0, dot(q[h], key))`, and ties go to
    the lower position. The keywords are those of `attention`, with a linear or paged `addressing`.

    Args:
        q: The index queries, `[B, H, Sq, D]`.
        weights: `[B, H, Sq, 1]`: float32, float16 or bfloat16.
        keys: The index keys, `[B, Hk, capacity, D]`, in any format. `Hk` is usually 1. Otherwise
            each has a selection of its own, from its `H / Hk` heads of `q`.
        selection: The output, int32 or int64 `[B, Hk, Sq, n]`: positions in rising order, and then
            -1 if there are fewer than `n` keys. With `scores`, it may be None.
        scores: An optional output, float32 `[B, Hk, Sq, columns]`: each position's score, and -inf
            after the query's own.
    """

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
    overflow: str = "refuse",
) -> None:
    """Writes new tokens into a cache, converting or quantizing them.

    Give exactly one of `position`, `positions` and `slots`. On an error, nothing is written.

    Args:
        k: The cache's keys, `[B, Hkv, capacity, Dk]`.
        v: The cache's values, `[B, Hkv, capacity, Dv]`.
        new_k: The new keys, `[B, Hkv, tokens, Dk]`.
        new_v: The new values, `[B, Hkv, tokens, Dv]`.
        position: Where every sequence continues.
        positions: Where each sequence continues.
        offsets: With `positions`, makes the new tokens ragged: they have a batch of 1, and
            sequence `b` owns `offsets[b]:offsets[b + 1]`.
        slots: `[B, tokens]`: a slot for each token, or -1 to skip it. In a paged cache a slot is
            `page id * page size + offset`. No two tokens may name the same one.
        addressing: Which slot holds each position. By default, position `p` is in slot `p`.
        overflow: For a finite value that the cache cannot hold: "refuse" raises `Error`, and
            "saturate" stores the nearest value within the limit.
    """

def append_tensor(
    target: _Array,
    source: _Array,
    position: int | None = None,
    *,
    positions: _Array = None,
    offsets: _Array = None,
    slots: _Array = None,
    addressing: Addressing | None = None,
    overflow: str = "refuse",
) -> None:
    """Writes new tokens into one tensor, such as a latent cache or an indexer's keys.

    `target` is `[B, heads, capacity, D]` and `source` is `[B, heads, tokens, D]`. The other
    arguments are those of `append`.
    """

def linear_attention(
    q: _Array,
    k: _Array,
    v: _Array,
    state: _Array,
    out: _Array,
    *,
    log_decay: _Array = None,
    beta: _Array = None,
    scale: float | None = None,
    normalize_qk: bool = False,
    head_order: str = "grouped",
    q_offsets: _Array = None,
    state_indices: _Array = None,
    snapshots: _Array = None,
    initial_state: _Array = None,
    threads: int | None = None,
) -> None:
    """Takes each token into `state`, in place, and writes what its query reads to `out`.

    Args:
        q: `[B, Hq, S, Dk]`.
        k: `[B, Hk, S, Dk]`.
        v: `[B, Hv, S, Dv]`.
        state: float32 `[B, Hv, Dk, Dv]`, with any strides.
        out: `[B, Hv, S, Dv]`, or with `Hq` heads if those are more.
        log_decay: `[B, Hv, S, 1 or Dk]`: the natural log of what each token keeps of the state.
        beta: `[B, Hv, S, 1]`: the strength of the delta rule's correction.
        scale: The factor of the output. By default, `1 / sqrt(Dk)`.
        normalize_qk: Whether each query and key is divided by `sqrt(its sum of squares + 1e-6)`.
        head_order: Value head `h` reads key head `h // (Hv // Hk)`, or if "tiled", `h % Hk`.
        q_offsets: Makes the batch ragged, as in `attention`.
        state_indices: Makes the state a pool: each sequence's place on its first axis.
        snapshots: An output, float32 `[n * sequences, Hv, Dk, Dv]`. Entry `i * sequences + b` gets
            the state of sequence `b` without its last `i` tokens, if it has more than `i`.
        initial_state: What each sequence starts from, in place of `state`, which is only written.
        threads: As in `attention`.
    """

def causal_conv(
    x: _Array,
    weights: _Array,
    state: _Array,
    out: _Array,
    *,
    bias: _Array = None,
    silu: bool = False,
    dilation: int = 1,
    q_offsets: _Array = None,
    state_indices: _Array = None,
    threads: int | None = None,
) -> None:
    """Mixes each channel with its own last few values. The last tap weighs the token itself.

    `x` and `out` are `[B, 1, S, C]`, `weights` is `[1, 1, taps, C]` and `bias` `[1, 1, 1, C]`.
    `state` is `[B, 1, n, C]`: the last `n` tokens of `x`, oldest first, updated in place. `n` is
    from `(taps - 1) * dilation` to 64. The other keywords are those of `linear_attention`.
    """

def copy_slots(k: _Array, v: _Array, sources: _Array, targets: _Array) -> None:
    """Copies slot `sources[i]` of a cache to slot `targets[i]`, byte for byte with its scales.

    A slot is `page * page size + offset`, or without pages `sequence * capacity + slot`. It is as
    if all were read before any is written. A target of -1 is skipped, and no other may repeat. For
    a single tensor, `v` is None.
    """

def merge(out: _Array, lse: _Array, other: _Array, other_lse: _Array) -> None:
    """Merges the result (`other`, `other_lse`) into (`out`, `lse`), in place.

    Each pair is the `out` and `lse` of an `attention` call, of the same queries over disjoint keys.
    The result is what one call over both would give. Give `sinks` to only one of the calls.
    """

def isa_name() -> str:
    """The instruction set that the kernels use on this CPU, such as "avx2" or "neon-dot"."""

def cap_isa(name: str | None) -> None:
    """Makes the process use at most the named instruction set. None lifts the cap.

    The names are those of `isa_name`. One that the build lacks raises `Error`.
    """

class FormatInfo:
    """The facts of a cache's type. `n` values take `n // block_values * block_bytes` bytes."""

    name: str
    """Such as "q8_0"."""
    block_values: int
    """The values that are stored together: 1, or 32 for ggml's blocks."""
    block_bytes: int
    """The bytes that they take."""
    token_scales: bool
    """Whether it takes a View's `scales`."""

def cache_formats() -> list[str]:
    """The names of the types that a cache may have."""

def format_info(name: str) -> FormatInfo:
    """The facts of one of `cache_formats()`."""

def _register_kernel(
    address_of: Callable[[str], int | None], calls: dict[str, int], fallbacks: dict[str, int], /
) -> None: ...
def _set_blocks(fast: dict[int | None, bool], /) -> None: ...
def _ask(fast: bool | None) -> tuple[bool | None, int]: ...
def _set_rival(amx_bf16: bool, amx_f16: bool, tuned_mkl: bool, /) -> None: ...
def _is_faster_in_pytorch(q: Any, kv_heads: int, keys: int, unmasked: bool, /) -> bool: ...
