"""Imports the modules in which rules and readers register themselves: our own, and those of installed packages."""

import importlib
import pkgutil
from functools import cache
from types import ModuleType
from typing import NamedTuple

GROUP = "fxlens.plugins"
PLUGIN_ERRORS = (Exception, SystemExit)
"""What code from another package may raise without ending the analysis."""


class Plugins(NamedTuple):
    modules: dict[str, ModuleType]
    """The imported modules by the names of their entry points, in alphabetical order."""
    failures: list[str]
    """One sentence for each plug-in that could not be imported."""


@cache
def installed_plugins() -> Plugins:
    """Imports the module that each entry point of the group names, once in each process."""
    from importlib.metadata import entry_points

    plugins = Plugins({}, [])
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)):
        try:
            module = importlib.import_module(entry.module)
        except PLUGIN_ERRORS as error:
            plugins.failures.append(
                f"The plug-in {entry.name} ({entry.value}) could not be imported: {described(error)}"
            )
        else:
            # Two packages may give their entry points the same name.
            plugins.modules[entry.value if entry.name in plugins.modules else entry.name] = module
    return plugins


@cache
def import_modules_of(package: str) -> None:
    """Imports every module that lies directly in one of our packages, so that no list has to name them."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


def described(error: BaseException) -> str:
    """Gives an exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
