"""Inductor's test for whether a dead buffer may be held for a later one."""

_CHUNK = 128


class Headroom:
    """Inductor's estimate by node, raised wherever a buffer is held. It may never pass its first peak."""

    def __init__(self, curve: list[int]) -> None:
        self._peak = max(curve, default=0)
        self._chunks = [curve[at : at + _CHUNK] for at in range(0, len(curve), _CHUNK)]
        self._added = [0] * len(self._chunks)
        """Bytes held throughout a chunk, which its entries leave out."""
        self._highest = [max(chunk) for chunk in self._chunks]

    def hold(self, size: int, first: int, last: int) -> bool:
        """Holds `size` bytes over the nodes from `first` to `last`, if they fit."""
        if first > last:
            return True
        room = self._peak - size
        left, right = first // _CHUNK, last // _CHUNK
        if left == right:
            rims = [(left, first % _CHUNK, last % _CHUNK + 1)]
        elif max(self._highest[left + 1 : right], default=0) > room:
            return False
        else:
            rims = [(left, first % _CHUNK, _CHUNK), (right, 0, last % _CHUNK + 1)]
        for index, start, stop in rims:
            if self._highest[index] > room and max(self._chunks[index][start:stop]) + self._added[index] > room:
                return False
        for index, start, stop in rims:
            raised = self._chunks[index][start:stop] = [held + size for held in self._chunks[index][start:stop]]
            self._highest[index] = max(self._highest[index], max(raised) + self._added[index])
        if right > left + 1:
            for totals in (self._added, self._highest):
                totals[left + 1 : right] = [held + size for held in totals[left + 1 : right]]
        return True
