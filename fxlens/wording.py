"""Counts and lists of names, as every message words them."""

import re
from collections.abc import Collection
from itertools import islice


def listed(words: Collection[str], limit: int = 6, total: int | None = None) -> str:
    """Joins words as `a, b and c` or `a, b and 7 more`, in at most `limit` parts.

    Give `total` if `words` is only the first few.
    """
    total = len(words) if total is None else total
    parts = list(islice(words, limit if total <= limit else max(limit - 1, 1)))
    if total > len(parts):
        parts.append(f"{total - len(parts):,} more")
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def counted(number: int, noun: str) -> str:
    """Formats a count with its noun, as in `1 edge` or `1,024 edges`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def with_article(noun: str) -> str:
    """Gives `an all-reduce` or `a broadcast`."""
    return f"{'an' if noun[:1] in 'aeiou' else 'a'} {noun}"


def and_more(first: str, total: int) -> str:
    return first if total == 1 else f"{first} and {total - 1:,} more"


def by_flag(flags: str) -> str:
    """Names the flags for a remedy that the page has fields for. The page leaves them out, with `without_flags`."""
    return f" (pass {flags})"


def without_flags(message: str) -> str:
    """Takes what `by_flag` added out of a message.

    >>> without_flags(f"Give the mesh{by_flag('--mesh tp=4')}.")
    'Give the mesh.'
    """
    return re.sub(r" \(pass --[^()]*\)", "", message)
