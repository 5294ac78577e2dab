"""Padding, windows, softcap, sinks and cross-attention, against transformers' eager attention."""

import pytest
import torch
import transformers
from fovea.transformers import FoveaCache

SMALL = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
    "initializer_range": 0.3,  # so that scores are large enough for the softcap and sinks to show
    "pad_token_id": 0,
}
CONFIGS = {
    "gemma2": lambda: transformers.Gemma2Config(**SMALL, attn_logit_softcapping=1.0),
    "gemma3": lambda: transformers.Gemma3TextConfig(**SMALL),
    "gpt-oss": lambda: transformers.GptOssConfig(**SMALL, num_local_experts=4),
}


def random_model(name):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[name]()).eval()


def logits_of(model, implementation, steps, **inputs):
    model.set_attn_implementation(implementation)
    result = model.generate(
        **inputs,
        do_sample=False,
        min_new_tokens=steps,
        max_new_tokens=steps,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.stack(result.logits)


@pytest.mark.parametrize("own_cache", [False, True])
@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("name", CONFIGS)
def test_random_models(served, name, padding, own_cache):
    model = random_model(name)
    inputs = {
        "input_ids": torch.randint(3, 128, (2, 20)),
        "attention_mask": torch.ones(2, 20).long(),
    }
    inputs["attention_mask"][1, :padding] = 0
    expected = logits_of(model, "eager", 12, **inputs)
    if own_cache:
        inputs["cache"] = FoveaCache(model.config, 32, "BSHD", "BHDS")
    torch.testing.assert_close(logits_of(model, "fovea", 12, **inputs), expected, atol=1e-3, rtol=0)
    assert len(served) == 12 * SMALL["num_hidden_layers"]


def test_whisper_cross_attention(served):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    torch.manual_seed(0)
    inputs = {
        "input_features": torch.randn(1, 80, 3000) / 4,
        "decoder_input_ids": torch.tensor([[50258, 50259, 50359, 50363, 440]]),
    }
    logits = {}
    for implementation in ("eager", "fovea"):
        model.set_attn_implementation(implementation)
        with torch.no_grad():
            logits[implementation] = model(**inputs).logits
    torch.testing.assert_close(logits["fovea"], logits["eager"], atol=1e-3, rtol=0)
    assert len(served) == model.config.encoder_layers + 2 * model.config.decoder_layers


@pytest.mark.parametrize("output_attentions", [False, True])
@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("name", CONFIGS)
def test_gradients_are_eagers(served, name, padding, output_attentions):
    model = random_model(name)
    ids, mask = torch.randint(3, 128, (2, 20)), torch.ones(2, 20).long()
    mask[1, :padding] = 0
    found = []
    for implementation in ("eager", "fovea"):
        model.set_attn_implementation(implementation)
        result = model(ids, attention_mask=mask, labels=ids, output_attentions=output_attentions)
        loss = result.loss + sum(x.square().mean() for x in result.attentions or ())
        found.append(torch.autograd.grad(loss, [*model.parameters(), *(result.attentions or ())]))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)
    assert len(served) == (0 if output_attentions else SMALL["num_hidden_layers"])


def test_a_tangent_is_refused():
    model = random_model("gemma3").requires_grad_(False)
    model.set_attn_implementation("fovea")
    dual = torch.autograd.forward_ad
    with dual.dual_level(), pytest.raises(ValueError, match=r"Fovea.*forward-mode"):
        model(inputs_embeds=dual.make_dual(*torch.randn(2, 1, 3, 64)))


def test_dropout_is_refused():
    config = transformers.Gemma3TextConfig(**SMALL, attention_dropout=0.1)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="fovea")
    with pytest.raises(ValueError, match="no dropout"):
        model.train()(torch.ones(1, 3).long())
