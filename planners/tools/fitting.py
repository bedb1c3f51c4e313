"""Finds the largest value of a setting, such as the batch size, whose peak is within a budget."""

from collections.abc import Callable

_MOST_GROWTH = 32
"""A script reads real data for its batches, so no guess is far beyond what is known to fit."""


def largest_that_fits(peak_of: Callable[[int], int], budget: int, low: int, high: int) -> int | None:
    """Returns None if `low` does not fit. The peak must not fall as the value grows.

    Each call of `peak_of` is a whole run. A peak is close to linear near the answer, so this is the secant method,
    with bisection wherever three guesses have not halved the interval.

    >>> largest_that_fits(lambda batch: 1000 + 70 * batch, 5000, 1, 10**6)
    57
    """
    tried = [(low, peak_of(low))]
    if tried[0][1] > budget:
        return None
    fits, fails, widths = low, high + 1, []
    while fails - fits > 1:
        # Small values often share one peak, the optimizer's, which says nothing of the slope.
        risen = [run for run in tried if run[1] > 1.01 * tried[0][1]]
        guess = _secant(risen if len(risen) > 1 or fails <= high else tried, budget)
        if fails > high:
            guess = min(guess or fits * (4 if len(tried) == 1 else _MOST_GROWTH), fits * _MOST_GROWTH)
        else:
            widths.append(fails - fits)
            is_slow = len(widths) > 3 and 2 * widths[-1] > widths[-4]
            if guess is None or is_slow or not fits <= guess <= fails:
                guess = (fits + fails) // 2
        value = min(max(guess, fits + 1), fails - 1)
        tried.append((value, peak_of(value)))
        fits, fails = (value, fails) if tried[-1][1] <= budget else (fits, value)
    return fits


def _secant(tried: list[tuple[int, int]], budget: int) -> int | None:
    """Where the line through the last two runs meets the budget, if it rises."""
    if len(tried) < 2:
        return None
    (left, lower), (right, upper) = sorted(tried[-2:])
    return left + (budget - lower) * (right - left) // (upper - lower) if upper > lower else None
