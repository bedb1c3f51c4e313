"""Our peaks for FX graphs against real runs, node by node.

python -m benchmarks.memory_accuracy_fx [MODEL...]
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from benchmarks import zoo
from benchmarks.dumps import printed, uploaded
from benchmarks.memory_accuracy import percent
from benchmarks.node_by_node import measured_curve
from fxlens.capturing.live import bundle_of
from fxlens.model import Graph
from planners.memory import memory_profile

MODELS = ("resnet", "mobilenet_v2", "densenet", "gpt_neox", "phi", "whisper")
COLUMNS = ("live graph", "text with strides", "text without")


def readings(module: Any) -> list[Graph]:
    return [bundle_of(module).graphs[0], *(uploaded(printed(module, strides)) for strides in (True, False))]


def runs(model: str) -> Iterator[tuple[str, list[Graph], list[list[int]]]]:
    """Dynamo's graph of a training step, and the forward and the backward ATen graph, with a curve for each."""
    found = []

    def measuring(stage: str) -> Callable[[Any, list[Any]], Any]:
        def compiler(module: Any, examples: list[Any]) -> Any:
            graphs = readings(module)

            def run(*inputs: Any) -> Any:
                real = measured_curve(module, inputs, backward=stage == "backward")
                # Text does not say which saved tensors share a storage, so it is held to a run in which none do.
                apart = measured_curve(module, [*map(_copy, inputs)], backward=True) if stage == "backward" else real
                found.append((stage, graphs, [real, apart, apart]))
                return module(*inputs)

            return run

        return compiler

    def backend(module: Any, examples: list[Any]) -> Any:
        found.append(("dynamo", readings(module), [measured_curve(module, [*map(_copy, examples)])] * 3))
        return aot_autograd(fw_compiler=measuring("forward"), bw_compiler=measuring("backward"))(module, examples)

    specimen = zoo.build(model)
    torch.compiler.reset()
    torch.compile(specimen.loss, backend=backend, fullgraph=True)(specimen.inputs).backward()
    yield from found


def _copy(tensor: Any) -> Any:
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    flat = tensor.detach().as_strided([reach + 1 if tensor.numel() else 0], [1])
    return flat.clone().as_strided(tensor.shape, tensor.stride())


def main() -> None:
    print(f"| model | graph | nodes | measured bytes | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * 5}")
    for model in sys.argv[1:] or MODELS:
        for stage, graphs, curves in runs(model):
            errors = []
            for profile, curve in zip(map(memory_profile, graphs), curves, strict=True):
                mark = " (lower bound)" if profile and profile.unknown_sizes else ""
                errors.append(percent(profile.peak_bytes / max(curve) - 1) + mark if profile else "none")
            print(f"| {model} | {stage} | {len(curves[0])} | {max(curves[0]):,} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    main()
