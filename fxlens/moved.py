"""Keeps the import paths of the first release working, for programs that were written against it.

Our own code imports the present paths. A module's present home is imported only when its old path is asked for.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "fxlens.model.declarations": "fxlens.model.graph",
    "fxlens.model.modules": "fxlens.model.graph",
    "fxlens.model.subgraphs": "fxlens.model.walks",
    "fxlens.readers.fx_text": "fxlens.readers.fx.text",
    "fxlens.readers.pickles": "fxlens.readers.fx.pickles",
    "fxlens.readers.pt2": "fxlens.readers.fx.pt2",
    "fxlens.readers.scheduler_ir": "fxlens.readers.inductor.scheduler_ir",
    "planners.diff": "planners.tools.diff",
    "planners.ordering": "planners.tools.ordering",
    "planners.repro": "planners.tools.repro",
    "planners.repro.checks": "planners.tools.repro.checks",
    "planners.sharding.ranks": "planners.ranks",
    "viewer.page": "viewer.ui.page",
    "viewer.page.tree": "viewer.ui.kit.tree",
    "viewer.panels": "viewer.ui.panels",
    "viewer.panels.diff": "viewer.ui.panels.diff",
    "viewer.panels.memory": "viewer.ui.panels.memory",
    "viewer.panels.sharding": "viewer.ui.panels.sharding",
    "viewer.panels.what_if": "viewer.ui.panels.what_if",
    "viewer.panels.why": "viewer.ui.panels.why",
    "viewer.sharing": "viewer.ui.review",
    "viewer.store": "viewer.service.store",
    "viewer.worker": "viewer.service.worker",
}


class _OldPaths:
    """Finds and loads a stand-in for each old path, which offers the very objects of the present module.

    The present module itself will not do: Python would load its submodules a second time, under the old path.
    """

    def __init__(self, package: str) -> None:
        self.paths = {path for path in MOVED if path.startswith(f"{package}.")}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in self.paths else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        present = importlib.import_module(MOVED[module.__name__])
        public = [name for name in vars(present) if not name.startswith("_")]
        vars(module).update(
            __doc__=present.__doc__,
            __all__=getattr(present, "__all__", public),
            __getattr__=lambda name: getattr(present, name),
            __dir__=lambda: dir(present),
        )


def keep_old_paths(package: str) -> None:
    """Each of our packages asks for itself, because a training program may have a `viewer` or `planners` of its own."""
    # It goes first, or else a folder that `git pull` left behind for its __pycache__ is taken for an empty package.
    sys.meta_path.insert(0, _OldPaths(package))
