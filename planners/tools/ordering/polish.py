"""Local search for a model that only a simulation can score."""

import random
from collections.abc import Callable, Iterator

from planners.facts.orders import Order, nearest_valid, post_order, steps_in
from planners.memory.profile import MemoryProfile, alive_at

_MOST_FAILURES = 200


def polish(
    before: list[list[int]], order: Order, judge: Callable[[Order], MemoryProfile | None]
) -> Iterator[tuple[Order, int]]:
    """Moves one node at a time across the peak. After each try it yields the best order so far, and its peak."""
    chance = random.Random(0)
    profile = judge(order)
    tried = {hash(tuple(order))}
    failures = 0
    while profile and failures < min(_MOST_FAILURES, 8 * len(order)):
        failures += 1
        moved = _move(before, order, profile, chance)
        if (key := hash(tuple(moved))) not in tried:
            tried.add(key)
            if (rival := judge(moved)) and _height(rival) <= _height(profile):
                failures = failures if _height(rival) == _height(profile) else 0
                order, profile = moved, rival
        yield order, profile.peak_bytes


def _height(profile: MemoryProfile) -> tuple[int, int]:
    return profile.peak_bytes, profile.curve.count(profile.peak_bytes)


def _move(before: list[list[int]], order: Order, profile: MemoryProfile, chance: random.Random) -> Order:
    """Makes a block that is alive at the peak later, or ends it sooner, or shifts a node near the peak."""
    top = profile.curve.index(profile.peak_bytes)
    distance = int(2 ** chance.uniform(0, 4))
    alive = [block for block in alive_at(profile.blocks, top) if block.size]
    if alive and chance.random() < 0.6:
        (block,) = chance.choices(alive, [block.size for block in alive])
        delay = chance.random() < 0.5 or not block.users
        source, target = (block.first, top + distance) if delay else (block.users[-1], top - distance)
    else:
        source = top + chance.randint(-6, 6)
        target = source + chance.choice((-distance, distance))
    source = min(max(source, 0), len(order) - 1)
    wanted = list(order)
    wanted.insert(max(target, 0), wanted.pop(source))
    if target > source:  # What needs the node follows it.
        return nearest_valid(before, wanted) or order
    step = steps_in(order)
    return post_order(wanted, [sorted(needed, key=step.__getitem__) for needed in before])
