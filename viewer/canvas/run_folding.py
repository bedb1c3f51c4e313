"""Folds a run by step and then by phase. Inside a phase it folds as any graph does."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from fxlens.model import Graph
from viewer.canvas.folding import Folding, Group, Part

_MOST_STEPS = 10


class RunFolding(Folding):
    def __init__(self, graph: Graph, positions: Sequence[int]) -> None:
        super().__init__(graph, positions)
        self.root.make_parts = self._by_step

    def _by_step(self) -> list[Part]:
        parts: list[Part] = []
        steps: list[Group] = []
        for step, entries in groupby(self._by_phase(), key=lambda entry: entry[0]):
            own = [part for _, part in entries]
            if step is None:
                parts += [*_stacked(steps), *own]
                steps = []
            else:
                phases = [part for part in own if isinstance(part, Group)]
                inside = partial(self._bounded, own)
                steps.append(Group("step", f"step {step}", phases[0].start, phases[-1].stop, inside))
        return self._bounded([*parts, *_stacked(steps)])

    def _by_phase(self) -> list[tuple[int | None, Part]]:
        """Gives each phase with its step. The setup, and nodes outside all phases, belong to no step."""
        found: list[tuple[int | None, Part]] = []
        reached = 0
        for span in self.graph.run.spans if self.graph.run else ():
            start, stop = (bisect_left(self.positions, at, reached) for at in (span.start, span.stop))
            if start < stop:
                if reached < start:
                    found += [(None, part) for part in self._by_module(reached, start, 0)]
                phase = Group("phase", span.phase, start, stop, partial(self._by_module, start, stop, 0))
                found.append((None if span.phase == "setup" else span.step, phase))
                reached = stop
        if reached < len(self.positions):
            found += [(None, part) for part in self._by_module(reached, len(self.positions), 0)]
        return found


def _stacked(steps: list[Group]) -> list[Part]:
    """Wraps many steps in tens, hundreds and so on, so that few boxes remain."""
    size = 1
    while len(steps) > size * _MOST_STEPS:
        size *= _MOST_STEPS
    parts: list[Part] = []
    for own in (steps[at : at + size] for at in range(0, len(steps), size)):
        label = f"{own[0].label}–{own[-1].label.rpartition(' ')[2]}"
        stack = Group("stack", label, own[0].start, own[-1].stop, partial(_stacked, own), layers=len(own))
        parts.append(stack if len(own) > 1 else own[0])
    return parts
