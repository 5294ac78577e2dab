"""The ways in which the tests run a model. Each returns logits."""

import torch
from fovea.transformers import FoveaCache
from tiny_models import VOCABULARY, build, first_that_runs
from transformers import DynamicCache, EncoderDecoderCache

TOKENS = 12
STEPS = 5


def inputs_for(model, padding=0):
    """Two sequences. The second is padded on the left for a decoder, and else on the right."""
    ids = torch.randint(3, VOCABULARY, (2, TOKENS), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    mask[1, :padding] = 0
    if model.config.is_encoder_decoder or not model.can_generate():
        mask = mask.flip(1)
    return {"input_ids": ids * mask, "attention_mask": mask}


def tracked_forward(model, padding=0, **options):
    inputs = inputs_for(model, padding)
    if not padding:
        del inputs["attention_mask"]
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"][:1, :9].repeat(2, 1)
    torch.manual_seed(0)  # Reformer hashes at random
    return model(**inputs, **options).logits


forward = torch.no_grad()(tracked_forward)


def generate(model, padding=0, **options):
    torch.manual_seed(0)
    result = model.generate(
        **inputs_for(model, padding) | options,
        use_cache=True,
        do_sample=False,
        min_new_tokens=STEPS,
        max_new_tokens=STEPS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.stack(result.logits)


def fovea_cache(model, capacity=4 * (TOKENS + STEPS), **options):
    cache = FoveaCache(model.config, capacity, **options)
    return EncoderDecoderCache(cache, DynamicCache()) if model.config.is_encoder_decoder else cache


def default_cache(model):
    cache = DynamicCache(config=model.config)
    return EncoderDecoderCache(cache, DynamicCache()) if model.config.is_encoder_decoder else cache


def twins(model_type, task="causal", **changes):
    """The same tiny model on eager attention and on Fovea."""
    config, eager = first_that_runs(model_type, task, forward, **changes)
    return eager, build(config, task, "fovea")


def agree(actual, expected):
    """Within a thousandth of the largest logit, at padded positions too."""
    bound = 1e-3 * expected.abs().max()
    return actual.shape == expected.shape and bool(((actual - expected).abs() <= bound).all())
