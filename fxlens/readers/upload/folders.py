"""What the layout of a torch_compile_debug or tlparse folder says: its files' order, compile, and which are copies."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

from fxlens.model.graph import Phase
from fxlens.model.identifying import DEBUG_FOLDER
from fxlens.model.notes import Note, NoteKind
from fxlens.readers.containers.unpacking import File
from fxlens.readers.fx import labels
from fxlens.readers.pieces import Compile, Label

DEBUG_LOG = re.compile(r"(?:aot_\w*_)?debug\.log")
"""Matches the logs that every torch_compile_debug folder has, which are mostly empty."""
_DEBUG_FILES = (
    "fx_graph_runnable.py",
    "fx_graph_readable.py",
    "fx_graph_transformed.py",
    "ir_pre_fusion.txt",
    "ir_post_fusion.txt",
    "output_code.py",
)
_NUMBER = r"(-|0|[1-9]\d{0,8})"
_TLPARSE_FOLDER = re.compile(rf"(?!20\d\d)(?:{_NUMBER}_)?{_NUMBER}_{_NUMBER}_(?:-|\d{{1,3}})")
"""Matches tlparse's folder for a compile, such as `-_0_1_0`, but not a date such as 2025_12_25.

The numbers are compiled autograd's id, the frame, the recompile and the restart.
"""
_TLPARSE_FILE = re.compile(r"(.+)_(\d{1,9})\.(?:txt|json|html)")
_TLPARSE_INDEXES = ("chromium_events.json", "compile_directory.json")
_RANK_FOLDER = re.compile(r"(?:^|/)rank_(\d{1,7})/[^/]*$")
_REPEATS = ("before_joint_graph", "after_joint_graph")
"""The artifacts that repeat the stages around them."""


def files_to_read(files: list[File]) -> Iterator[tuple[File, bool]]:
    """Yields the files in compile order and without copies, each with whether only its size hints are wanted."""
    places = {file.place for file in files}
    with_shapes = {
        folder for folder, name in places if name == "fx_graph_readable.py" or _artifact(name) in labels.ARTIFACTS
    }
    for file in sorted(_without_tlparse_copies(files), key=lambda file: _order(*file.place)):
        folder, name = file.place
        is_script = name == "fx_graph_runnable.py" or _artifact(name) == "fx_graph_runnable"
        yield file, is_script and folder in with_shapes and not file.named


def compile_of(folder: str, name: str) -> Compile:
    if _TLPARSE_FILE.fullmatch(name) and (found := _TLPARSE_FOLDER.fullmatch(folder.rpartition("/")[2])):
        rank = _RANK_FOLDER.search(folder)
        compile_id, report = labels.compile_id(*found.groups()), folder.rpartition("/")[0] or "."
        return Compile(folder, int(rank[1]) if rank else None, compile_id, in_order=True, origin=report)
    return Compile(folder)


def label_of(folder: str, name: str) -> Label:
    if found := DEBUG_FOLDER.fullmatch(folder.rpartition("/")[2]):
        return Label(phase=cast(Phase, found[2]), name=found[1])
    return labels.artifact_label(_artifact(name)) or Label()


def _artifact(name: str) -> str:
    """Returns the name in the trace of a file that tlparse wrote, or an empty string for any other file."""
    return found[1] if (found := _TLPARSE_FILE.fullmatch(name)) else ""


def _order(folder: str, name: str) -> tuple[Any, ...]:
    """Sorts by name, with numbers by value, except that PyTorch's own dumps go in compile order."""
    folders = [
        _natural(f"{found[3]} {part}" if (found := DEBUG_FOLDER.fullmatch(part)) else part)
        for part in folder.split("/")
    ]
    if name in _DEBUG_FILES:
        return folders, _DEBUG_FILES.index(name), []
    if compile_of(folder, name).in_order and (found := _TLPARSE_FILE.fullmatch(name)):
        return folders, int(found[2]), []
    return folders, len(_DEBUG_FILES), _natural(name)


def _natural(name: str) -> list[Any]:
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]{1,18})", name))]


def _without_tlparse_copies(files: list[File]) -> list[File]:
    """Leaves out tlparse's own files if it has kept their raw.log, which alone has every rank and size hint."""
    places = {file.place for file in files}
    roots = {folder for folder, name in places if name == "index.html"}
    logged = {root for root in roots if (root, "raw.log") in places}
    originals = [file.source for file in files if "torch_trace" in file.place[1] and not file.fault]

    def is_copy(file: File) -> bool:
        folder, name = file.place
        if name == "raw.log" and not file.fault:
            return any((log.size, log.head) == (file.source.size, file.source.head) for log in originals)
        outer, _, inner = folder.rpartition("/")
        if (inner == "payloads" and (outer or ".") in roots) or _artifact(name) in _REPEATS:
            return True
        # A user may have put other files, such as a snapshot, beside those of tlparse.
        if folder in logged:
            return name.endswith((".html", ".jsonl")) or name in _TLPARSE_INDEXES
        return (outer or ".") in logged and (inner == "dump_file" or _TLPARSE_FOLDER.fullmatch(inner) is not None)

    return [file for file in files if file.named or not is_copy(file)]


def unfinished_compiles(files: list[File]) -> Iterator[Note]:
    """Yields a note for each debug folder that has the files which Inductor writes first, and not its last."""
    names: dict[str, set[str]] = defaultdict(set)
    for file in files:
        names[file.place[0]].add(file.place[1])
    for folder, own in names.items():
        outer, _, inner = folder.rpartition("/")
        written = [name for name in _DEBUG_FILES if name in own]
        if not DEBUG_FOLDER.fullmatch(inner) or any(name.startswith("output_code.") for name in own):
            continue
        if len(written) < 2 or tuple(written) != _DEBUG_FILES[: len(written)]:
            continue
        # People prune these folders before they share them, and the empty logs are the first to go.
        is_untouched = any(DEBUG_LOG.fullmatch(name) for name in names.get(outer or ".", ()))
        lacks = f"{{file}} has {written[-1]} but no {_DEBUG_FILES[len(written)]}"
        if is_untouched or written[-1] == "ir_pre_fusion.txt":
            yield Note.of(NoteKind.CRASH, f"{lacks}, so its compile crashed or was stopped there.", file=folder)
        elif written[-1] != "ir_post_fusion.txt":
            yield Note.of(NoteKind.NOT_RECORDED, f"{lacks}. It was removed, or the compile crashed.", file=folder)
