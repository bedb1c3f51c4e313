"""Programs on fake CUDA tensors, printed by torch and read back as a user's upload would be."""

import torch
import torch._dynamo.variables.streams  # Registers torch.ops.streams.
from msgspec.structs import replace

from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings
from planners.analysis import analyse
from samples.scripts.fake_gpu import tensor, traced

__all__ = ["aten", "found", "on", "printed", "streams", "tensor", "traced"]

aten, streams = torch.ops.aten, torch.ops.streams


def on(stream):
    return torch.fx.traceback.annotate({"stream": stream})


def printed(module, declare=None, devices=True, **facts):
    text = module.print_readable(print_output=False, include_stride=devices, include_device=devices)
    bundle = apply_settings(read_sources([Source.from_text("graph.txt", text)]), Settings(declare=declare))
    return replace(bundle.graphs[0], **facts)


def found(module, *options, **facts):
    analysis = analyse(printed(module, *options, **facts))
    assert not [entry for entry in analysis.graphs[0].not_checked if "bug in fxlens" in entry.reason]
    return [(finding.rule, *finding.nodes) for finding in analysis.all_findings()]
