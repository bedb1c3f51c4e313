"""The module and the line of user code that a live FX node came from."""

import re
from functools import lru_cache
from typing import Any

from fxlens.model import SourceLine
from fxlens.model.stacks import innermost_user_line

_PATH_SYNTAX = re.compile(r"getattr\(|\[slice\(.*?\)\]|\b[LG](?=\[)")
_PATH_WORD = re.compile(r"[^.\[\]'\"(), ]+")
PLUMBING = {"_modules", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "__dict__", "__self__"}
_ROOTS = (["self"], ["fn"], ["args", "0"])
"""What Dynamo calls the compiled module, by how its `forward` is wrapped."""


def module_of(node: Any) -> str | None:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return str(node.target) if node.op == "call_module" else None
    paths = [entry[0] for entry in stack.values() if isinstance(entry, tuple)]
    # A module that a library keeps in a global has no place in the model, so its caller stands for it.
    placed = [path for path in paths if "__import_" not in path] or paths
    return module_path(placed[-1]) if placed else None


@lru_cache(maxsize=4096)
def module_path(expression: str) -> str | None:
    """Returns the module in a source expression: `layers.0.attn` for `L['self']._modules['layers'][0].attn`."""
    words = [word for word in _PATH_WORD.findall(_PATH_SYNTAX.sub("", expression)) if word not in PLUMBING]
    if "L[" in expression:
        words = next((words[len(root) :] for root in _ROOTS if words[: len(root)] == root), words)
    return ".".join(words) or None


def source_of(node: Any) -> SourceLine | None:
    trace = node.meta.get("stack_trace")
    return innermost_user_line(trace) if isinstance(trace, str) else None
