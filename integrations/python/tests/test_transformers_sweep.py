"""Every causal, masked and sequence-to-sequence type that runs tiny, against eager attention."""

import warnings
from collections import defaultdict

import pytest
import transformers
from fovea.torch import _kernel, _operator
from model_runs import agree, default_cache, forward, fovea_cache, generate, tracked_forward
from tiny_models import TASKS, build, first_that_runs

# Only these may be refused, and only for this reason.
REFUSED = dict.fromkeys(["inkling2_text", "inkling2_loop_text"], "sinks")
# So that types cannot drop out unseen, when the rules for shrinking them go out of date.
FEWEST_RIGHT = 250

# Each run is a pair: on eager attention, and on Fovea.
FORWARD = {
    "plain": (forward, forward),
    "padded": (lambda model: forward(model, 4),) * 2,
    "with gradients on": (lambda model: tracked_forward(model, 4),) * 2,
}
GENERATE = {
    "default cache": (lambda model: generate(model, 4),) * 2,
    "static cache": (lambda model: generate(model, cache_implementation="static"),) * 2,
    "static cache, padded": (lambda model: generate(model, 4, cache_implementation="static"),) * 2,
    "FoveaCache": (
        lambda model: generate(model, 4, cache=default_cache(model)),
        lambda model: generate(model, 4, cache=fovea_cache(model)),
    ),
    "FoveaCache, growing": (
        lambda model: generate(model, 4, cache=default_cache(model)),
        lambda model: generate(model, 4, cache=fovea_cache(model, None)),
    ),
}


def notices_a_fault(model, expected):
    """Whether the comparison fails when attention's scale is a tenth too large."""

    def faulty(query, key, value, mask, sinks, options):
        scale = 1.1 * (options.scale or query.shape[3] ** -0.5)
        return _kernel.compute(query, key, value, mask, sinks, options._replace(scale=scale))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_operator, "compute", faulty)
        return not agree(forward(model), expected)


def verdict(model_type, task, served, passed):
    try:
        config, eager = first_that_runs(model_type, task, forward)
    except LookupError:
        return "does not run tiny"
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = build(config, task, "fovea")
    served.clear()
    for name, (on_eager, on_fovea) in (FORWARD | (GENERATE if task != "masked" else {})).items():
        try:
            expected = on_eager(eager)
        except Exception:
            continue  # transformers itself cannot run this type in this way
        try:
            if not agree(on_fovea(model), expected):
                return f"wrong: {name}"
        except Exception as error:
            reason = REFUSED.get(model_type)
            if reason and "Fovea" in str(error) and reason in str(error):
                return f"refused for {reason}"
            return f"wrong: {name} raises {error!r}"
        passed[name] += 1
    if not served:
        warned = any("never calls Fovea" in str(warning.message) for warning in said)
        return "right, and says that it never calls Fovea" if warned else "wrong: unserved, unsaid"
    return "right" if notices_a_fault(model, forward(eager)) else "wrong: a fault would not show"


@pytest.mark.filterwarnings("ignore")
def test_every_type(served):
    transformers.logging.set_verbosity_error()
    by_verdict, passed = defaultdict(list), defaultdict(int)
    for task, (_, types) in TASKS.items():
        for model_type in types:
            name = model_type if task == "causal" else f"{model_type} ({task})"
            by_verdict[verdict(model_type, task, served, passed)].append(name)
    print(f"\ntransformers {transformers.__version__}, runs that are right: {dict(passed)}")
    for text, names in sorted(by_verdict.items()):
        print(f"{len(names)} {text}" + ("" if text == "right" else f": {', '.join(names)}"))
    assert not {text: names for text, names in by_verdict.items() if text.startswith("wrong")}
    assert sum(len(x) for text, x in by_verdict.items() if text.startswith("right")) >= FEWEST_RIGHT
