"""The ONNX standard's own node tests of Attention, at their own tolerances."""

import warnings

import numpy as np
import onnx
from fovea.onnx import Unsupported, attention_node
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner


def run(case):
    (node,) = case.model.graph.node
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    wants_qk = len(node.output) > 3 and bool(node.output[3])
    for inputs, expected in case.data_sets:
        given = iter(inputs)
        arguments = [next(given) if name else None for name in node.input]
        outputs = attention_node(*arguments, **attributes, wants_qk_matmul_output=wants_qk)
        actual = [np.asarray(x) for x, name in zip(outputs, node.output, strict=False) if name]
        Runner.assert_similar_outputs(expected, actual, rtol=case.rtol, atol=case.atol)


def test_node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # from the cases of other operators
        cases = [c for c in collect_testcases("Attention") if "_expanded" not in c.name]
    refused, wrong = {}, {}
    for case in cases:
        try:
            run(case)
        except Unsupported as reason:
            refused[case.name] = reason
        except AssertionError as difference:
            wrong[case.name] = difference
    passed = len(cases) - len(refused) - len(wrong)
    print(f"\nonnx {onnx.__version__}: {passed} of {len(cases)} Attention cases pass")
    for name, reason in refused.items():
        print(f"refused {name}: {reason}")
    assert not wrong, "\n".join(f"{name}: {text}" for name, text in wrong.items())
    assert passed >= 80
