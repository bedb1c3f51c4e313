"""Writes the files of the corpus without the paths of the machine that made them."""

import gzip
import json
import re
import sysconfig
import tempfile
from pathlib import Path

_FOLDERS = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), Path(__file__).parents[2])
_TEMPORARY = re.compile(rf"{re.escape(tempfile.gettempdir())}/[\w./-]+/")


def without_paths(text):
    for folder in _FOLDERS:
        text = text.replace(f"{folder}/", "")
    return _TEMPORARY.sub("", text)


def write(path, text):
    content = without_paths(text).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix in (".gz", ".fxl") else content)


def write_truth(folder, facts):
    lines = (f"{json.dumps(case)}: {json.dumps(fact)}" for case, fact in facts.items())
    write(folder / "truth.json", "{\n" + ",\n".join(lines) + "\n}\n")
