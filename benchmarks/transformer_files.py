"""Real transformer graphs of a chosen size, as the files that the viewers open."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

import fxlens
from fxlens.model import Node

CACHE = Path(__file__).parent / ".cache" / "viewers"
_WIDTH, _HEADS, _LENGTH, _BATCH = 32, 4, 64, 2


class _Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(_WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(_WIDTH, _WIDTH, bias=False) for _ in range(4))

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            project(x).view(_BATCH, _LENGTH, _HEADS, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        weights = torch.softmax(q @ k.transpose(2, 3) * (_WIDTH // _HEADS) ** -0.5 + mask, -1)
        return self.out((weights @ v).transpose(1, 2).reshape(_BATCH, _LENGTH, _WIDTH))


class _FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(_WIDTH, 2 * _WIDTH, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * _WIDTH, _WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.attention = _Norm(), _Attention()
        self.mlp_norm, self.mlp = _Norm(), _FeedForward()

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        x = x + self.attention(self.attention_norm(x), mask)
        return x + self.mlp(self.mlp_norm(x))


class Decoder(nn.Module):
    """A layer exports to 46 nodes."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(64, _WIDTH), _Norm(), nn.Linear(_WIDTH, 64)
        self.layers = nn.ModuleList(_Layer() for _ in range(layers))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = torch.full((_LENGTH, _LENGTH), -torch.inf).triu(1)
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x, mask)
        return self.head(self.norm(x))


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.qkv, self.out = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.up, self.down = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).chunk(3, -1)
        x = x + self.out(torch.softmax(q @ k.transpose(1, 2) * _WIDTH**-0.5, -1) @ v)
        return x + self.down(nn.functional.gelu(self.up(self.mlp_norm(x))))


def sequential_file() -> Path:
    """A plain nn.Sequential of 34 blocks, which exports to 1,022 nodes."""
    path = CACHE / "sequential.pt2"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        model = nn.Sequential(*(_Block() for _ in range(34))).eval()
        torch.export.save(torch.export.export(model, (torch.zeros(_BATCH, _LENGTH, _WIDTH),)), path)
    return path


def text_file(nodes: int) -> Path:
    """The decoder's layers as `print_readable` prints them. One layer's text is repeated, as an export takes hours."""
    path = CACHE / f"decoder_{nodes}.txt"
    if path.exists():
        return path
    program = torch.export.export(_Layer(), (torch.zeros(_BATCH, _LENGTH, _WIDTH), torch.zeros(_LENGTH, _LENGTH)))
    head, signature, *body, _ = program.graph_module.print_readable(False, include_stride=True).strip().split("\n")
    weights, inputs = signature.removeprefix("    def forward(self, ").split(", x: ")
    *calls, result = [node.name for node in program.graph.nodes if node.op == "call_function"]
    # Export numbers the calls of one op through the whole graph.
    stems = {name: re.sub(r"_\d+$", "", name) for name in (*calls, result)}
    named = re.compile(rf"(#.*|\bp_|(?<![\w.])(?:{'|'.join(stems)}|x)\b(?![.(]))")
    layers = round(nodes / (len(program.graph.nodes) - 3))

    def names_in(layer: int) -> dict[str, str]:
        first = layer * len(stems) + 1
        own = {name: f"{stem}_{first + at}" for at, (name, stem) in enumerate(stems.items())}
        return own | {"p_": f"p_layers_{layer}_", "x": f"{stems[result]}_{first - 1}" if layer else "x"}

    def renamed(text: str) -> list[str]:
        pieces = named.split(text)
        return ["".join(map(names.get, pieces, pieces)) for names in map(names_in, range(layers))]

    CACHE.mkdir(parents=True, exist_ok=True)
    *earlier, last = renamed("\n".join(body))
    lines = [*(layer.replace(" = mask = None", " = None") for layer in earlier), last]
    start = [head, f"    def forward(self, {', '.join(renamed(weights))}, x: {inputs}"]
    path.write_text("\n".join([*start, *lines, f"        return ({names_in(layers)['x']},)\n"]))
    return path


def _export(nodes: int) -> Any:
    return torch.export.export(Decoder(round(nodes / 46)).eval(), (torch.zeros(_BATCH, _LENGTH, dtype=torch.long),))


def pt2_file(nodes: int) -> Path:
    path = CACHE / f"decoder_{nodes}.pt2"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        torch.export.save(_export(nodes), path)
    return path


def native_files(nodes: int) -> tuple[Path, Path]:
    """One graph as an .fxl, and as Model Explorer's JSON with the same names, modules, edges and shapes."""
    ours, theirs = CACHE / f"decoder_{nodes}.fxl", CACHE / f"decoder_{nodes}.json"
    if not ours.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        fxlens.save(_export(nodes), ours)
    if not theirs.exists():
        graph = fxlens.load(ours).graphs[0]
        theirs.write_text(json.dumps([{"id": "graph", "nodes": [_explorer_node(node) for node in graph.nodes]}]))
    return ours, theirs


def _explorer_node(node: Node) -> dict[str, Any]:
    shapes = [[{"key": "tensor_shape", "value": f"{value.dtype}{list(value.shape or ())}"}] for value in node.outputs]
    # As its own adapter nests a .pt2: the inputs in one layer, and all else under the root module.
    module = f"Decoder/{node.module or ''}".replace(".", "/").replace("layers/", "layers.").rstrip("/")
    return {
        "id": node.name,
        "label": node.target or node.op,
        "namespace": {"placeholder": "inputs", "output": ""}.get(node.op, module),
        "incomingEdges": [
            {"sourceNodeId": edge.value, "sourceNodeOutputId": "0", "targetNodeInputId": str(number)}
            for number, edge in enumerate(node.reads)
        ],
        "outputsMetadata": [{"id": "0", "attrs": attrs} for attrs in shapes],
    }
