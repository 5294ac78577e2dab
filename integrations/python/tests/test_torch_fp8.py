"""fp8_e4m3 against PyTorch's float8_e4m3fn."""

import fovea
import pytest
import torch

FP8 = torch.float8_e4m3fn
CODES = torch.arange(256, dtype=torch.uint8).view(1, 1, 1, 256)


def converted(source, dtype, scales=None):
    target = torch.empty(source.shape, dtype=dtype)
    view = fovea.View(target, scales=scales)
    fovea.append(view, view, source, source, 0)
    return target


def test_every_code_is_read_and_written_as_pytorchs():
    values = CODES.view(FP8).float()
    read = converted(CODES.view(FP8), torch.float32)
    torch.testing.assert_close(read, values, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(converted(values, FP8).view(torch.uint8), CODES)


def test_values_at_and_beside_each_tie_round_as_in_pytorch():
    steps = CODES.view(FP8).float()[..., :127]
    ties = (steps[..., 1:] + steps[..., :-1]) / 2
    values = torch.cat([ties.nextafter(steps[..., :-1]), ties, ties.nextafter(steps[..., 1:])], 2)
    values = torch.cat([values, -values], 2)
    assert torch.equal(converted(values, FP8).view(torch.uint8), values.to(FP8).view(torch.uint8))


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 3, 1, 1), (2, 3, 50, 1)])
def test_a_shared_scale_is_kept_and_a_tokens_own_is_written(shape):
    torch.manual_seed(0)
    q, x = torch.randn(2, 3, 1, 64), torch.randn(2, 3, 50, 64)
    scales = torch.rand(shape) / 100 + 0.005
    wanted = x.abs().amax(3, keepdim=True) / 448 if shape[2] > 1 else scales.clone()
    codes = converted(x, FP8, scales)
    assert torch.equal(scales, wanted)
    expected = (x / wanted).clamp(-448, 448).to(FP8)
    assert torch.equal(codes.view(torch.uint8), expected.view(torch.uint8))
    out, cache, stored = (
        torch.empty_like(q),
        fovea.View(codes, scales=scales),
        codes.float() * scales,
    )
    fovea.attention(q, cache, cache, out, kv_len=50)
    sdpa = torch.nn.functional.scaled_dot_product_attention
    torch.testing.assert_close(out, sdpa(q, stored, stored))
