"""Replaces everything in a graph that could name the user's model. Ops of PyTorch, shapes and numbers stay.

The walk visits every field of the model, and replaces any text that it has no rule for. So a field that is
added to the model later cannot leak.
"""

import re
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fxlens.model import Arg, Call, Graph, Name, Node, Ref, Seq
from fxlens.model.walks import with_subgraphs
from fxlens.ops import op_key, op_name
from planners.tools.repro.public_words import SIZE_WORD, is_generated_name, is_public_target, is_public_word

_SIZE_FIELDS = {"shape", "stride", "storage_bytes", "scalar", "elements", "dims"}
_WORD_FIELDS = {
    *("op", "kind", "dtype", "device", "stage", "phase", "role", "compile_id", "layout", "owns", "current"),
    *("placements", "source", "wanted", "strategies", "tensors"),
}
_ITEM = re.compile(r"(.+?)((?:\[\d+\])+)")
_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_ARITHMETIC = re.compile(r"[\w\s+\-*/%(),.]*")


class Anonymiser:
    """Replaces private names. One name gets one alias in all the graphs, so that every reference still holds."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._aliases: dict[tuple[str, str], str] = {}
        for node in (node for graph in graphs for _, body in with_subgraphs(graph) for node in body.nodes):
            if not is_generated_name(node.name):
                stem = "input" if node.op == "placeholder" else "node"
                if node.op in ("call_function", "call_method") and is_public_target(node.target):
                    stem = op_key(node.target).rpartition(".")[2].strip("_")
                self._numbered("name", node.name, stem if stem.isidentifier() else "node")

    def graph(self, graph: Graph) -> Graph:
        bare = replace(graph, file=None, origin="", function=None, notes=[], wrapper=[])
        renamed: Graph = self._walk(bare, self.alias)
        return replace(renamed, name="repro", origin="", after_pass=graph.after_pass and "a pass")

    def alias(self, name: str) -> str:
        if item := _ITEM.fullmatch(name):
            return self.alias(item[1]) + item[2]
        return name if is_generated_name(name) else self._numbered("name", name, "name")

    def _numbered(self, table: str, text: str, stem: str) -> str:
        return self._aliases.setdefault((table, text), f"{stem}_n{len(self._aliases)}")

    def _word(self, text: str) -> str:
        return text if is_public_word(text) else self._numbered("word", text, "text")

    def _size(self, text: str) -> str:
        if not _ARITHMETIC.fullmatch(text):
            return self._numbered("size", text, "size")
        return _IDENTIFIER.sub(
            lambda word: word[0] if SIZE_WORD.fullmatch(word[0]) else self._numbered("size", word[0], "size"), text
        )

    def _target(self, target: str) -> str:
        if is_public_target(target):
            return target
        # Declarations name an op without its overload.
        op = ".".join(target.removeprefix("torch.ops.").split(".")[:2])
        suffix = ".default" if target.endswith(".default") else ""
        prefix = "torch.ops." if target.startswith("torch.ops.") else ""
        return f"{prefix}private.{self._numbered('op', op, 'op')}{suffix}"

    def _walk(self, value: Any, text: Callable[[str], str]) -> Any:
        if isinstance(value, Enum):
            return value
        if isinstance(value, str):
            return text(value)
        if isinstance(value, Node):
            return self._node(value)
        if isinstance(value, Ref | Name | Seq | Call):
            return self._argument(value)
        if isinstance(value, Struct):
            return replace(value, **{field: self._field(value, field, text) for field in value.__struct_fields__})
        if isinstance(value, dict):
            return {self._walk(key, text): self._walk(item, text) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(self._walk(item, text) for item in value)
        return value

    def _field(self, owner: Struct, field: str, inherited: Callable[[str], str]) -> Any:
        value = getattr(owner, field)
        if field == "subgraphs":
            return {self.alias(key): self.graph(body) for key, body in value.items()}
        if field == "ops":
            return {self._target(key): self._walk(item, self.alias) for key, item in value.items()}
        if field in _SIZE_FIELDS:
            return self._walk(value, self._size)
        if field == "type":
            return self._walk(value, self._target)
        return self._walk(value, self._word if field in _WORD_FIELDS or field == "attributes" else inherited)

    def _node(self, node: Node) -> Node:
        bare = replace(node, source=None, module=None, args=[], kwargs={}, target="")
        renamed = replace(bare, **{field: self._field(bare, field, self.alias) for field in bare.__struct_fields__})
        if node.op in ("placeholder", "output"):
            renamed.target = renamed.name
        else:
            renamed.target = (
                self.alias(node.target) if node.op in ("get_attr", "call_module") else self._target(node.target)
            )
        # The keywords of PyTorch's ops are its own; those of a higher-order op are the user's.
        own_keywords = renamed.target == node.target and "higher_order" not in node.target
        renamed.args = [self._argument(arg) for arg in node.args]
        renamed.kwargs = {
            key if own_keywords else self._word(key): self._argument(arg) for key, arg in node.kwargs.items()
        }
        if op_name(node) == "einsum" and node.args and re.fullmatch(r"[a-zA-Z., ]*->[a-zA-Z. ]*", str(node.args[0])):
            renamed.args[0] = node.args[0]
        return renamed

    def _argument(self, arg: Arg) -> Arg:
        match arg:
            case str():
                return self._word(arg)
            case Ref(name):
                return Ref(self.alias(name))
            case Name(text):
                return Name(self._target(text))
            case Seq(items, is_tuple):
                return Seq([self._argument(item) for item in items], is_tuple)
            case Call(function, args, kwargs):
                keywords = {self._word(key): self._argument(item) for key, item in kwargs.items()}
                return Call(self._target(function), [self._argument(item) for item in args], keywords)
        return arg
