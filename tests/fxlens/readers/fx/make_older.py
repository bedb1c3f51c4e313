"""Writes data/: run it from this folder under torch 2.4. The expected nodes come from that release's live graphs."""

import json
import os
import pickle
import re
import zipfile
from pathlib import Path

import torch
from torch._dynamo.backends.common import aot_autograd

DATA = Path("data")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.ReLU(inplace=True))

    def forward(self, x):
        low, high = self.layers(x).split(3, 1)
        low = torch.cond(low.sum() > 0, torch.sin, torch.cos, (low.clone(),))
        return torch.add(low, high, alpha=2).masked_fill(high > 1, -torch.inf).view(x.shape[0] * 3)


def scrubbed(text):
    return re.sub(r"(?<=[ \"])/[\w./+-]*/(torch/)", r"\1", text).replace(f"{os.getcwd()}/", "")


def main():
    expected = {}

    def keep(name, gm, content):
        (DATA / name).write_bytes(content if isinstance(content, bytes) else scrubbed(content).encode())
        expected[name] = [[n.name, n.op, sorted(p.name for p in n.all_input_nodes)] for n in gm.graph.nodes]

    def printer(name):
        return lambda gm, _: keep(name, gm, gm.print_readable(print_output=False)) or gm

    x = torch.randn(5, 4)
    program = torch.export.export(Net(), (x,), dynamic_shapes=({0: torch.export.Dim("rows")},))
    keep("export.txt", program.graph_module, str(program))
    keep("listing.txt", program.graph_module, str(program.graph))
    torch.export.save(program, DATA / "model.pt2")
    with zipfile.ZipFile(DATA / "model.pt2") as archive:
        graph = scrubbed(archive.read("serialized_exported_program.json").decode())
    with zipfile.ZipFile(DATA / "model.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("serialized_exported_program.json", graph)
    layers = Net().layers
    traced = torch.fx.symbolic_trace(layers)
    keep("traced.pkl", traced, pickle.dumps(traced))
    torch.compile(Net(), backend=printer("dynamo.txt"))(x)
    backend = aot_autograd(fw_compiler=printer("forward.txt"), bw_compiler=printer("backward.txt"))
    torch.compile(lambda x: layers(x).sin(), backend=backend, dynamic=True)(x).sum().backward()
    (DATA / "nodes.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
