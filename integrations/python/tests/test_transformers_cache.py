"""FoveaCache, against transformers' default cache."""

import copy

import pytest
import torch
from fovea.transformers import FoveaCache
from model_runs import agree, fovea_cache, generate, twins
from transformers import DynamicCache, EncoderDecoderCache

LAYOUTS = {"k_layout": "BSHD", "v_layout": "BHDS"}


@pytest.mark.parametrize("name", ["moshi", "mistral", "llama4_text"])
def test_past_the_window(name):
    eager, model = twins(name)
    cache = fovea_cache(model)
    assert agree(generate(model, cache=cache), generate(eager))
    assert any(cache.is_sliding)


@pytest.mark.parametrize("method", ["lookup", "assistant", "beams"])
@pytest.mark.parametrize("name", ["llama", "gemma3_text"])
def test_ways_of_generating(name, method):
    eager, model = twins(name)
    options = {
        "lookup": {"prompt_lookup_num_tokens": 3},
        "assistant": {"assistant_model": twins("qwen2")[1]},
        "beams": {"num_beams": 3},
    }[method]
    prompt = torch.arange(3, 128, 2).repeat(1, 2)  # so that many tokens have a sequel to look up
    options |= {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}
    cache = FoveaCache(model.config, 160, **LAYOUTS)
    assert agree(generate(model, **options, cache=cache), generate(eager, **options))


def test_reset_takes_any_batch_and_keeps_memory_for_the_same():
    eager, model = twins("mistral")
    cache = fovea_cache(model)
    memory = []
    for batch in (2, 2, 1, 3):
        ids = torch.arange(3, 3 + 9 * batch).view(batch, 9)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        assert agree(generate(model, **inputs, cache=cache), generate(eager, **inputs))
        memory.append(cache.layers[0].keys)
        cache.reset()
    assert memory[0].data_ptr() == memory[1].data_ptr()


@pytest.mark.parametrize(
    "change",
    [
        lambda cache: cache.crop(0),
        lambda cache: cache.crop(-2),
        lambda cache: cache.crop(-9),
        lambda cache: cache.reorder_cache(torch.tensor([2, 0, 0])),
        lambda cache: cache.batch_select_indices(torch.tensor([2, 1])),
        lambda cache: cache.batch_select_indices(torch.tensor([True, False, True])),
        lambda cache: cache.batch_repeat_interleave(2),
    ],
)
def test_changes_keep_the_tokens_and_the_layouts(change):
    config = twins("llama")[0].config
    ours, stock = FoveaCache(config, 8, **LAYOUTS), DynamicCache(config=config)
    old = torch.randn(2, 3, 2, 5, 16)
    for cache in (ours, stock):
        cache.update(*old, 0)
        change(cache)
    new = torch.randn(2, len(stock.layers[0].keys), 2, 1, 16)
    expected = stock.update(*new, 0)
    for cache in (copy.deepcopy(ours), ours):
        torch.testing.assert_close(cache.update(*new, 0), expected, atol=0, rtol=0)
    assert ours.layers[0].values.mT.is_contiguous()


def test_a_refusal_loses_nothing():
    cache = FoveaCache(twins("llama")[0].config, 6)
    tokens = torch.randn(2, 3, 2, 5, 16)
    cache.update(*tokens, 0)
    for bad in (
        lambda: cache.crop(2),
        lambda: cache.update(*tokens, 0),
        lambda: cache.update(*tokens[:, :1, :, :1], 0),
    ):
        with pytest.raises(ValueError, match="FoveaCache"):
            bad()
        assert cache.get_seq_length() == 5
        assert torch.equal(cache.layers[0].keys[:, :, :5], tokens[0])


@pytest.mark.parametrize("layers", [1, 4])
def test_cross_attention_needs_a_cache_of_its_own(layers):
    eager, model = twins("bart", "seq2seq", decoder_layers=layers)
    pair = EncoderDecoderCache(FoveaCache(model.config, 32), FoveaCache(model.config, 32))
    assert agree(generate(model, 4, cache=pair), generate(eager, 4))
    with pytest.raises(ValueError, match=r"FoveaCache.*EncoderDecoderCache"):
        generate(model, cache=FoveaCache(model.config, 128))


def test_it_says_which_layers_it_leaves_to_transformers():
    config = twins("deepseek_v32")[0].config
    with pytest.warns(UserWarning, match="FoveaCache keeps transformers' DynamicCompressedLayer"):
        FoveaCache(config, 8)
