"""Pairs the items of two graphs in near-linear time.

Hashes first pin the items whose whole past or whole future is the same on both sides. Sweeps then grow those
pairs along the edges, into the parts that lie between two changes. Names only ever break ties.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

from planners.tools.diff.outline import INPUT, MISSING, Outline
from planners.tools.diff.untangling import untangle

_CANDIDATES = 8
_REACH = 3
"""How many added or removed nodes in a row a sweep looks past."""
_NEAR = 24
_WIDE = 8


def match(before: Outline, after: Outline) -> list[int]:
    """Returns, for each item of `before`, its number in `after` or MISSING."""
    if len(before.items) == len(after.items):
        for guess in (_by_place, _by_name):
            if _keeps_every_edge(before, after, partner := guess(before, after)):
                return partner
    matcher = _Matcher(before, after)
    matcher.run()
    partner = matcher.old.partner[:-1]
    if before.ordered:  # Fusion shuffles a scheduler graph's items, so their order is no guide.
        untangle(before, after, partner)
    return partner


def _by_place(before: Outline, after: Outline) -> list[int]:
    """Pairs items by position, which is right if the graph was only renumbered.

    A scheduler graph's inputs have no order, so they are told apart by their users.
    """
    count = len(before.graph.inputs)
    old, new = (sorted(range(count), key=lambda at: (side.users[at], side.types[at])) for side in (before, after))
    inputs = dict(zip(old, new, strict=True))
    return [inputs.get(at, at) for at in range(len(before.items))]


def _by_name(before: Outline, after: Outline) -> list[int]:
    """Pairs items by name, which is right if the graph was only reordered or fused."""
    numbers = {item.name: at for at, item in enumerate(after.items)}
    return [numbers.pop(item.name, MISSING) for item in before.items]


def _keeps_every_edge(before: Outline, after: Outline, partner: list[int]) -> bool:
    look_up = [*partner, MISSING].__getitem__
    return MISSING not in partner and all(
        (before.labels[old], before.constants[old]) == (after.labels[new], after.constants[new])
        and after.arranged(map(look_up, before.inputs[old])) == after.arranged(after.inputs[new])
        for old, new in enumerate(partner)
    )


class _Partners:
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
        return self.first_free(self._users[producer].get(label))

    def index_twins(self) -> None:
        outline = self.outline
        for at in self.free():
            self._twins.setdefault((outline.own[at], outline.arranged(outline.inputs[at])), deque()).append(at)

    def free_twins(self, own: int, inputs: Iterable[int]) -> list[int]:
        return self.first_free(self._twins.get((own, self.outline.arranged(inputs))))

    def past_free(self, starts: Iterable[int], links: list[list[int]]) -> Iterator[int]:
        """Yields the items a few links from `starts`, going on only through items that have no partner."""
        level = list(starts)
        for _ in range(_REACH + 1):
            level = list(islice((near for at in level for near in links[at][:_NEAR] if near != MISSING), _NEAR))
            yield from level
            level = [at for at in level if self.partner[at] == MISSING]

    def first_free(self, waiting: deque[int] | None) -> list[int]:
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
        self.old, self.new = _Partners(before), _Partners(after)
        self._trusts_wide_lists = False
        """Long lists whose length changed, such as the saved tensors, are paired last: their layers look alike."""

    def run(self) -> None:
        self._pair_inputs()
        self._pair_unique(lambda side: zip(side.above, side.around, strict=True))
        # In repeated layers, past and future can point to different layers. Weights must follow their users.
        self._sweep_back()
        self._pair_unique(lambda side: zip(side.above, side.below, side.types, strict=True))
        self._pair_unique(lambda side: zip(side.below, side.around, strict=True))
        self._pair_unique(lambda side: (label if label == "output" else None for label in side.labels))
        self._pair_unique(_module_calls)
        self.old.index_twins()
        self.new.index_twins()
        # Twins that look alike are often told apart by their users, so ties are left until those have partners.
        self._sweep(break_ties=False)
        self._sweep(break_ties=True)
        if self._pair_unique(lambda side: side.above):
            self._sweep(break_ties=True)
        self._trusts_wide_lists = True
        self._sweep_back()
        self._pair_islands()
        for key in (
            lambda side: zip(side.around, side.own, side.types, strict=True),
            lambda side: zip((item.name for item in side.items), side.own, side.types, strict=True),
        ):
            if self._pair_unique(key):
                self._sweep(break_ties=True)
        self._pair_gaps()

    def _pair(self, old: int, new: int) -> None:
        self.old.partner[old], self.new.partner[new] = new, old

    def _pair_inputs(self) -> None:
        """Pairs an FX graph's inputs by position, as long as the signature is the same."""
        sides = (self.before, self.after)
        old, new = ([at for at, label in enumerate(side.labels) if label == INPUT] for side in sides)
        if self.before.ordered and [self.before.types[at] for at in old] == [self.after.types[at] for at in new]:
            for pair in zip(old, new, strict=True):
                self._pair(*pair)

    def _pair_unique(self, keys_of: Callable[[Outline], Iterable[Hashable]]) -> bool:
        """Pairs the free items whose key is theirs alone on both sides."""
        unique: list[dict[Hashable, int]] = [{}, {}]
        for side, seen in zip((self.old, self.new), unique, strict=True):
            for at, key in enumerate(keys_of(side.outline)):
                if key is not None and side.partner[at] == MISSING:
                    seen[key] = MISSING if key in seen else at
        pairs = [
            (old, new) for key, old in unique[0].items() if MISSING not in (old, new := unique[1].get(key, MISSING))
        ]
        for pair in pairs:
            self._pair(*pair)
        return bool(pairs)

    def _sweep(self, break_ties: bool) -> None:
        for _ in range(2):
            for old in self.old.free():
                self._pair_forward(old, break_ties)
            self._sweep_back()

    def _sweep_back(self) -> None:
        for old in reversed(range(len(self.before.items))):
            self._pair_inputs_of(old)

    def _pair_forward(self, old: int, break_ties: bool) -> None:
        """Pairs `old` with its best candidate, unless another item of the earlier graph has a better claim to that."""

        def score(one: int, other: int) -> tuple[int, ...]:
            same_name = break_ties and self.before.items[one].name == self.after.items[other].name
            return (*self._likeness(one, other), same_name)

        own, candidates = self.before.own[old], _siblings(old, self.old, self.new)
        if all(self.after.own[new] != own for new in candidates):
            further = list(dict.fromkeys(self._further_on(old)))
            candidates = [new for new in further if self.after.own[new] == own] or candidates or further
        ranked = sorted(((score(old, new), -new) for new in candidates), reverse=True)
        for place, (best, negated) in enumerate(ranked):
            claims = [score(rival, -negated) for rival in _siblings(-negated, self.new, self.old) if rival != old]
            if any(claim > best for claim in claims):
                continue
            if break_ties or best not in (*claims, *(other for other, _ in ranked[place + 1 :])):
                self._pair(old, -negated)
            return

    def _pair_islands(self) -> None:
        """Pairs identical parts that touch nothing else, such as the counters of batch norms, in order."""
        before, after = self.before, self.after
        alike: dict[Hashable, deque[int]] = {}
        for new in self.new.free():
            alike.setdefault((after.above[new], after.below[new]), deque()).append(new)
        free = self.old.free()
        for old in sorted(free, key=lambda at: before.labels[at] == INPUT):
            if self.old.partner[old] == MISSING:
                self._pair_forward(old, break_ties=True)
            if self.old.partner[old] == MISSING:
                for new in self.new.first_free(alike.get((before.above[old], before.below[old])))[:1]:
                    self._pair(old, new)
            self._pair_inputs_of(old)

    def _pair_gaps(self) -> None:
        """Pairs nodes that lost both their inputs and their users, by op and by place in the order."""
        before, after = self.before, self.after
        last = MISSING
        for old in range(len(before.items)):
            for new in range(last + 1, len(after.items))[: _REACH + 1]:
                if self.old.partner[old] != MISSING or self.new.partner[new] != MISSING:
                    break
                if (before.own[old], before.types[old]) == (after.own[new], after.types[new]):
                    self._pair(old, new)
            last = last if self.old.partner[old] == MISSING else self.old.partner[old]

    def _further_on(self, old: int) -> list[int]:
        """Finds candidates beyond nodes that were added or removed. What follows them must be alike too."""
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
        if len(left) != len(right) and len(left) > _WIDE and not self._trusts_wide_lists:
            return
        by_slot = before.ordered and len(left) == len(right)
        if by_slot:
            # These go first, or a slot whose op changed would take its neighbour's partner, and that one the next.
            for one, other in zip(left, right, strict=True):
                is_free = MISSING not in (one, other) and self.old.partner[one] == self.new.partner[other] == MISSING
                if is_free and (before.labels[one], before.types[one]) == (after.labels[other], after.types[other]):
                    self._pair(one, other)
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
            (before.items[old].module, before.items[old].source) == (after.items[new].module, after.items[new].source),
        )


def _module_calls(side: Outline) -> Iterator[Hashable]:
    """Yields a key for each module call. All have one label, so only the module's path tells them apart."""
    for item, types in zip(side.items, side.types, strict=True):
        yield (item.target, types) if item.op == "call_module" else None


def _siblings(item: int, here: _Partners, there: _Partners) -> list[int]:
    """Returns the other graph's free items that have `item`'s label and read some or all of what it reads."""
    outline = here.outline
    inputs = [here.partner[at] for at in outline.inputs[item]]
    if MISSING not in inputs and inputs and (twins := there.free_twins(outline.own[item], inputs)):
        return twins
    # A value that few nodes read says the most.
    known = sorted({at for at in inputs if at != MISSING}, key=lambda at: len(there.outline.users[at]))
    return list(dict.fromkeys(user for at in known[:2] for user in there.free_users(at, outline.labels[item])))
