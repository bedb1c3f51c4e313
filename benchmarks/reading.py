"""How reading scales with the number of nodes, and the memory that a checkpoint-sized pickle takes.

The graphs repeat a small attention block that PyTorch traced. Each file is read in a process of its own, which
reports its CPU time and how far its peak resident memory rose. The figures are those of the median of three runs.
"""

import json
import pickle
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

SMALL, LARGE = 3_000, 30_000
SCALING_TARGET = 12
MEMORY_TARGET_MB = 300
_LOADER = "import sys; from benchmarks.reading import measure; measure(sys.argv[1])"


def _status_mb(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def measure(path: str) -> None:
    import fxlens

    before, start = _status_mb("VmRSS"), time.process_time()
    nodes = len(fxlens.load(path).graphs[0].nodes)
    peak = _status_mb("VmHWM")
    print(json.dumps({"nodes": nodes, "seconds": time.process_time() - start, "rise": peak - before, "peak": peak}))


def _read(path: Path) -> dict[str, float]:
    command = [sys.executable, "-c", _LOADER, str(path)]
    runs = [json.loads(subprocess.run(command, check=True, capture_output=True).stdout) for _ in range(3)]
    return sorted(runs, key=lambda run: run["seconds"])[1]


def _block() -> Any:
    import torch

    class Block(torch.nn.Module):
        def forward(self, x: Any, weight: Any) -> Any:
            query, key, value = (x @ weight).chunk(3, -1)
            return x + torch.softmax(query @ key.transpose(0, 1) * 0.25, -1) @ value

    return torch.export.export(Block(), (torch.randn(8, 16), torch.randn(16, 48)))


def _repeated(program: Any, node_count: int) -> Any:
    import torch

    block, graph = program.graph, torch.fx.Graph()
    inputs = block.find_nodes(op="placeholder")
    x, weight = (graph.node_copy(node) for node in inputs)
    while len(graph.nodes) < node_count:
        (x,) = graph.graph_copy(block, dict(zip(inputs, (x, weight), strict=True)))
    graph.output((x,))
    return graph


def _write_pt2(program: Any, node_count: int, path: Path) -> None:
    """Repeats the saved block's JSON under new names: torch.export.save takes minutes at this size."""
    import torch

    torch.export.save(program, path)
    with zipfile.ZipFile(path) as archive:
        model = json.loads(archive.read(next(name for name in archive.namelist() if name.endswith("/model.json"))))
    graph = model["graph_module"]["graph"]
    block = json.dumps([graph["nodes"], graph["tensor_values"]])
    results = [node.name for node in program.graph.nodes if node.op == "call_function"]
    names = re.compile(f'"({"|".join(results)})"')
    for copy in range(1, node_count // len(results)):
        nodes, values = json.loads(names.sub(rf'"\1_copy_{copy}"', block))
        graph["nodes"] += nodes
        graph["tensor_values"] |= values
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/archive_format", "pt2")
        archive.writestr("model/models/model.json", json.dumps(model))


def _networkx(graph: Any) -> bytes:
    import networkx as nx

    digraph = nx.DiGraph()
    for node in graph.nodes:
        digraph.add_node(node.name, op=node.op, target=str(node.target), shape=(8, 16), dtype="f32")
        digraph.add_edges_from((producer.name, node.name) for producer in node.all_input_nodes)
    return pickle.dumps(digraph)


def _files(program: Any, node_count: int, folder: Path) -> Iterator[tuple[str, Path]]:
    import torch
    from torch.fx._graph_pickler import GraphPickler, Options

    gm = torch.fx.GraphModule({}, _repeated(program, node_count))
    shapes_only = Options(ops_filter=None, node_metadata_key_filter=lambda key: key == "val")
    writers: dict[str, Callable[[], bytes]] = {
        "print_readable": lambda: gm.print_readable(False, include_stride=True, include_device=True).encode(),
        "str(graph)": lambda: str(gm.graph).encode(),
        "pickle": lambda: pickle.dumps(gm),
        "GraphPickler": lambda: GraphPickler.dumps(gm, shapes_only),
        "networkx": lambda: _networkx(gm.graph),
    }
    path = folder / "graph.pt2"  # torch.export.save wants this ending; fxlens goes by the content.
    for name, write in writers.items():
        path.write_bytes(write())
        yield name, path
    _write_pt2(program, node_count, path)
    yield ".pt2", path


def _checkpoint_rows(folder: Path) -> Iterator[str]:
    import torch

    layers = [torch.nn.utils.skip_init(torch.nn.Linear, 4096, 4096) for _ in range(16)]
    gm = torch.fx.symbolic_trace(torch.nn.Sequential(*layers))
    for name, save in (("pickle.dump", pickle.dump), ("torch.save", torch.save)):
        path = folder / "checkpoint"
        with path.open("wb") as stream:
            save(gm, stream)
        found = _read(path)
        yield f"| {name} | {path.stat().st_size / 2**20:,.0f} | {found['peak']:.0f} | under {MEMORY_TARGET_MB} |"


def main() -> None:
    program = _block()
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            {name: _read(path) for name, path in _files(program, count, Path(folder))} for count in (SMALL, LARGE)
        )
        print(f"| format | CPU s, {SMALL:,} nodes | CPU s, {LARGE:,} | ratio | MB, {LARGE:,} | ratio | target |")
        print("|---|---|---|---|---|---|---|")
        for name, few in small.items():
            many = large[name]
            print(
                f"| {name} | {few['seconds']:.2f} | {many['seconds']:.2f} | {many['seconds'] / few['seconds']:.1f} "
                f"| {many['rise']:.0f} | {many['rise'] / few['rise']:.1f} | at most {SCALING_TARGET} |"
            )
        print("\n| checkpoint | file, MB | peak memory of the process, MB | target |\n|---|---|---|---|")
        print("\n".join(_checkpoint_rows(Path(folder))))


if __name__ == "__main__":
    main()
