"""Observes what the importable fxlens offers. Run as a script, it writes what it saw to data/.

The data comes from the first release, and the tests compare today's observations with it. Never change it to make a
test pass. To observe more, extend this file and run it against that release again:

    git worktree add ../release 495fc2c
    PYTHONPATH=../release python tests/released/record.py
"""

import argparse
import contextlib
import enum
import functools
import importlib
import inspect
import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

import msgspec
import requests

import fxlens
from viewer.cli import main

DATA = Path(__file__).with_name("data")
TOKEN = "a-token-for-the-tests"
OWNER_KEY = "the-key-of-an-owner-in-the-first-release"
SECRET = "the-secret-of-a-server-of-the-first-release"

_MODEL = "arguments declarations graph index modules scheduler sharding subgraphs wrapper"
MODULES = [
    "fxlens",
    "fxlens.model",
    *(f"fxlens.model.{name}" for name in _MODEL.split()),
    "fxlens.settings",
    "fxlens.readers.source",
    "planners.analysis",
    "planners.findings",
    "planners.memory.profile",
]
_PACKAGES = ["fxlens", "planners", "viewer", "samples"]
_NAMED_IN_THE_MANUAL = ["viewer.page.tree", "viewer.text"]
COMMANDS = ["view", "check", "run", "order", "diff", "repro", "report", "share", "serve"]
_FAULTY = "chatty_tensor_parallel fusion_cycle hanging_ranks pass_cycle self_loop stale_host_read starved_workspace"
SAMPLES = [*(f"{key}.fxl" for key in _FAULTY.split()), "wrong_device.fxl", "wrong_cluster.json"]
LINES = [
    "check chatty_tensor_parallel.fxl --json",
    "check fusion_cycle.fxl --json",
    "check hanging_ranks.fxl --json",
    "check pass_cycle.fxl --json",
    "check wrong_cluster.json --json",
    "check self_loop.fxl --json --ignore self-loop",
    "check stale_host_read.fxl --declare stale_host_read.toml --json",
    "check starved_workspace.fxl --declare starved_workspace.toml --json",
    "check wrong_device.fxl --declare wrong_device.toml --format json",
    "check wasteful.fxl --json --max-peak 1KiB",
    "check wasteful.fxl --json --max-peak 1GiB",
    "check self_loop.fxl --format sarif",
    "check hanging_ranks.fxl --format sarif",
    "check fusion_cycle.fxl --json --baseline fusion_cycle.known.json",
    "check hanging_ranks.fxl --json --baseline hanging_ranks.known.json",
    "order wasteful.fxl --json",
    "order self_loop.fxl --json --model inductor --graph post_fusion",
    "diff fusion_cycle.fxl --json --exit-code",
    "diff pass_cycle.fxl --json",
    "diff stale_host_read.fxl wasteful.fxl --json",
]
# Scripts branch on the values of these keys. Any other value may be corrected or reworded, so only its type is held.
_NAMES = {"rule", "ruleId", "kind", "stage", "phase", "model", "status"}


def recorded(name):
    return json.loads((DATA / f"{name}.json").read_text())


def lost(then, now, path=""):
    """What `then` holds and `now` does not. New keys are no loss."""
    if isinstance(then, dict) and isinstance(now, dict):
        gone = [f"{path}/{key} is gone" for key in then if key not in now]
        return gone + [loss for key in then if key in now for loss in lost(then[key], now[key], f"{path}/{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [loss for at, part in enumerate(then) for loss in lost(part, now[at], f"{path}/{at}")]
    return [] if then == now else [f"{path} was {then!r} and is {now!r}"]


def public_names(module_name):
    """The module's `__all__`, or else the public names that it defines."""
    module = importlib.import_module(module_name)
    source = Path(module.__file__).read_text()
    defined = re.findall(r"^(?:def |class )?([A-Za-z]\w*)(?:\(|:| =)", source, re.MULTILINE)
    return getattr(module, "__all__", None) or [name for name in defined if name in vars(module)]


def python_names(module_name, names=None):
    """A description of each of `names`; by default, of every public name."""
    module = importlib.import_module(module_name)
    names = public_names(module_name) if names is None else names
    return {name: _described(getattr(module, name)) for name in names if hasattr(module, name)}


def _described(thing):
    if isinstance(thing, enum.EnumType):
        return {"values": {member.name: member.value for member in thing}}
    if inspect.isfunction(thing):
        return {"parameters": _parameters(thing)}
    if not inspect.isclass(thing):
        return {}
    members = {
        name: _described(getattr(thing, name))
        for name in dir(thing)
        if not name.startswith("_") and not (issubclass(thing, Exception) and hasattr(Exception, name))
    }
    return {"parameters": _parameters(thing), "members": members}


def _parameters(function):
    """By name: its position, if it can be passed by position, and its default."""
    described = {}
    for at, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        described[name] = {} if parameter.kind is parameter.KEYWORD_ONLY else {"position": at}
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            described[name]["default"] = "nothing"
        elif parameter.default is not parameter.empty:
            described[name]["default"] = repr(parameter.default)
    return described


def flags(command):
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        with contextlib.suppress(SystemExit):
            main([command, "--help"])
        (parser,) = print_help.call_args.args
    return {
        spelling: {
            "takes": action.nargs,
            "repeats": isinstance(action, argparse._AppendAction),
            "required": action.required,
            "default": str(action.default),
            "choices": dict.fromkeys(action.choices or (), True),
        }
        for at, action in enumerate(sorted(parser._actions, key=lambda action: bool(action.option_strings)))
        for spelling in action.option_strings or [f"argument {at + 1}"]
    }


def output(line):
    """The exit status and the JSON of a command on the files in data/."""
    with contextlib.chdir(DATA), contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main(line.split())
    return {"status": status, "json": sorted(set(outline(json.loads(printed.getvalue()))))}


def outline(value, path=""):
    """Yields the path of each key, and the type or the name that it holds. Null, which means unknown, has no type."""
    if isinstance(value, dict):
        for key, part in value.items():
            if part is None:
                yield f"{path}/{key}"
            else:
                yield from outline(part, f"{path}/{key}")
    elif isinstance(value, list):
        for part in value:
            yield from outline(part, f"{path}/*")
    if isinstance(value, dict | list):
        if not value:
            yield path
    else:
        yield f"{path}={value if path.rpartition('/')[2] in _NAMES else type(value).__name__}"


def missing(then, now):
    """The entries of the outline `then` that `now` lacks. What was null or empty may hold anything now."""
    return [entry for entry in then if not any(f"{other}/".startswith((f"{entry}/", f"{entry}=")) for other in now)]


@contextlib.contextmanager
def server(folder):
    """A team server on the data folder `folder`, which is set up through the environment alone."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("fxlens"), "serve", "--port", str(port)]
    variables = {
        "FXLENS_API_TOKENS": TOKEN,
        "FXLENS_DATA_DIR": str(folder),
        "FXLENS_DATABASE_URL": str(folder / "team.db"),
        "FXLENS_SECRET": SECRET,
    }
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables, start_new_session=True) as child:
        try:
            assert child.stdout.readline().startswith(b"http")
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(child.pid, signal.SIGKILL)


def call(url, verb, path, file=None, owner=OWNER_KEY, **form):
    files = {"file": (file, (DATA / file).read_bytes())} if file else None
    headers = {"Authorization": f"Bearer {TOKEN}", "X-Fxlens-Owner": owner}
    return requests.request(verb, f"{url}/api/v1{path}", headers=headers, data=form, files=files, timeout=90)


def routes(url):
    """The status and the answer of each route, over the life of one share."""
    ask = functools.partial(call, url, owner="another-owner-who-has-no-shares-so-far")
    fields = {"source": "omit", "settings": '{"dims": {"s0": 2}}', "author": "Ada", "note": "First"}
    made = ask("POST", "/shares", "self_loop.fxl", title="Nightly", expires="7d", **fields)
    share = f"/shares/{made.json()['id']}"
    answers = {
        "POST /shares": made,
        "GET /shares": ask("GET", "/shares"),
        "GET /shares/ID": ask("GET", share),
        "POST /shares/ID/revisions": ask("POST", f"{share}/revisions", "wasteful.fxl"),
        "PUT /shares/ID/expiry": ask("PUT", f"{share}/expiry", expires="never"),
        "DELETE /shares/ID/link": ask("DELETE", f"{share}/link"),
        "DELETE /shares/ID": ask("DELETE", share),
        "a share that is gone": ask("GET", share),
        "a file that is no graph": ask("POST", "/shares", "wrong_device.toml"),
        "no token": requests.get(f"{url}/api/v1/shares", timeout=90),
        "GET /health": requests.get(f"{url}/health", timeout=90),
    }

    def steady(entry):
        varying = {"id", "link", "owner_key", "created_at", "expires_at", "deleted", "error"}
        return {key: type(part).__name__ if key in varying else part for key, part in entry.items()}

    seen = {name: {"status": got.status_code, "json": got.json(object_hook=steady)} for name, got in answers.items()}
    return seen | {"GET /_stcore/health": {"status": requests.get(f"{url}/_stcore/health", timeout=90).status_code}}


def wasteful(x):
    first, second = x.repeat(64, 1), x.repeat(32, 1)
    return first.sum() + second.sum()


def _write_files(release):
    """The release's samples, its manual's examples, and the files that its commands write."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    for name in SAMPLES:
        path = release / "samples" / "graphs" / name
        shutil.copyfile(path, name)
        if declare := tomllib.loads(path.with_suffix(".toml").read_text()).get("settings", {}).get("declare"):
            Path(name).with_suffix(".toml").write_text(declare)
    manual = "".join((release / "docs" / page).read_text() for page in ("python.md", "architecture.md"))
    for name, code in zip(("analyse", "rule", "reader"), re.findall(r"```python\n(.*?)```", manual, re.S), strict=True):
        Path(f"example_{name}.py").write_text(code)
    fxlens.save(make_fx(wasteful)(torch.ones(8, 8)), "wasteful.fxl")
    for key in ("fusion_cycle", "hanging_ranks"):
        main(["check", f"{key}.fxl", "--write-baseline", f"{key}.known.json"])
    main(["order", "wasteful.fxl", "--export", "fx_order.py"])
    main(["repro", "fusion_cycle.fxl", "-o", "repro"])
    Path("repro/test_repro.py").rename("repro/exported_test.py.txt")  # Under its own name, pytest would collect it.
    Path("repro/repro.md").unlink()


def _link_words(release):
    """What links and stored views are made of. The modules are the release's own."""
    from viewer.finding_keys import finding_key
    from viewer.panels import PANELS
    from viewer.view_state import MODES, ViewState

    from planners.analysis import all_rules, analyse
    from viewer.canvas.colours import COLOURINGS

    return {
        "samples": sorted(path.stem for path in (release / "samples" / "graphs").glob("*.toml")),
        "panels": list(PANELS),
        "colours": list(COLOURINGS),
        "modes": list(MODES),
        "view": msgspec.structs.asdict(ViewState()),
        "findings": {name: list(map(finding_key, analyse(fxlens.load(name)).all_findings())) for name in SAMPLES},
        "rules": sorted(all_rules()),
    }


def _save(name, value):
    """One entry a line, so that the files are short and still diff well."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(part)}" for key, part in value.items())
    (DATA / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


def _record():
    import sqlite3

    from fxlens import limits

    release = Path(fxlens.__file__).parents[1]
    assert release not in Path(__file__).resolve().parents, "Put a checkout of the release on PYTHONPATH."
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir()
    with contextlib.chdir(DATA):
        _write_files(release)
        links = _link_words(release)
    _save("python", {module: python_names(module) for module in MODULES})
    packages = [path.parent for top in _PACKAGES for path in sorted((release / top).rglob("__init__.py"))]
    modules = [".".join(path.relative_to(release).parts) for path in packages] + _NAMED_IN_THE_MANUAL
    _save("imports", {module: public_names(module) for module in modules})
    _save("flags", {command: flags(command) for command in COMMANDS})
    _save("outputs", {line: output(line) for line in LINES})
    manual = "".join(page.read_text() for page in [release / "README.md", *(release / "docs").rglob("*.md")])
    programs = {"viewer.cli", *re.findall(r"python -m ([a-z_.]+[a-z])\b(?!\.)", manual)}
    _save("programs", {"python -m": sorted(programs)})
    found = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    _save("limits", {limit.variable: limit.scale for limit in found})
    with tempfile.TemporaryDirectory() as folder, server(Path(folder)) as url:
        _save("routes", routes(url))
        share = call(url, "POST", "/shares", "fusion_cycle.fxl", title="Two revisions").json()
        call(url, "POST", f"/shares/{share['id']}/revisions", "wasteful.fxl").raise_for_status()
        with contextlib.closing(sqlite3.connect(Path(folder, "team.db"))) as database:
            database.execute("VACUUM INTO ?", [str(DATA / "team.db")])
    _save("links", links | {"share": share["link"].removeprefix(url), "owner_key": share["owner_key"]})


if __name__ == "__main__":
    _record()
