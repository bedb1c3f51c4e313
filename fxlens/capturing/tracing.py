"""For `--trace-passes`: finds the pass that broke a graph, and keeps only the graphs around it."""

from collections.abc import Callable
from typing import NamedTuple

from fxlens.capturing.structure import Wiring, faults
from fxlens.model import Graph
from fxlens.model.notes import Note, NoteKind


def pass_label(place: str, function: object) -> str:
    """Names a user's pass by its hook and its function, as in `post_grad_custom_post_pass (quantise)`."""
    return f"{place} ({getattr(function, '__name__', type(function).__name__)})"


class _Onset(NamedTuple):
    turn: int
    before: Graph
    after: Graph


class PassTrace:
    """Follows one graph through one stage. Inductor breaks and mends the order as it goes, so nothing is
    reported until the stage ends."""

    def __init__(self, wiring: Wiring, graph: Graph) -> None:
        self.start = graph
        self.notes: list[Note] = []
        self._wiring = wiring
        self.latest = graph
        self._faults = faults(wiring)
        self._onsets: dict[str, _Onset] = {}
        self._turn = 0

    def check(self, pass_name: str, wiring: Wiring, copy: Callable[[], Graph]) -> None:
        if wiring == self._wiring:
            return
        graph, present = copy(), faults(wiring)
        graph.after_pass = pass_name
        self._turn += 1
        for kind in present - self._faults:
            self._onsets[kind] = _Onset(self._turn, self.latest, graph)
        for kind in self._faults - present:
            onset = self._onsets.pop(kind, None)
            if onset and kind != "use-before-def":
                wording = f"A {kind} appeared after {onset.after.after_pass}, and was gone after {pass_name}."
                self.notes.append(Note.of(NoteKind.REMARK, wording))
        self._wiring, self.latest, self._faults = wiring, graph, present

    def culprits(self) -> list[Graph]:
        """Returns the last graph without and the first graph with each remaining fault, in compile order."""
        onsets = sorted(self._onsets.values(), key=lambda onset: onset.turn)
        return list({id(graph): graph for onset in onsets for graph in (onset.before, onset.after)}.values())
