"""Writes one live graph in each format that a user would call for."""

import io
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.debug import DebugFormatter
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx._graph_pickler import GraphPickler, Options

import fxlens


def _saved(save: Callable[..., None], thing: Any) -> bytes:
    stream = io.BytesIO()
    save(thing, stream)
    return stream.getvalue()


_WRITERS: dict[str, Callable[[Any], str | bytes]] = {
    "print_readable": lambda module: module.print_readable(False, include_stride=True, include_device=True),
    "print_readable, no strides": lambda module: module.print_readable(False),
    "str(graph)": lambda module: str(module.graph),
    "gm.code": lambda module: module.code,
    "pickle": pickle.dumps,
    "torch.save": lambda module: _saved(torch.save, module),
    "GraphPickler": lambda module: GraphPickler.dumps(module, Options(ops_filter=None)),
    ".pt2": lambda program: _saved(torch.export.save, program),
    "ir_post_fusion.txt": DebugFormatter._write_ir,
}
FX_FORMATS = (
    "print_readable",
    "print_readable, no strides",
    "str(graph)",
    "gm.code",
    "pickle",
    "torch.save",
    "GraphPickler",
)


def write(live: Any, formats: Iterable[str], folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The files, as paths from the folder above, and PyTorch's reason for each format that it refused."""
    folder.mkdir(exist_ok=True)
    files, refused = {}, {}
    for name in formats:
        path = folder / "".join(letter if letter.isalnum() else "_" for letter in name)
        if name == "fxlens.save":
            fxlens.save(live, path)
        else:
            try:
                with unset_fake_temporarily():
                    content = _WRITERS[name](live)
            except Exception as error:
                refused[name] = reason(error)
                continue
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        files[name] = f"{folder.name}/{path.name}"
    return files, refused


def reason(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().splitlines()[0][:200] if str(error).strip() else ''}"
