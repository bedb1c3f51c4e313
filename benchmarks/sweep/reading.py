"""Opens each file of a case as a user would, and pairs its graphs with the live ones."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

import fxlens
from benchmarks.sweep.cases import RANKS, Case
from benchmarks.sweep.truth import CAPTURE_FILE, LiveGraph, Truth
from fxlens.model import Bundle
from fxlens.model.notes import decode_note, encode_note
from fxlens.settings import Settings, apply_settings

WITHOUT_SUBGRAPHS = ("str(graph)", "gm.code")
WITHOUT_SHAPES = (*WITHOUT_SUBGRAPHS, "pickle", "torch.save")
_RNG_STATE_BYTES = 5056
_FX = ("dynamo", "aot", "post_grad")
_SCHEDULER = ("pre_fusion", "post_fusion")
WHOLE_RUNS = {
    "capture": (CAPTURE_FILE, ("export", *_FX, *_SCHEDULER)),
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
        dims=_unrecorded_dims(upload) if records_dims else live.dims,
        mesh=None if upload.format == "capture" else mesh_of(case),
    )
    bundle = fxlens.load(upload.path)
    if not inputs:
        return apply_settings(bundle, settings)
    nameless = replace(bundle, name="", graphs=[replace(graph, name="", file=None) for graph in bundle.graphs])
    return _inferred(msgpack.encode(nameless, enc_hook=encode_note), msgpack.encode(settings))


@lru_cache(maxsize=1)
def _inferred(bundle: bytes, settings: bytes) -> Bundle:
    """Inference is the slowest step, and several formats are read into the very same graph."""
    decoded = msgpack.decode(bundle, type=Bundle, dec_hook=decode_note)
    return apply_settings(decoded, msgpack.decode(settings, type=Settings))


def _unrecorded_dims(upload: Upload) -> dict[str, int]:
    """Under checkpointing, the length of the saved random state is a symbol that no file of a debug folder explains."""
    if upload.format != "torch_compile_debug":
        return {}
    return {symbol: size for live in upload.holds for symbol, size in live.dims.items() if size == _RNG_STATE_BYTES}


def mesh_of(case: Case) -> str | None:
    return f"tp={RANKS}" if "parallel" in case.words else None


def position_of(live: LiveGraph, upload: Upload, bundle: Bundle) -> int | None:
    """If Dynamo restarted, a log also holds the attempts before the last."""
    stage = "post_fusion" if live.stage == "simulator" else live.stage
    fitting = [
        at
        for at, graph in enumerate(bundle.graphs)
        if not upload.is_whole_run
        or (graph.stage == stage and live.phase in (None, graph.phase) and not graph.after_pass)
    ]
    return fitting[-1] if fitting else None
