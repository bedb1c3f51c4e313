"""Rebuilds torch.nn's own modules from their records, with fake parameters. A user's class is never rebuilt."""

from typing import Any

import torch

from fxlens.inference.allowed import NotInferred
from fxlens.inference.values import fake, live
from fxlens.model.graph import ModuleRecord
from fxlens.readers.text.printed import annotated_value

_CLASSES = {
    name: kind
    for kind in (*vars(torch.nn).values(), torch.nn.modules.linear.NonDynamicallyQuantizableLinear)
    if isinstance(kind, type) and issubclass(kind, torch.nn.Module) and kind.__module__.startswith("torch.nn.modules.")
    for name in (f"{kind.__module__}.{kind.__name__}", f"torch.nn.{kind.__name__}")
}


def rebuild(record: ModuleRecord) -> torch.nn.Module:
    """Builds a torch.nn module from its record. Call this inside a FakeTensorMode."""
    kind = _CLASSES.get(record.type)
    if kind is None:
        raise NotInferred(f"{record.type} is not a module of torch.nn, and the file does not say what it returns")
    if record.constructor_args is not None:
        settings = {name: live(arg, {}, {}) for name, arg in record.attributes.items()}
        return kind(*(live(arg, {}, {}) for arg in record.constructor_args), **settings)
    module: Any = object.__new__(kind)
    torch.nn.Module.__init__(module)
    machinery = {*vars(module), *dir(kind)} - {"training"}
    for name, arg in record.attributes.items():
        if name not in machinery:
            try:
                vars(module)[name] = live(arg, {}, {})
            except NotInferred:
                continue  # Most such attributes play no part in forward. One that does fails there, by name.
    for name, annotation in record.tensors.items():
        if name not in machinery:
            module._buffers[name] = fake(annotated_value(name, annotation), {})
    for name, child in record.children.items():
        module._modules[name] = rebuild(child)
    if isinstance(module, torch.nn.RNNBase):
        module._init_flat_weights()
    return module
