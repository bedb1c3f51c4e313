"""What a file says about the modules that a graph calls."""

from __future__ import annotations

from msgspec import Struct

from fxlens.model.arguments import Arg


class ModuleRecord(Struct, omit_defaults=True):
    type: str
    """The class's dotted name."""
    attributes: dict[str, Arg] = {}
    """Its plain settings, such as `inplace` and `stride`."""
    tensors: dict[str, str] = {}
    """Its parameters and buffers by dtype and shape, such as `f32[8, 3]`. Never their contents."""
    children: dict[str, ModuleRecord] = {}
    """The modules inside it, such as the `out_proj` of a MultiheadAttention."""
    constructor_args: list[Arg] | None = None
    """Set where the file has only the module's printed form. `attributes` then holds its keyword arguments."""
