"""Damages real files at random. Each must give graphs that every pass can work on, or a clear refusal.

python -m tests.fxlens.readers.fuzz --seconds 600 --seed 1 [--keep FOLDER] [MORE_FILES...]
"""

import argparse
import contextlib
import copy
import gzip
import io
import itertools
import json
import random
import re
import sys
import time
import traceback
import zipfile
from pathlib import Path

from fxlens import Unreadable, fxl
from fxlens.readers import read_sources
from fxlens.readers.source import Source
from planners.analysis import analyse
from tests.fxlens.readers import dumps

_TESTS = Path(__file__).parents[2]
_WORD = re.compile(rb"\w+|\"[^\"\n]{0,40}\"")
_ODD = [
    b"",
    b"0",
    b"-1",
    b"9" * 30,
    b"1e999",
    b"None",
    b"null",
    b"[]",
    b"{}",
    b"()",
    b'""',
    b"s0",
    b"\xff",
    b"\0",
    b"\n",
]
_ODD += [b"(" * 200, b"[" * 200, b"a." * 500, b"2**99**99", b"1//0", b"self", b"output", "²".encode(), b"\\"]
_SLOW_SECONDS = 5


def seeds(more=()):
    """By name. A seed is the files of one upload, of which one is damaged."""
    made = dumps.files()
    found = {name: {name: made[name]} for name in made if re.search(r"stderr|trace/|_fused_|_forward_graph_\d", name)}
    for phase in ("forward_1.0", "backward_2.1"):
        found[phase] = {name: content for name, content in made.items() if f"{phase}/" in name}
    found["fxl"] = {"saved.fxl": fxl.dumps(dumps.read(made["stderr.log"]))}
    others = (
        path
        for path in sorted(_TESTS.rglob("*"))
        if path.parent.name != "dump_data" and "data" in str(path.relative_to(_TESTS).parent)
    )
    for path in itertools.chain(others, sorted(_TESTS.parent.glob("samples/graphs/*")), more):
        if path.is_file() and path.stat().st_size < 200_000:
            found[str(path)] = {path.name: path.read_bytes()}
    return {name: upload for name, upload in found.items() if _is_readable(upload)}


def damaged(upload, chance):
    name = chance.choice(sorted(upload))
    return upload | {name: _damaged(upload[name], chance)}


def fault_in(upload):
    """None if the outcome is one of the two that are allowed."""
    start = time.process_time(), len(sys.modules)
    try:
        bundle = _read(upload)
        fxl.loads(fxl.dumps(bundle))
        analysis = analyse(bundle)
    except Unreadable as refusal:
        if "does not expect" in refusal.cause or refusal.source == "graph.fxl":
            return _described(refusal.__cause__ or refusal)
        return f"A refusal of several lines: {refusal}" if "\n" in str(refusal) else _slow(start)
    except Exception as error:
        return _described(error)
    reasons = [entry.reason for part in (*analysis.graphs, analysis.spanning) for entry in part.not_checked]
    unclear = (text for text in (*reasons, *bundle.notes) if "a bug in fxlens" in text or "does not expect" in text)
    return next(unclear, None) or _slow(start)


def _read(upload):
    return read_sources([Source.from_bytes(name, content) for name, content in upload.items()])


def _is_readable(upload):
    try:
        return bool(_read(upload).graphs)
    except Unreadable:
        return False


def _slow(start):
    seconds, modules = start
    imported = len(sys.modules) > modules  # The first graph that needs torch pays for loading it.
    return "It took too long." if time.process_time() - seconds > _SLOW_SECONDS and not imported else None


def _described(error):
    return "".join(traceback.format_exception(error, limit=-3, chain=False))


def _damaged(data, chance):
    """Mostly inside its packing, or the checksums would keep the damage from the parsers."""
    if data.startswith(b"\x1f\x8b") and chance.random() < 0.9:
        return gzip.compress(_damaged(gzip.decompress(data), chance), 1)
    if data.startswith(b"PK") and chance.random() < 0.9:
        packed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
            for name in old.namelist():
                content = old.read(name)
                new.writestr(name, _damaged(content, chance) if name.endswith(("pkl", "json")) else content)
        return packed.getvalue()
    if data.startswith(b"{") and chance.random() < 0.7:
        lines = data.splitlines(keepends=True)
        with contextlib.suppress(ValueError):
            return _with_other_values(data, chance)
        with contextlib.suppress(ValueError):  # It may be JSON lines.
            at = chance.randrange(len(lines))
            return b"".join([*lines[:at], _with_other_values(lines[at], chance), b"\n", *lines[at + 1 :]])
    for _ in range(chance.choice([1, 1, 2, 5, 20])):
        data = _changed(data, chance)
    return data


def _with_other_values(data, chance):
    """Keeps JSON well formed and mostly well typed, so that the damage gets as far as the passes."""
    document = json.loads(data)
    places = {}
    pending = [(document, "")] if isinstance(document, dict | list) else []
    for holder, outer in pending:
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            field = key if isinstance(holder, dict) else outer
            places.setdefault((field, type(value)), []).append((holder, key, value))
            if isinstance(value, dict | list):
                pending.append((value, field))
    for _ in range(chance.choice([1, 2, 4]) if places else 0):
        alike = chance.choice(list(places.values()))
        holder, key, value = chance.choice(alike)
        odd = {int: [-1, 0, 3, 2**62], str: ["", "?", "s9//0"], list: [[], value * 2 if type(value) is list else []]}
        if isinstance(holder, dict) and chance.random() < 0.3:
            holder.pop(key, None)
        else:
            holder[key] = copy.deepcopy(chance.choice([chance.choice(alike)[2], *odd.get(type(value), [])]))
    return json.dumps(document).encode()


def _changed(data, chance):
    at = chance.randrange(len(data) + 1)
    word, other = _WORD.search(data, at), _WORD.search(data, chance.randrange(len(data) + 1))
    kind = chance.random()
    if kind < 0.6 and word and other:
        new = other.group() if kind < 0.4 else chance.choice(_ODD)
        if data.startswith(b"\x80"):  # A pickle states the length of each string.
            new = new.ljust(len(word.group()), b"_")[: len(word.group())]
        return data[: word.start()] + new + data[word.end() :]
    if kind < 0.8:
        lines = data.split(b"\n")
        line = lines.pop(chance.randrange(len(lines)))
        for _ in range(chance.randrange(3)):
            lines.insert(chance.randrange(len(lines) + 1), line)
        return b"\n".join(lines)
    if kind < 0.97:
        return data[:at] + chance.randbytes(chance.randrange(2)) + data[at + chance.choice([1, 1, 1, 8, 200]) :]
    return data[:at] if kind < 0.99 else data[at:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="more files to damage")
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--keep", type=Path, help="where to write the first upload that shows each fault")
    options = parser.parse_args()
    uploads = seeds(options.files)
    faults = set()
    for run, name in enumerate(itertools.cycle(uploads)):
        if time.process_time() > options.seconds:
            break
        upload = damaged(uploads[name], random.Random(f"{options.seed} {run}"))
        if (fault := fault_in(upload)) and (
            kind := "".join(re.findall(r"File .*", fault)[-1:]) or fault[:90]
        ) not in faults:
            faults.add(kind)
            print(f"Run {run}, from {name}:\n{fault[:1500]}\n", flush=True)
            if options.keep:
                dumps.write(options.keep / f"{options.seed}-{run}", upload)
    print(f"{run:,} damaged uploads from {len(uploads)} real ones, {len(faults)} kinds of fault")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
