"""Small dumps in the form that `print_readable` gives them."""

import re

from fxlens.readers import read_sources
from fxlens.readers.source import Source
from fxlens.settings import Settings, apply_settings
from planners import sharding


def dump(inputs, *lines):
    """`<f32[8] R>` is short for a DTensor's annotation, and `Shard(` and the like for their dotted names."""
    text = "\n        ".join([f"class GraphModule(torch.nn.Module):\n    def forward(self, {inputs}):", *lines])
    text = re.sub(r"<(\w+\[.*?\]) (.+?)>", r'"DTensor(\1, \2)"', text)
    text = re.sub(r"\b(Shard|Replicate|Partial)\(", r"torch.distributed.tensor.placement_types.\1(", text)
    return text.replace("from_local(", "torch.distributed.tensor._api.from_local(") + "\n        return None\n"


def graph_of(text, **settings):
    return apply_settings(read_sources([Source.from_text("graph.txt", text)]), Settings(**settings)).graphs[0]


def checked(text, mesh="tp=4", **settings):
    return sharding.check(graph_of(text, mesh=mesh, **settings))


def found(result):
    return [(finding.rule, *finding.nodes) for finding in result.findings]
