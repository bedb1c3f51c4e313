"""pyproject.toml declares what we import, and a checkout has an exact version of all that it installs."""

import ast
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PACKAGES = ("fxlens", "planners", "viewer", "samples")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def by_name(lines):
    return {canonicalize_name(one.name): one for one in map(Requirement, lines)}


def pins(file):
    lines = (ROOT / file).read_text(encoding="utf-8").splitlines()
    return by_name(line for line in lines if line and not line.startswith(("#", "-")))


def version(pin):
    [exact] = pin.specifier
    assert exact.operator == "==", pin
    return Version(exact.version)


def imported_modules():
    for path in [ROOT / "app.py", *(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))]:
        if (ROOT / "samples/scripts") in path.parents:  # These stand for users' programs.
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_import_is_declared():
    declared, providers = by_name(PROJECT["dependencies"]), packages_distributions()
    outside = set(imported_modules()) - sys.stdlib_module_names - set(PACKAGES)
    assert {"starlette", "torch"} <= outside
    assert not {name for name in outside if not declared.keys() & map(canonicalize_name, providers.get(name, []))}


def test_a_checkout_pins_each_dependency_within_its_range():
    declared = by_name(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["server"])
    pinned = pins("requirements.txt")
    assert pinned.keys() == declared.keys()
    assert not [name for name, pin in pinned.items() if version(pin) not in declared[name].specifier]


def test_streamlit_is_bound_to_the_minor_version_that_is_tested():
    tested, allowed = version(pins("requirements.txt")["streamlit"]), by_name(PROJECT["dependencies"])["streamlit"]
    assert [minor for minor in range(200) if f"{tested.major}.{minor}.9" in allowed.specifier] == [tested.minor]


def test_the_lock_holds_every_indirect_dependency():
    direct = pins("requirements.txt") | pins("requirements-dev.txt")
    locked = pins("constraints.txt")
    assert not [name for name, pin in locked.items() if name in direct and version(pin) != version(direct[name])]
    reached, waiting = set(), list(direct.values())
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        # torch pins the libraries of its CUDA build itself, and they differ from platform to platform.
        if name in reached or name.startswith(("nvidia-", "cuda-", "triton")):
            continue
        reached.add(name)
        for needed in map(Requirement, distribution(name).requires or []):
            if not needed.marker or any(needed.marker.evaluate({"extra": one}) for one in {"", *requirement.extras}):
                waiting.append(needed)
    assert "protobuf" in reached
    if (sys.platform, sys.version_info[:2]) == ("linux", (3, 11)):  # Where the lock is made.
        assert not reached - direct.keys() - locked.keys(), (
            "Renew constraints.txt, as docs/internals/architecture.md says."
        )
