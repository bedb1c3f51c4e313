"""Watches functions of PyTorch's, from whenever their modules are imported.

A script may set environment variables before it imports torch, so capture must not import it first.
"""

import functools
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any


@dataclass
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None
    """What the function returned. An observer may replace it."""
    error: BaseException | None = None


Steps = Generator[None, None, None]
Observer = Callable[[Call], Steps]
"""A generator that runs up to its one `yield` before the watched function, and from there on after it."""


@dataclass
class Hook:
    places: Sequence[str]
    """The functions to watch, each as `module:function` or `module:Class.method`. Releases have different ones."""
    observer: Observer
    records: str | None = None
    """What the hook records, for a note to the user if this PyTorch has none of its places."""
    imported_by_name: bool = False
    """Programs say `from module import function`, perhaps before capture began, so those names are patched too."""
    found: list[str] = field(default_factory=list)


class Patcher(MetaPathFinder):
    def __init__(
        self,
        hooks: Sequence[Hook],
        on_fault: Callable[[Exception], None],
        on_import: Mapping[str, Callable[[ModuleType], None]] | None = None,
    ) -> None:
        """`on_import` maps the name of a module to a function that is called once the module is imported."""
        self._on_import = dict(on_import or {})
        self._hooks = hooks
        self._on_fault = on_fault
        self._waiting: dict[str, list[tuple[Hook, str]]] = {name: [] for name in self._on_import}
        self._undo: list[tuple[Any, str, Any, Any]] = []
        self._active = False
        for hook in hooks:
            for place in hook.places:
                module, _, path = place.partition(":")
                self._waiting.setdefault(module, []).append((hook, path))

    def install(self) -> None:
        self._active = True
        for name in [name for name in self._waiting if name in sys.modules]:
            self.patch_module(sys.modules[name])
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        self._active = False  # A wrapper that somebody else holds on to now only passes calls through.
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._undo:
            owner, name, original, replacement = self._undo.pop()
            if vars(owner).get(name) is replacement:
                setattr(owner, name, original)

    def lacking(self) -> list[str]:
        """Lists what this PyTorch has no hook for, as far as the modules that the program imported can tell."""
        if "torch._dynamo" not in sys.modules:
            return []
        return [
            hook.records
            for hook in self._hooks
            if hook.records and not hook.found and not any(map(_may_yet_appear, hook.places))
        ]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _ThenPatch(spec.loader, self)
                return spec
        return None

    def patch_module(self, module: ModuleType) -> None:
        for hook, path in self._waiting.pop(module.__name__, []) if self._active else []:
            class_name, _, name = path.rpartition(".")
            owner = getattr(module, class_name, None) if class_name else module
            original: Any = getattr(owner, "__dict__", {}).get(name)
            is_bound = isinstance(original, (staticmethod, classmethod))
            function = original.__func__ if is_bound else original
            if callable(function):
                wrapper = self._watched(function, hook.observer)
                replacement = type(original)(wrapper) if is_bound else wrapper
                setattr(owner, name, replacement)
                self._undo.append((owner, name, original, replacement))
                hook.found.append(path)
                if hook.imported_by_name and not class_name:
                    self._patch_importers(name, function, wrapper)
        if self._active and (imported := self._on_import.pop(module.__name__, None)):
            try:
                imported(module)
            except Exception as fault:
                self._on_fault(fault)

    def _patch_importers(self, name: str, function: Any, wrapper: Any) -> None:
        for module in list(sys.modules.values()):
            held = vars(module).get(name) if type(module) is ModuleType else None
            # It may hold the wrapper of a capture that has ended, which has the code of all our wrappers.
            is_ours = type(held) is FunctionType and held.__code__ is wrapper.__code__ and held is not wrapper
            if held is function or (is_ours and vars(held)["__wrapped__"] is function):
                setattr(module, name, wrapper)
                self._undo.append((module, name, held, wrapper))

    def _watched(self, function: Callable[..., Any], observer: Observer) -> Callable[..., Any]:
        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not self._active:
                return function(*args, **kwargs)
            call = Call(args, kwargs)
            steps = observer(call)
            self._advance(steps)
            try:
                call.result = function(*args, **kwargs)
            except BaseException as error:
                call.error = error
                raise
            finally:
                self._advance(steps)
                call.error = None  # It would form a reference cycle with this frame.
            return call.result

        return watched

    def _advance(self, steps: Steps) -> None:
        try:
            next(steps, None)
        except Exception as fault:
            self._on_fault(fault)


class _ThenPatch(Loader):
    def __init__(self, loader: Any, patcher: Patcher) -> None:
        self._loader = loader
        self._patcher = patcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patcher.patch_module(module)


def _may_yet_appear(place: str) -> bool:
    """Whether the module exists and has not been imported. Asking importlib would import its parents."""
    name = place.partition(":")[0]
    stem = Path(sys.modules["torch"].__path__[0], *name.split(".")[1:])
    return name not in sys.modules and (stem.with_suffix(".py").exists() or stem.is_dir())
