"""Exports a random Llama on ExecuTorch's operators and on Fovea's, and times each .pte file."""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.examples.models.llama.llama_transformer import construct_transformer
from executorch.examples.models.llama.model_args import ModelArgs
from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.extension.llm.export.export_passes import RemoveRedundantTransposes
from executorch.runtime import Runtime
from fovea_executorch import TRANSPOSED, use_fovea


def random_llama(**shape: int) -> Any:
    torch.manual_seed(0)
    args = ModelArgs(
        n_layers=2, vocab_size=128, use_kv_cache=True, enable_dynamic_shape=True, **shape
    )
    return construct_transformer(args).eval()


def use_stock_operators(model: Any, quantized: bool = False) -> Any:
    custom_kv_cache.replace_kv_cache_with_custom_kv_cache(sdpa.replace_sdpa_with_custom_op(model))
    if quantized:
        custom_kv_cache.replace_kv_cache_with_quantized_kv_cache(model)
        sdpa.replace_sdpa_with_quantized_sdpa(model)
    return model


def export(model: Any, file: Path, longest_chunk: int, delegate: bool = False) -> Any:
    """Returns the program, loaded from the file. With `delegate`, XNNPACK runs the other layers."""
    inputs = (torch.tensor([[2, 3, 4]]), {"input_pos": torch.tensor([0])})
    shapes = ({1: torch.export.Dim("tokens", max=longest_chunk)}, {"input_pos": {0: 1}})
    with torch.no_grad():
        graph = torch.export.export(
            model, inputs, dynamic_shapes=shapes, strict=True
        ).run_decompositions({})
        # Without this pass, the stock modules copy each cache twice at every step.
        model = RemoveRedundantTransposes()(graph.module()).graph_module
        graph = torch.export.export(model, inputs, dynamic_shapes=shapes, strict=True)
    edge = to_edge_transform_and_lower(
        graph,
        partitioner=[XnnpackPartitioner()] if delegate else [],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    file.write_bytes(edge.to_executorch().buffer)
    return Runtime.get().load_program(file)


def tokens_a_second(method: Any, positions: range) -> float:
    tokens = torch.ones(1, positions.step, dtype=torch.long)
    start = time.perf_counter()
    for position in positions:
        method.execute([tokens, torch.tensor([position])])
    return len(positions) * positions.step / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the .pte files")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    prompt, chunk, steps = 4096, 128, 64
    shape = {"dim": 1024, "hidden_dim": 2048, "n_heads": 16, "n_kv_heads": 4}
    programs = {}
    for name in ("stock", *TRANSPOSED):
        model = random_llama(**shape, max_seq_len=chunk, max_context_len=prompt + steps)
        model = use_stock_operators(model) if name == "stock" else use_fovea(model, name)
        programs[name] = export(model, folder / f"{name}.pte", chunk, delegate=True)

    phases = (range(0, prompt, chunk), range(prompt, prompt + steps))
    rounds = [
        [
            [tokens_a_second(p.load_method("forward"), phase) for phase in phases]
            for p in programs.values()
        ]
        for _ in range(3)
    ]
    print(f"Tokens a second, best of {len(rounds)}: a prompt of {prompt}, then generation")
    for name, (prefill, decode) in zip(programs, torch.tensor(rounds).amax(0), strict=True):
        label = "ExecuTorch's operators" if name == "stock" else f"Fovea, transposed {name}"
        print(f"{label:24} {prefill:6.0f} {decode:6.0f}")


if __name__ == "__main__":
    main()
