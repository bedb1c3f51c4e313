"""Compiles `programs` for CUDA without a GPU: `python -m tests.gpu.make_generated [--out ARCHIVE] [PROGRAM...]`.

For each program, the archive has its capture, its debug folders, its scheduler log, and the peak of each wrapper.
"""

import argparse
import json
import logging
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from tests.gpu import cuda_without_gpu as gpu  # isort: split

import torch
from torch._inductor import config

import fxlens
from fxlens.model import Bundle
from fxlens.model.walks import with_members, with_subgraphs
from tests.gpu.programs import PROGRAMS

_KEPT = ("fx_graph_readable.py", "ir_post_fusion.txt", "output_code.py")
_FOLDERS = re.compile(r"(?<![\w/)\]])/(?:[\w.-]+/)+")


def record(make, folder: Path, scratch: Path) -> None:
    torch._dynamo.reset()
    gpu.PEAKS.clear()
    folder.mkdir()
    torch._logging.set_logs(ir_post_fusion=True, output_code=True)
    handler = logging.FileHandler(folder / "scheduler.log")
    handler.setFormatter(torch._logging._internal.DEFAULT_FORMATTER)
    logger = logging.getLogger("torch._inductor")
    logger.handlers[:] = [handler]
    with gpu.fake(), torch._dynamo.config.patch(debug_dir_root=str(scratch)), fxlens.capture(folder / "capture.fxl"):
        program = make()
        with config.patch({**program.settings, "trace.enabled": True}):
            result = torch.compile(program.function, fullgraph=True)(*program.arguments)
            if result.requires_grad:
                result.backward(torch.ones_like(result))
    handler.close()
    for path in scratch.rglob("*"):
        if path.name in _KEPT:
            (folder / "debug" / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / "debug" / path.parent.name)
    shutil.rmtree(scratch)
    (folder / "peaks.json").write_text(json.dumps([one["peak"] for one in gpu.PEAKS]))
    _drop_paths(folder)


def _drop_paths(folder: Path) -> None:
    for path in [folder / "scheduler.log", *folder.glob("debug/*/*")]:
        path.write_text(_FOLDERS.sub("", path.read_text()))
    graphs = fxlens.load(folder / "capture.fxl").graphs
    for graph in graphs:
        graph.file, graph.origin = None, ""
        for node in (part for _, body in with_subgraphs(graph) for one in body.nodes for part in with_members(one)):
            node.source = None
    fxlens.save(Bundle(graphs), folder / "capture.fxl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("generated.tar.xz"))
    parser.add_argument("programs", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(options.out, "w:xz") as archive:
        for make in PROGRAMS:
            if make.__name__ in options.programs or not options.programs:
                record(make, folder := Path(temporary, make.__name__), Path(temporary, "scratch"))
                archive.add(
                    folder, make.__name__, filter=lambda info: info.replace(mtime=0, uname="", gname="", deep=False)
                )
                print(make.__name__, (folder / "peaks.json").read_text(), flush=True)


if __name__ == "__main__":
    main()
