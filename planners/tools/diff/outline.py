"""A graph with its names taken away: unfused nodes, their labels, and hashes of their surroundings."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache

from fxlens.model import Arg, Call, EdgeKind, Graph, Node, Ref, Seq, Value, references
from fxlens.model.arguments import spell
from fxlens.model.sizes import format_type
from fxlens.model.walks import unfused
from fxlens.ops import op_key

INPUT = "input"
MISSING = -1
REMOVED = -2
"""An input that was removed must not pass for one that nothing produces, which is MISSING."""
_SYMBOL = re.compile(r"\b[su]\d+\b")
_NUMBERED = re.compile(r"(?<![.\d])\d+(?:_\d+)?$")
_SAME_OP = {"reshape": "view", "_unsafe_view": "view", "iadd": "add", "imul": "mul", "isub": "sub", "truediv": "div"}


class Outline:
    """A graph as numbered items for matching. An item is an unfused node, or one of a scheduler graph's inputs."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ordered = graph.kind == "fx"
        """Whether the order of a node's inputs means anything."""
        self.items = [Node(value.name, INPUT, outputs=[value]) for value in graph.inputs]
        self.owner = [MISSING] * len(self.items)
        """For each item, the position of the top-level node that holds it."""
        for at, node in enumerate(graph.nodes):
            for item in unfused(node):
                self.items.append(item)
                self.owner.append(at)
        self.producer = {value.name: at for at, item in enumerate(self.items) for value in item.outputs}
        self.inputs = [[self.producer.get(name, MISSING) for name in self.input_names(item)] for item in self.items]
        self.labels = [_label(item.op, item.target, self.ordered) for item in self.items]
        self._symbols: dict[str, str] = {}
        self.types = [" ".join(map(self._type, item.outputs)) for item in self.items]
        self.constants = [self._constants(item) for item in self.items]

    def input_names(self, item: Node) -> list[str]:
        names = [edge.value for edge in item.reads if edge.kind is not EdgeKind.WEAK]
        if not self.ordered:
            return list(dict.fromkeys(names))
        return list(references([*item.args, *item.kwargs.values()])) or names

    def neutral(self, text: str) -> str:
        """Renumbers symbolic sizes as they first appear, since `s77` in one compile is `s27` in another."""
        return _SYMBOL.sub(lambda found: self._symbols.setdefault(found[0], f"s{len(self._symbols)}"), text)

    def arranged(self, values: Iterable[int]) -> tuple[int, ...]:
        return tuple(values if self.ordered else sorted(values))

    @cached_property
    def users(self) -> list[list[int]]:
        users: list[list[int]] = [[] for _ in self.items]
        for at, inputs in enumerate(self.inputs):
            for producer in inputs:
                if producer != MISSING and users[producer][-1:] != [at]:
                    users[producer].append(at)
        return users

    @cached_property
    def uses(self) -> list[list[tuple[int, int]]]:
        """The users of each item, each with the item's place among that user's inputs."""
        uses: list[list[tuple[int, int]]] = [[] for _ in self.items]
        for at, inputs in enumerate(self.inputs):
            for slot, producer in enumerate(inputs):
                if producer != MISSING:
                    uses[producer].append((at, slot))
        return uses

    @cached_property
    def own(self) -> list[int]:
        return list(map(hash, zip(self.labels, self.constants, strict=True)))

    @cached_property
    def above(self) -> list[int]:
        """A hash of everything that an item is computed from. An edge against the order counts as unknown."""
        hashes = [0] * (len(self.items) + 1)  # The spare entry is that of MISSING.
        for at, inputs in enumerate(self.inputs):
            hashes[at] = hash((self.own[at], self.arranged([hashes[other] for other in inputs]) or self.types[at]))
        return hashes[:-1]

    @cached_property
    def below(self) -> list[int]:
        """A hash of everything that is computed from an item."""
        hashes = self.own.copy()
        for at in reversed(range(len(self.items))):
            for slot, producer in enumerate(self.inputs[at]):
                if MISSING < producer < at:
                    hashes[producer] = (hashes[producer] + hash((hashes[at], slot * self.ordered))) % 2**61
        return hashes

    @cached_property
    def ahead(self) -> list[int]:
        """A hash of the labels within three steps downstream, which a change of sizes leaves alone."""
        return self._spread(list(map(hash, self.labels)), self.users, 3)

    @cached_property
    def around(self) -> list[int]:
        """A hash of the labels within three steps upstream and downstream."""
        behind = self._spread(list(map(hash, self.labels)), self.inputs, 3)
        return list(map(hash, zip(behind, self.ahead, strict=True)))

    @staticmethod
    def _spread(own: list[int], neighbours: Sequence[Sequence[int]], rounds: int) -> list[int]:
        hashes = own
        for _ in range(rounds):
            look_up: Callable[[int], int] = [*hashes, 0].__getitem__
            hashes = [hash((start, sum(map(look_up, near)))) for start, near in zip(own, neighbours, strict=True)]
        return hashes

    def _type(self, value: Value) -> str:
        text = format_type(value)
        return self.neutral(text) if "s" in text or "u" in text else text

    def _constants(self, item: Node) -> str:
        if not self.ordered:
            return item.target
        if item.op in ("placeholder", "output"):
            return ""
        if item.op in ("get_attr", "call_module"):
            return _NUMBERED.sub("", item.target) if item.op == "get_attr" else item.target
        words = [_without_names(arg) for arg in item.args]
        return ", ".join(words + [f"{key}={_without_names(item.kwargs[key])}" for key in sorted(item.kwargs)])


@lru_cache(maxsize=4096)
def _label(op: str, target: str, is_fx: bool) -> str:
    """Returns the label that matching nodes must share: `relu`, for `torch.relu` and `aten.relu_.default` alike."""
    if op in (INPUT, "placeholder"):
        return INPUT
    if not is_fx:
        return op if op == "SchedulerNode" else f"{op} {target}"
    if op in ("output", "get_attr", "call_module"):
        return op
    name = op_key(target).rpartition(".")[2]
    return _SAME_OP.get(name, name.rstrip("_"))


def _without_names(arg: Arg) -> str:
    if isinstance(arg, Ref):
        return "·"
    if isinstance(arg, Seq):
        # How many nodes a list holds is a matter of wiring.
        only_nodes = arg.items and all(isinstance(item, Ref) for item in arg.items)
        return "[·]" if only_nodes else f"[{', '.join(map(_without_names, arg.items))}]"
    if isinstance(arg, Call):
        return f"{arg.function}({', '.join(map(_without_names, [*arg.args, *arg.kwargs.values()]))})"
    return spell(arg)
