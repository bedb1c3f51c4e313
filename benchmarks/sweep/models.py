"""Makes a model of the zoo small, and checkpoints or shards it as its case says."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from benchmarks import zoo
from benchmarks.fake_mesh import fake_mesh
from benchmarks.sweep.cases import RANKS, Case

_COLUMNS = re.compile(r"(?:[qkv]_proj|gate_proj|up_proj|fc1|query|key|value|intermediate\.dense)$")
_ROWS = re.compile(r"(?:o_proj|down_proj|fc2|output\.dense|self_attn\.dense)$")
_BLOCK = re.compile(r"(?:coderLayer|XLayer|Block)$")


@contextmanager
def specimen_of(case: Case) -> Iterator[zoo.Specimen]:
    specimen = zoo.build(case.model)
    _drop_repeated_layers(specimen.model)
    specimen.model.train("training" in case.words)
    with ExitStack() as stack:
        if "parallel" in case.words:
            _shard(specimen.model, stack.enter_context(fake_mesh(tp=RANKS)))
        if "checkpointed" in case.words:
            apply_activation_checkpointing(specimen.model, check_fn=lambda part: bool(_BLOCK.search(_kind(part))))
        yield specimen


def varying_dims(specimen: zoo.Specimen) -> dict[str, tuple[int, ...]]:
    """The batch, and the length of a sequence of tokens."""
    return {name: (0,) if tensor.is_floating_point() else (0, 1) for name, tensor in specimen.inputs.items()}


def _kind(module: Any) -> str:
    return type(module).__name__


def _drop_repeated_layers(model: Any) -> None:
    """A layer that is like the one before it costs compile time and adds no new kind of node."""
    for layers in [part for part in model.modules() if isinstance(part, nn.ModuleList | nn.Sequential)]:
        looks = [
            [(_kind(layer), tensor.shape) for tensor in (*layer.parameters(), *layer.buffers())] for layer in layers
        ]
        for at in range(len(layers) - 1, 0, -1):
            if looks[at] and looks[at] == looks[at - 1]:
                del layers[at]


def _shard(model: Any, mesh: Any) -> None:
    linears = [path for path, part in model.named_modules() if isinstance(part, nn.Linear)]
    if any(path.endswith("experts") for path, _ in model.named_modules()):
        # OLMoE norms its queries and keys across all heads, so these are gathered again.
        from torch.distributed.tensor import Replicate

        plan = {path: ColwiseParallel(output_layouts=Replicate()) for path in linears}
    else:
        plan = {path: ColwiseParallel() for path in linears if _COLUMNS.search(path)}
        plan |= {path: RowwiseParallel() for path in linears if _ROWS.search(path)}
    parallelize_module(model, mesh, plan, src_data_rank=None)
