"""The page, the command line, the share store and the report. It draws, and decides nothing about a graph."""

from importlib.util import find_spec

from fxlens.moved import keep_old_paths

keep_old_paths(__name__)

NEEDS_FULL_INSTALL = (
    "needs the full install, best in an environment of its own: run `pip install .` in a clone of fxlens."
)
_SIGNS_OF_FULL_INSTALL = ("ortools", "pygraphviz", "pyvis", "re2", "streamlit")
"""The light install has none of these, and a training environment is unlikely to have them all by chance."""


def is_fully_installed() -> bool:
    return all(map(find_spec, _SIGNS_OF_FULL_INSTALL))


def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("fxlens")
    except metadata.PackageNotFoundError:  # `streamlit run app.py` also works in a checkout that is not installed.
        return "unknown"
