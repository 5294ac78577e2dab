import gc

import fovea
import numpy as np
import pytest

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def reference(q, k, v, bias=0.0):
    k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], 1) for x in (k, v))
    x = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias
    weights = np.exp(x - x.max(3, keepdims=True))
    return weights / weights.sum(3, keepdims=True) @ v


def attend(q, k, v, **options):
    out = np.full_like(q, np.nan)
    fovea.attention(q, k, v, out, **options)
    return out


@pytest.mark.parametrize("kernel", ["auto", "flash", "decode", "gemm", "gqa"])
@pytest.mark.parametrize("layout", ["BSHD", "BHSD", "BHDS"])
def test_append_then_attend_in_place(kernel, layout):
    q, k, v = normal(2, 4, 5, 32), normal(2, 2, 9, 32), normal(2, 2, 9, 32)
    sizes = {"B": 2, "H": 2, "S": 12, "D": 32}
    cache = [fovea.View(np.full([sizes[a] for a in layout], np.nan, "f"), layout) for _ in "kv"]
    fovea.append(*cache, k, v, 0)
    out = attend(q, *cache, kv_len=9, mask=fovea.Mask.causal(), kernel=kernel, threads=2)
    causal = np.triu(np.full((5, 9), -np.inf), 5)
    np.testing.assert_allclose(out, reference(q, k, v, causal), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "size", "error"),
    [
        ("q8_0", 68, 0.03),
        ("q4_0", 36, 0.4),
        ("q4_1", 40, 0.4),
        ("q5_0", 44, 0.2),
        ("q5_1", 48, 0.2),
        ("iq4_nl", 36, 0.4),
        ("fp8_e4m3", 64, 0.2),
    ],
)
def test_block_formats_over_bytes(dtype, size, error):
    q, k, v = normal(1, 2, 3, 64), normal(1, 2, 9, 64), normal(1, 2, 9, 64)
    cache = [fovea.View(np.empty((1, 2, 9, size), np.uint8), dtype=dtype) for _ in "kv"]
    fovea.append(*cache, k, v, 0)
    np.testing.assert_allclose(attend(q, *cache, kv_len=9), reference(q, k, v), atol=error)


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_the_indexers_selection_is_the_mask_of_its_top_keys(index):
    q, k, v = normal(2, 4, 3, 32), normal(2, 2, 40, 32), normal(2, 2, 40, 32)
    index_q, weights, index_k = normal(2, 16, 3, 8), normal(2, 16, 3, 1), normal(2, 1, 40, 8)
    selection = np.empty((2, 1, 3, 5), index)
    fovea.select_keys(index_q, weights, index_k, selection, kv_len=40, threads=2)
    scores = (weights * np.maximum(index_q @ index_k.swapaxes(2, 3), 0)).sum(1, keepdims=True)
    scores += np.triu(np.full((3, 40), -np.inf), 38)
    np.testing.assert_array_equal(selection, np.sort(np.argsort(-scores)[..., :5]))
    written = np.empty(scores.shape, np.float32)
    fovea.select_keys(index_q, weights, index_k, None, kv_len=40, scores=written)
    np.testing.assert_allclose(written, scores, atol=1e-4)
    bias = np.full(scores.shape, -np.inf)
    np.put_along_axis(bias, selection, 0, 3)
    out = attend(q, k, v, kv_len=40, selection=selection[..., ::-1].copy())
    np.testing.assert_allclose(out, reference(q, k, v, bias), atol=1e-5)


def test_positions_a_bias_by_distance_and_the_mass_of_each_key():
    q, k, v = normal(2, 4, 3, 32), normal(2, 2, 40, 32), normal(2, 2, 40, 32)
    positions, table = np.array([[39, 5, 20], [7, 7, 50]]), normal(1, 4, 1, 9)
    weights, mass = np.empty((2, 4, 3, 40), np.float32), np.empty((2, 2, 1, 40), np.float32)
    options = {"token_positions": positions, "relative_bias": table}
    out = attend(q, k, v, kv_len=40, weights=weights, key_mass=mass, **options)
    bias = table[0, :, 0][:, 4 + np.clip(np.arange(40) - positions[..., None], -4, 4)]
    np.testing.assert_allclose(out, reference(q, k, v, bias.swapaxes(0, 1)), atol=1e-5)
    np.testing.assert_allclose(weights @ v.repeat(2, 1), out, atol=1e-5)
    np.testing.assert_allclose(mass[:, :, 0], weights.reshape(2, 2, 6, 40).sum(2), atol=1e-5)


def test_slots_are_copied_as_if_all_were_read_first():
    k, v = normal(1, 2, 5, 8), normal(1, 2, 5, 4)
    expected = np.roll(k, 1, 2), np.roll(v, 2, 2)
    fovea.copy_slots(k, v, np.arange(5), np.roll(np.arange(5), -1))
    fovea.copy_slots(v, None, np.arange(5), np.roll(np.arange(5), -1))
    np.testing.assert_equal((k, v), expected)


def test_a_selection_of_runs_and_a_window():
    q, k, v = normal(1, 2, 1, 32), normal(1, 2, 40, 32), normal(1, 2, 40, 32)
    blocks = np.array([[[[4, -1, 1]]]])
    out = attend(q, k, v, kv_len=40, selection=blocks, selection_run=8, selection_window=10)
    seen = np.r_[8:16, 30:40]
    np.testing.assert_allclose(out, reference(q, k[:, :, seen], v[:, :, seen]), atol=1e-5)
    with pytest.raises(fovea.Error, match="is 4; expected -1 to 3"):
        attend(q, k, v, kv_len=40, selection=blocks, selection_run=10)


def test_int8_pages_outlive_the_callers_table():
    q, k, v = normal(1, 2, 1, 16), normal(1, 2, 7, 16), normal(1, 2, 7, 16)
    pages = fovea.Addressing.paged(np.array([[2, 0]], np.int32))
    gc.collect()
    cache = [
        fovea.View(np.empty((3, 2, 4, 16), np.int8), scales=np.empty((3, 2, 4, 1), "f"))
        for _ in "kv"
    ]
    fovea.append(*cache, k, v, 0, addressing=pages)
    out = attend(q, *cache, kv_len=7, addressing=pages)
    np.testing.assert_allclose(out, reference(q, k, v), atol=0.03)


def test_block_map_and_merge():
    q, k, v = normal(1, 2, 3, 8), normal(1, 1, 40, 8), normal(1, 1, 40, 8)
    parts = []
    for visible in (np.arange(40) < 17, np.arange(40) >= 17):
        mask, lse = visible[None, None, None], np.empty((1, 2, 3) if parts else (1, 2, 3, 1), "f")
        out = attend(q, k, v, kv_len=40, dense_mask=mask, block_map=fovea.BlockMap(mask), lse=lse)
        parts += [out, lse]
    fovea.merge(*parts)
    np.testing.assert_allclose(parts[0], reference(q, k, v), atol=1e-5)


def test_read_only_and_broadcast_inputs_are_accepted():
    q, k = normal(3, 2, 1, 8), np.broadcast_to(normal(1, 1, 5, 8), (3, 1, 5, 8))
    np.testing.assert_allclose(attend(q, k, k, kv_len=5), reference(q, k, k), atol=1e-5)


@pytest.mark.parametrize("mask_shape", [(5,), (3, 5), (2, 3, 5), (4, 1, 1, 5)])
@pytest.mark.parametrize("batches", [(1, 4, 4), (4, 1, 1), (1, 1, 4)])
def test_batches_and_masks_broadcast(batches, mask_shape):
    q, k, v = (normal(batch, 2, n, 8) for batch, n in zip(batches, (3, 5, 5), strict=True))
    bias, out = normal(*mask_shape), np.empty((4, 2, 3, 8), "f")
    fovea.attention(q, k, v, out, kv_len=5, dense_mask=bias, block_map=fovea.BlockMap(bias))
    np.testing.assert_allclose(out, reference(q, k, v, bias), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"kv_len": 6}, fovea.Error, "kv_len is 6"),
        ({"kernel": "fast"}, fovea.Error, "kernel is 'fast'"),
        ({"q": np.zeros((1, 1, 1, 8))}, TypeError, "q has an unsupported element type"),
        ({"q": normal(1, 1, 8)}, TypeError, "q has 3 axes"),
        ({"q": normal(2, 1, 1, 8)}, fovea.Error, "batch"),
        ({"k": [1.0]}, TypeError, "k is not a NumPy array"),
        ({"k": normal(1, 1, 5, 8)[:, :, ::-1]}, fovea.Error, "sequence stride -8"),
        ({"k": fovea.View(normal(1, 1, 5, 8), "SBHD")}, TypeError, "layout 'SBHD'"),
        ({"out": np.broadcast_to(np.float32(0), (1, 1, 1, 8))}, fovea.Error, "const data"),
        ({"out": fovea.View(normal(1, 1, 1, 8), scales=normal(1, 1, 1, 1))}, TypeError, "scales"),
        ({"dense_mask": fovea.View(normal(5), scales=normal(1))}, TypeError, "has scales"),
        ({"threads": 0}, fovea.Error, "workers is 0"),
        ({"threads": 10**6}, fovea.Error, "workers is 1000000"),
        ({"sinks": np.zeros(1)}, TypeError, "expected float32"),
    ],
)
def test_bad_arguments_are_named(change, error, text):
    out = np.zeros((1, 1, 1, 8), "f")
    call = {"q": normal(1, 1, 1, 8), "k": normal(1, 1, 5, 8), "v": normal(1, 1, 5, 8), "out": out}
    with pytest.raises(error, match=text):
        fovea.attention(**call | {"kv_len": 5} | change)
    assert not out.any()


def test_one_tensor_is_appended_whole_or_not_at_all():
    latents, new = np.zeros((1, 1, 3, 4), np.float16), np.float32([[[[1, 2, 3, 7e4]]]])
    with pytest.raises(fovea.Error, match="70000 at batch 0, head 0, token 0, feature 3"):
        fovea.append_tensor(latents, new, 1)
    with pytest.raises(fovea.Error, match="two new tokens go to slot 2"):
        fovea.append_tensor(latents, normal(1, 1, 2, 4), slots=np.array([2, 2]))
    assert not latents.any()
    fovea.append_tensor(latents, new, 1, overflow="saturate")
    assert latents[0, 0, 1].tolist() == [1, 2, 3, 65504]


def test_the_isa_can_be_capped():
    best = fovea.isa_name()
    baseline = "neon" if best.startswith("neon") else "sse2"
    fovea.cap_isa(baseline)
    assert fovea.isa_name() == baseline
    fovea.cap_isa(None)
    assert fovea.isa_name() == best


def test_describe_names_each_way_and_writes_nothing():
    q, k = np.ones((1, 1, 65, 8), np.float32), np.ones((2, 1, 64, 8), np.float32)
    out = np.zeros_like(q)
    said = fovea.describe(q, k, k, out, kv_len=64, q_offsets=np.array([0, 1, 65]))
    assert [line.split()[:3] for line in said.splitlines()] == [
        ["Decode:", "qk", "f32_rows"],
        ["Flash:", "qk", "f32_fma"],
    ]
    assert not out.any()
    with pytest.raises(fovea.Error, match="kv_len"):
        fovea.describe(q, k[:1], k[:1], out)
