import random

import pytest

from planners.facts.happens_before.clocks import Clocks


@pytest.mark.parametrize("count", [1, 3, 16, 17, 256, 300])
def test_clocks_agree_with_plain_tables(count):
    chance, maker = random.Random(count), Clocks(count)
    lanes = [f"stream {number}" for number in range(count)]
    clocks = {lane: maker.new(lane, 1) for lane in lanes}
    tables = {lane: dict.fromkeys(lanes, 0) | {lane: 1} for lane in lanes}
    busy = [lanes[0], lanes[-1], *chance.choices(lanes, k=20)]
    for _ in range(300):
        lane, other = chance.choices(busy, k=2)
        clock, earlier, before = clocks[lane], clocks[lane].copy(), tables[lane]
        table = tables[lane] = {each: max(tick, tables[other][each]) for each, tick in before.items()}
        assert clock.join(clocks[other].copy()) == (table != before)
        assert list(clock.ahead_of(earlier)) == [each for each in lanes if table[each] > before[each]]
        if chance.random() < 0.5:
            clock.tick += 1
            table[lane] += 1
        assert all((clock.of(each), earlier.of(each)) == (table[each], before[each]) for each in busy)
