"""Real FX graphs, and comparisons with what was read of them."""

import io
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from fxlens.model.sizes import dtype_abbreviation, evaluate
from fxlens.readers.fx import pickles, pt2
from fxlens.readers.fx import text as fx_text
from fxlens.readers.source import Source


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.scale = nn.Parameter(torch.ones(4, 1, 1))

    def forward(self, image):
        x = F.max_pool2d(self.stem(image) * self.scale, 2)
        return x.flatten(2).transpose(1, 2).sort(1)[0].reshape(x.shape[0], -1)


def statements(x, mask):
    y = -x * 2
    y += x
    y[:, 0] = 0.0
    z = y.T[1:, ...].masked_fill(~mask, -torch.inf)
    z = torch.einsum("ab,cb->ac", z, z) @ torch.ones(3, 2, dtype=torch.float32, device="cpu")
    return 2**z, F.gelu(z, approximate="tanh") >= -1.5e-3


def branching(x):
    return torch.cond(x.sum() > 0, lambda t: t.sin().exp(), lambda t: t.cos() * 2, (x,)).relu()


def dynamo_graph(function, *args, **options):
    seen = []

    def backend(gm, inputs):
        seen.append((gm, [int(each) if isinstance(each, torch.SymInt) else each for each in inputs]))
        return gm.forward

    torch.compile(function, backend=backend, fullgraph=True, **options)(*args)
    return seen[0]


@cache
def example(name):
    """A GraphModule and its inputs. Do not change them."""
    image = torch.randn(2, 3, 8, 8)
    if name == "traced":
        return torch.fx.symbolic_trace(ConvNet().eval()), [image]
    if name == "aten":
        return make_fx(ConvNet().eval().requires_grad_(False))(image), [image]
    if name == "nested inputs":
        return make_fx(lambda pair: {"sum": pair[0] + pair[1]})((image, image + 1)), [image, image]
    if name == "dynamic":
        return dynamo_graph(ConvNet().eval(), image, dynamic=True)
    if name == "branching":
        return dynamo_graph(branching, image)
    return dynamo_graph(statements, torch.randn(5, 4), torch.ones(3, 5, dtype=torch.bool))


EXAMPLES = ("traced", "aten", "nested inputs", "dynamic", "branching", "statements")


def read_all(content, name="graph"):
    source = Source.from_bytes(name, content if isinstance(content, bytes) else content.encode())
    reader = next(reader for reader in (pt2, pickles, fx_text) if reader.recognises(source))
    return list(reader.read(source))


def read(content, name="graph"):
    (graph,) = read_all(content, name)
    return graph


def saved(thing, save=torch.save, **options):
    stream = io.BytesIO()
    save(thing, stream, **options)
    return stream.getvalue()


def structure(graph):
    if isinstance(graph, torch.fx.GraphModule):
        return [[n.name, n.op, sorted(p.name for p in n.all_input_nodes)] for n in graph.graph.nodes]
    return [[node.name, node.op, sorted(edge.value for edge in node.reads)] for node in graph.nodes]


def tensor_facts(tensor):
    return dtype_abbreviation(str(tensor.dtype)), tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))


def value_facts(value, dims):
    return value.dtype, *(tuple(evaluate(size, dims) for size in sizes) for sizes in (value.shape, value.stride))


def recorded_tensors(gm):
    values = {node.name: node.meta.get("val", node.meta.get("example_value")) for node in gm.graph.nodes}
    return {name: value for name, value in values.items() if isinstance(value, torch.Tensor) and name != "output"}
