"""The search of `fxlens fit`, held against trying every value."""

import pytest

from planners.tools.fitting import largest_that_fits

PEAKS = {
    "linear": (lambda value: 5000 + 70 * value, 4),
    "in the optimizer at first": (lambda value: max(9000, 3000 + 70 * value), 7),
    "quadratic": (lambda value: 5000 + value * value, 14),
    "in stairs": (lambda value: 5000 + 4000 * (value // 64), 24),
    "constant": (lambda value: 5000, 4),
}


@pytest.mark.parametrize("name", PEAKS)
@pytest.mark.parametrize("budget", [4000, 9000, 9070, 30_000, 71_234, 10**9])
def test_the_value_is_the_largest_and_takes_few_runs(name, budget):
    peak, most_runs = PEAKS[name]
    tried = []
    found = largest_that_fits(lambda value: tried.append(value) or peak(value), budget, 1, 2000)
    assert found == max((value for value in range(1, 2001) if peak(value) <= budget), default=None)
    assert len(set(tried)) == len(tried) <= most_runs + 1
