"""Builds and installs the plug-in of the manual as a package of its own, without a network."""

import os
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]


def blocks_of(page, language):
    tokens = MarkdownIt().parse((ROOT / "docs" / page).read_text(encoding="utf-8"))
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


HEARTBEAT, PRINTED = blocks_of("how-to/plugins.md", "text")
EDGE_LIST = "# edge list\na: b\nb: a\n"


def install(folder):
    """Installs the how-to's module and both examples of the architecture page. Returns the variables to run with."""
    source, target = folder / "source", folder / "site"
    source.mkdir()
    [project], [module] = blocks_of("how-to/plugins.md", "toml"), blocks_of("how-to/plugins.md", "python")
    (source / "team_checks.py").write_text(module)
    (source / "examples.py").write_text("\n".join(blocks_of("internals/architecture.md", "python")))
    more = 'examples = "examples"\n[tool.setuptools]\npy-modules = ["team_checks", "examples"]\n'
    (source / "pyproject.toml").write_text(project + more)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", target, source], check=True)
    return variables_with(target)


def variables_with(folder):
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])}
