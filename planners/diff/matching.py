"""Pairs the items of two graphs in near-linear time.

Hashes first pin the items whose whole past or whole future is the same on both sides. Sweeps then grow those
pairs along the edges, into the parts that lie between two changes. Names only ever break ties.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

from planners.diff.outline import INPUT, MISSING, Outline

_CANDIDATES = 8
_REACH = 3
"""How many added or removed nodes in a row a sweep looks past."""
_NEAR = 24


def match(before: Outline, after: Outline) -> list[int]:
    """For each item of `before`, its number in `after`, or MISSING."""
    if (before.labels, before.constants, before.inputs) == (after.labels, after.constants, after.inputs):
        return list(range(len(before.items)))
    if (named := _by_name(before, after)) is not None:
        return named
    matcher = _Matcher(before, after)
    matcher.run()
    return matcher.old.partner[:-1]


def _by_name(before: Outline, after: Outline) -> list[int] | None:
    """The pairing by name, if it keeps every edge: the graph was only reordered or fused."""
    if len(before.items) != len(after.items):
        return None
    numbers = {item.name: at for at, item in enumerate(after.items)}
    partner = [*(numbers.pop(item.name, MISSING) for item in before.items), MISSING]
    kept = not numbers and all(
        (before.labels[at], before.constants[at]) == (after.labels[partner[at]], after.constants[partner[at]])
        and after.arranged(partner[other] for other in inputs) == after.arranged(after.inputs[partner[at]])
        for at, inputs in enumerate(before.inputs)
    )
    return partner[:-1] if kept else None


class _Half:
    """One graph's side of a pairing."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.partner = [MISSING] * (len(outline.items) + 1)  # The spare entry is that of MISSING.
        self._users: dict[int, dict[str, deque[int]]] = {}
        self._twins: dict[Hashable, deque[int]] = {}

    def free(self) -> list[int]:
        return [at for at, other in enumerate(self.partner[:-1]) if other == MISSING]

    def free_users(self, producer: int, label: str) -> list[int]:
        if producer not in self._users:
            self._users[producer] = {}
            for user in self.outline.users[producer]:
                self._users[producer].setdefault(self.outline.labels[user], deque()).append(user)
        return self._first_free(self._users[producer].get(label))

    def index_twins(self) -> None:
        outline = self.outline
        for at in self.free():
            self._twins.setdefault((outline.own[at], outline.arranged(outline.inputs[at])), deque()).append(at)

    def free_twins(self, own: int, inputs: Iterable[int]) -> list[int]:
        return self._first_free(self._twins.get((own, self.outline.arranged(inputs))))

    def past_free(self, starts: Iterable[int], links: list[list[int]]) -> Iterator[int]:
        """The items a few links from `starts`, going on only through items that have no partner."""
        level = list(starts)
        for _ in range(_REACH + 1):
            level = list(islice((near for at in level for near in links[at][:_NEAR] if near != MISSING), _NEAR))
            yield from level
            level = [at for at in level if self.partner[at] == MISSING]

    def _first_free(self, waiting: deque[int] | None) -> list[int]:
        found: list[int] = []
        while waiting and len(found) < _CANDIDATES:
            if self.partner[at := waiting.popleft()] == MISSING:
                found.append(at)
        if waiting is not None:
            waiting.extendleft(reversed(found))
        return found


class _Matcher:
    def __init__(self, before: Outline, after: Outline) -> None:
        self.before, self.after = before, after
        self.old, self.new = _Half(before), _Half(after)

    def run(self) -> None:
        self._pair_inputs()
        self._pair_unique(lambda side: zip(side.above, side.below, strict=True))
        self._pair_unique(lambda side: zip(side.above, side.around, strict=True))
        self._pair_unique(lambda side: zip(side.below, side.around, strict=True))
        self._pair_unique(lambda side: (label if label == "output" else None for label in side.labels))
        self.old.index_twins()
        self.new.index_twins()
        self._sweep()
        for key in (
            lambda side: zip(side.around, side.own, side.types, strict=True),
            lambda side: zip((item.name for item in side.items), side.own, side.types, strict=True),
        ):
            if self._pair_unique(key):
                self._sweep()

    def _pair(self, old: int, new: int) -> None:
        self.old.partner[old], self.new.partner[new] = new, old

    def _pair_inputs(self) -> None:
        """An FX graph's inputs are told by their place, as long as the signature is the same."""
        sides = (self.before, self.after)
        old, new = ([at for at, label in enumerate(side.labels) if label == INPUT] for side in sides)
        if self.before.ordered and [self.before.types[at] for at in old] == [self.after.types[at] for at in new]:
            for pair in zip(old, new, strict=True):
                self._pair(*pair)

    def _pair_unique(self, keys_of: Callable[[Outline], Iterable[Hashable]]) -> bool:
        """Pairs the free items whose key is theirs alone on both sides."""
        unique: list[dict[Hashable, int]] = [{}, {}]
        for half, seen in zip((self.old, self.new), unique, strict=True):
            for at, key in enumerate(keys_of(half.outline)):
                if key is not None and half.partner[at] == MISSING:
                    seen[key] = MISSING if key in seen else at
        pairs = [
            (old, new) for key, old in unique[0].items() if MISSING not in (old, new := unique[1].get(key, MISSING))
        ]
        for pair in pairs:
            self._pair(*pair)
        return bool(pairs)

    def _sweep(self) -> None:
        for _ in range(2):
            for old in self.old.free():
                if self.old.partner[old] == MISSING:
                    self._pair_forward(old)
            for old in reversed(range(len(self.before.items))):
                self._pair_inputs_of(old)

    def _pair_forward(self, old: int) -> None:
        candidates = _siblings(old, self.old, self.new) or self._further_on(old)
        for new in sorted(candidates, key=lambda new: (self._likeness(old, new), -new), reverse=True):
            likeness = self._likeness(old, new)
            if all(
                self._likeness(rival, new) <= likeness for rival in _siblings(new, self.new, self.old) if rival != old
            ):
                self._pair(old, new)
                return

    def _further_on(self, old: int) -> list[int]:
        """Candidates behind nodes that were added or removed. They must also go on alike."""
        before, after = self.before, self.after
        anchors = [self.old.partner[at] for at in self.old.past_free([old], before.inputs)]
        return [
            new
            for anchor in [anchor for anchor in anchors if anchor != MISSING][:4]
            for new in self.new.past_free([anchor], after.users)
            if self.new.partner[new] == MISSING and after.ahead[new] == before.ahead[old]
        ]

    def _pair_inputs_of(self, old: int) -> None:
        if (new := self.old.partner[old]) == MISSING:
            return
        before, after = self.before, self.after
        left, right = before.inputs[old], after.inputs[new]
        by_slot = before.ordered and len(left) == len(right)
        for slot, one in enumerate(left):
            if one == MISSING or self.old.partner[one] != MISSING:
                continue
            alike = [
                other
                for other in right[max(0, slot - _NEAR) : slot + _NEAR]
                if other != MISSING and self.new.partner[other] == MISSING and after.labels[other] == before.labels[one]
            ]
            alike = [other for other in alike if after.types[other] == before.types[one]] or alike
            if by_slot and right[slot] in alike:
                self._pair(one, right[slot])
            elif alike:
                self._pair(one, max(alike, key=lambda other: self._likeness(one, other)))

    def _likeness(self, old: int, new: int) -> tuple[int, ...]:
        before, after, partner = self.before, self.after, self.old.partner
        inputs = len(
            {partner[at] for at in before.inputs[old][:_NEAR]}.intersection(after.inputs[new][:_NEAR]) - {MISSING}
        )
        users = len({partner[at] for at in before.users[old][:_NEAR]}.intersection(after.users[new][:_NEAR]))
        return (
            inputs + users,
            before.below[old] == after.below[new],
            before.own[old] == after.own[new],
            before.ahead[old] == after.ahead[new],
            before.types[old] == after.types[new],
            before.items[old].name == after.items[new].name,
        )


def _siblings(item: int, here: _Half, there: _Half) -> list[int]:
    """The free items of the other graph that have `item`'s label and read what it reads, or some of it."""
    outline = here.outline
    inputs = [here.partner[at] for at in outline.inputs[item]]
    if MISSING not in inputs and inputs and (twins := there.free_twins(outline.own[item], inputs)):
        return twins
    # A value that few nodes read says the most.
    known = sorted({at for at in inputs if at != MISSING}, key=lambda at: len(there.outline.users[at]))
    return list(dict.fromkeys(user for at in known[:2] for user in there.free_users(at, outline.labels[item])))
