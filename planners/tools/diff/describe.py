"""Reads the changes off a pairing of two graphs' items."""

from bisect import bisect_left
from collections.abc import Iterator

from fxlens.model import EdgeKind, Node, Value
from fxlens.model.arguments import spell, spell_call
from fxlens.model.graph import ModuleRecord
from fxlens.model.sizes import format_type
from fxlens.wording import listed
from planners.tools.diff.changes import Change
from planners.tools.diff.outline import INPUT, MISSING, REMOVED, Outline

_LONGEST_CALL = 160


class Pairing:
    def __init__(self, before: Outline, after: Outline, partner: list[int]) -> None:
        self.before, self.after = before, after
        self.partner = [*partner, MISSING]  # The spare entry is that of MISSING.
        self.pairs = [(old, new) for old, new in enumerate(partner) if new != MISSING]
        self.became: dict[int, dict[int, None]] = {}
        """For the position of each earlier top-level node, those of the later ones that hold its parts."""
        self.came_from: dict[int, dict[int, None]] = {}
        for old, new in self.pairs:
            if before.owner[old] != MISSING and after.owner[new] != MISSING:
                self.became.setdefault(before.owner[old], {})[after.owner[new]] = None
                self.came_from.setdefault(after.owner[new], {})[before.owner[old]] = None

    def changes(self) -> Iterator[Change]:
        before, after, taken = self.before, self.after, set(self.partner)
        for new, item in enumerate(after.items):
            if new not in taken:
                yield Change("added", [], [_holder(after, new)], _sketch(after, item))
        for old, item in enumerate(before.items):
            if self.partner[old] == MISSING:
                yield Change("removed", [_holder(before, old)], [], _sketch(before, item))
        for old, new in self.pairs:
            for kind, detail in self._differences(old, new):
                holder, name = _holder(after, new), after.items[new].name
                yield Change(kind, [_holder(before, old)], [holder], detail if holder == name else f"{name}: {detail}")
        yield from self._regrouped()
        yield from self._reordered()

    def _differences(self, old: int, new: int) -> Iterator[tuple[str, str]]:
        before, after = self.before, self.after
        one, other = before.items[old], after.items[new]
        if rewiring := "; ".join(filter(None, [self._rewiring(old, new), self._weak_rewiring(old, new)])):
            yield "rewired", rewiring
        if one.op in ("placeholder", "output", "get_attr", INPUT):
            if before.constants[old] != after.constants[new]:
                yield "op", f"{one.target} → {other.target}"
        elif one.target != other.target and one.target and other.target:
            yield "op", f"{one.target} → {other.target}"
        elif before.ordered and before.constants[old] != after.constants[new]:
            yield "arguments", f"{_call(one)} → {_call(other)}"
        if one.op == other.op == "call_module":
            yield from _module_changes(before.graph.modules.get(one.target), after.graph.modules.get(other.target))
        if (one.stream or 0) != (other.stream or 0):
            yield "stream", f"stream {one.stream or 0} → stream {other.stream or 0}"
        if one.partition != other.partition:
            yield "partition", " → ".join(f"partition {n.partition}" if n.partition else "none" for n in (one, other))
        for first, second in zip(one.outputs, other.outputs, strict=False):
            yield from self._retyped(first, second, before.types[old] != after.types[new])

    def _retyped(self, old: Value, new: Value, types_differ: bool) -> Iterator[tuple[str, str]]:
        """Yields the changes to a value's type. What only one side records is not a change."""
        if types_differ and old.shape is not None and new.shape is not None:
            was, now = (", ".join(map(str, shape)) for shape in (old.shape, new.shape))
            if self.before.neutral(was) != self.after.neutral(now):
                yield "shape", f"[{was}] → [{now}]"
        if old.dtype and new.dtype and old.dtype != new.dtype:
            yield "dtype", f"{old.dtype} → {new.dtype}"
        if old.placements and new.placements and old.placements != new.placements:
            yield "placement", f"{''.join(old.placements)} → {''.join(new.placements)}"
        if old.device and new.device and old.device != new.device:
            yield "device", f"{old.device} → {new.device}"

    def _rewiring(self, old: int, new: int) -> str:
        before, after = self.before, self.after
        was = [
            at if at == MISSING else self.partner[at] if self.partner[at] != MISSING else REMOVED
            for at in before.inputs[old]
        ]
        now = after.inputs[new]
        if after.arranged(was) == after.arranged(now):
            return ""
        old_names, new_names = before.input_names(before.items[old]), after.input_names(after.items[new])
        was_set, now_set = set(was), set(now)
        lost = [name for name, at in zip(old_names, was, strict=True) if at not in now_set]
        gained = [name for name, at in zip(new_names, now, strict=True) if at not in was_set]
        if reused := set(lost) & set(gained):
            lost = [f"the old {name}" if name in reused else name for name in lost]
            gained = [f"the new {name}" if name in reused else name for name in gained]
        if lost and gained:
            return f"reads {listed(gained, 4)} in place of {listed(lost, 4)}"
        if lost or gained:
            return f"also reads {listed(gained, 4)}" if gained else f"no longer reads {listed(lost, 4)}"
        return f"reads {listed(new_names, 4)}; it read {listed(old_names, 4)}"

    def _weak_rewiring(self, old: int, new: int) -> str:
        """Describes a change of weak edges.

        Inductor prunes a weak edge that fusion or another edge makes needless, which changes no order.
        """
        before, after = self.before, self.after
        if before.ordered:
            return ""
        was = {self.partner[at]: name for name, at in _weak_inputs(before, old)}
        now = {at: name for name, at in _weak_inputs(after, new)}
        lost = [name for at, name in was.items() if at != MISSING and at not in now and not _waits(after, new, at)]
        gained = [name for at, name in now.items() if at not in was]
        words = [f"lost its weak edge from {listed(lost, 4)}"] if lost else []
        return "; ".join(words + ([f"gained a weak edge from {listed(gained, 4)}"] if gained else []))

    def _regrouped(self) -> Iterator[Change]:
        old_nodes, new_nodes = self.before.graph.nodes, self.after.graph.nodes
        for new, olds in sorted(self.came_from.items()):
            if len(olds) > 1:
                names = [old_nodes[at].name for at in olds]
                yield Change("fused", names, [new_nodes[new].name], f"fuses {listed(names)}")
        for old, news in self.became.items():
            if len(news) > 1:
                names = [new_nodes[at].name for at in news]
                yield Change("unfused", [old_nodes[old].name], names, f"split into {listed(names)}")

    def _reordered(self) -> Iterator[Change]:
        """Yields the fewest moves that explain the new order. A move into a fused node is part of the fusion."""
        whole = [(old, new) for old, news in self.became.items() if len(news) == 1 for new in news]
        whole = [(old, new) for old, new in whole if len(self.came_from[new]) == 1]
        stayed = _longest_rise([new for _, new in whole])
        for old, new in whole:
            if new not in stayed:
                names = [self.before.graph.nodes[old].name], [self.after.graph.nodes[new].name]
                yield Change("reordered", *names, f"position {old:,} → {new:,}")


def _longest_rise(numbers: list[int]) -> set[int]:
    """Finds a longest increasing subsequence of distinct numbers, by patience sorting."""
    tails: list[int] = []
    before: dict[int, int] = {}
    for number in numbers:
        at = bisect_left(tails, number)
        before[number] = tails[at - 1] if at else MISSING
        tails[at : at + 1] = [number]
    kept, number = set(), tails[-1] if tails else MISSING
    while number != MISSING:
        kept.add(number)
        number = before[number]
    return kept


def _module_changes(old: ModuleRecord | None, new: ModuleRecord | None) -> Iterator[tuple[str, str]]:
    """Yields the changes to a module.

    What only one side records is not a change. Printed text has its own spelling of classes and settings.
    """
    if old is None or new is None:
        return
    was, now = (record.type.rpartition(".")[2] for record in (old, new))
    if was != now:
        yield "op", f"{was} → {now}"
    elif old.type == new.type:
        changed = [name for name, value in old.attributes.items() if new.attributes.get(name, value) != value]
        if words := [f"{name} {spell(old.attributes[name])} → {spell(new.attributes[name])}" for name in changed]:
            yield "arguments", listed(words, 4)


def _weak_inputs(side: Outline, at: int) -> list[tuple[str, int]]:
    weak = (edge.value for edge in side.items[at].reads if edge.kind is EdgeKind.WEAK)
    return [(name, side.producer[name]) for name in weak if name in side.producer]


def _waits(side: Outline, user: int, producer: int) -> bool:
    first, last = side.owner[producer], side.owner[user]
    return first == last or first in side.graph.index.predecessors[last]


def _holder(side: Outline, at: int) -> str:
    return side.items[at].name if side.owner[at] == MISSING else side.graph.nodes[side.owner[at]].name


def _call(item: Node) -> str:
    text = spell_call(item.target, item.args, item.kwargs)
    return text if len(text) <= _LONGEST_CALL else f"{text[:_LONGEST_CALL]}…"


def _sketch(side: Outline, item: Node) -> str:
    if item.op in (INPUT, "placeholder"):
        what = INPUT
    else:
        what = _call(item) if side.ordered and item.args else item.target or item.op
    types = ", ".join(filter(None, map(format_type, item.outputs[:3])))
    return f"{what}: {types}" if types else what
