"""Opens each file of a case as a user would, and pairs its graphs with the live ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import fxlens
from benchmarks.sweep.cases import RANKS, Case
from benchmarks.sweep.truth import LiveGraph, Truth
from fxlens.model import Bundle
from fxlens.settings import Settings, apply_settings

WITHOUT_SUBGRAPHS = ("str(graph)", "gm.code")
WITHOUT_SHAPES = (*WITHOUT_SUBGRAPHS, "pickle", "torch.save")
_FX = ("dynamo", "aot", "post_grad")
_SCHEDULER = ("pre_fusion", "post_fusion")
WHOLE_RUNS = {
    "capture": ("capture.fxl", ("export", *_FX, *_SCHEDULER)),
    "TORCH_LOGS": ("stderr.log", (*_FX, *_SCHEDULER)),
    "TORCH_TRACE": ("trace", (*_FX, "before_post_grad", "simulator")),
    "tlparse": ("tlparse", (*_FX, "before_post_grad", "simulator")),
    "torch_compile_debug": ("torch_compile_debug", ("before_post_grad", "post_grad", *_SCHEDULER)),
}


class Upload(NamedTuple):
    format: str
    path: Path
    holds: list[LiveGraph]
    is_whole_run: bool = False


def uploads(truth: Truth, folder: Path) -> Iterator[Upload]:
    for name, (file, stages) in WHOLE_RUNS.items():
        if name != "tlparse" or (folder / file).exists():
            yield Upload(name, folder / file, [live for live in truth.graphs if live.stage in stages], True)
    for live in truth.graphs:
        for name, file in live.files.items():
            yield Upload(name, folder / file, [live])
        # No pass changes a backward graph between these two stages, and only the first is written in other formats.
        if live.stage == ("aot" if live.phase == "backward" else "before_post_grad"):
            [script] = folder.glob(f"torch_compile_debug/**/*_{live.phase}_*/fx_graph_runnable.py")
            yield Upload("fx_graph_runnable", script, [live])
        if live.stage == "simulator":
            for dump in folder.glob(f"tlparse/*/*_{live.phase}_*_fused_*"):
                yield Upload("simulator JSON", dump, [live])


def opened(upload: Upload, case: Case) -> Bundle:
    """With what the user must type in because the format lacks it."""
    live = upload.holds[0]
    records_dims = upload.is_whole_run or upload.format in (".pt2", "GraphPickler", "fx_graph_runnable")
    inputs = live.inputs if upload.format in WITHOUT_SHAPES else None
    settings = Settings(
        inputs="recorded" if upload.format == "fx_graph_runnable" else inputs,
        dims={} if records_dims else live.dims,
        mesh=None if upload.format == "capture" else mesh_of(case),
    )
    return apply_settings(fxlens.load(upload.path), settings)


def mesh_of(case: Case) -> str | None:
    return f"tp={RANKS}" if "parallel" in case.words else None


def position_of(live: LiveGraph, upload: Upload, bundle: Bundle) -> int | None:
    """If Dynamo restarted, a log also holds the attempts before the last."""
    stage = "post_fusion" if live.stage == "simulator" else live.stage
    fitting = [
        at
        for at, graph in enumerate(bundle.graphs)
        if not upload.is_whole_run or (graph.stage == stage and live.phase in (None, graph.phase))
    ]
    return fitting[-1] if fitting else None
