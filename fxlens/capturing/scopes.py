"""The steps of a compile that are under way, the graphs recorded in them, and which of those a crash is about."""

import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from fxlens.capturing import crashes
from fxlens.capturing.patching import Steps
from fxlens.capturing.recording import Recording, inherit_roles
from fxlens.capturing.structure import Wiring, fx_wiring, graph_of
from fxlens.capturing.tracing import PassTrace
from fxlens.model import Graph
from fxlens.model.graph import Phase


@dataclass
class Scope:
    """A step of a compile that is under way, and the GraphModule that it works on."""

    module: Any
    name: str
    stage: str | None
    phase: Phase | None
    compile_id: str | None
    trace: PassTrace | None = None
    recorded: list[Graph] = field(default_factory=list)
    """The graphs that were recorded while it ran, including those of its inner steps."""


class _Stack(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


class Scopes:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._stack = _Stack()
        self._copies: weakref.WeakKeyDictionary[Any, tuple[Wiring, Graph]] = weakref.WeakKeyDictionary()

    @property
    def open(self) -> list[Scope]:
        """The scopes that are open in this thread, outermost first."""
        return self._stack.scopes

    @property
    def innermost(self) -> Scope | None:
        return self.open[-1] if self.open else None

    def add(self, graph: Graph) -> Graph:
        for scope in self.open:
            scope.recorded.append(graph)
        return self.recording.add(graph)

    def copy(self, scope: Scope) -> Graph:
        from fxlens.capturing.fx_graphs import fx_graph

        graph = fx_graph(scope.module, scope.name)
        graph.stage, graph.phase, graph.compile_id = scope.stage, scope.phase, scope.compile_id
        inherit_roles(graph, scope.module, self.recording)
        return graph

    def record_crash(self, error: BaseException, scope: Scope | None = None) -> None:
        """Records the graphs that `error` was raised over, unless an inner step already has."""
        blamed = []
        if not self.is_explained(error):
            for live in crashes.broken_graphs(error):
                if scope is None or not any(getattr(part, "graph", None) is live for part in scope.module.modules()):
                    blamed.append(self.record_if_changed(self._stray(live, scope)))
            if scope is not None and not blamed:
                blamed.append(self.record_if_changed(scope))
        for graph in blamed:
            self.blame(graph, error)

    def blame(self, graph: Graph, error: BaseException) -> None:
        graph.notes.append(crashes.note_on(error, "The program failed on this graph"))
        vars(error).setdefault("_fxlens_explained", set()).add(id(self))
        self.recording.changed()

    def is_explained(self, error: BaseException) -> bool:
        return any(id(self) in vars(cause).get("_fxlens_explained", ()) for cause in crashes.causes(error))

    def _stray(self, live: Any, scope: Scope | None) -> Scope:
        """Returns a scope for a graph that the user's own code was working on."""
        if live in self._copies:
            earlier = self._copies[live][1]
            return Scope(live, earlier.name, earlier.stage, earlier.phase, earlier.compile_id)
        if scope is None:
            return Scope(live, "crashed", None, None, None)
        return Scope(live, scope.name, scope.stage, scope.phase, scope.compile_id)

    def record(self, scope: Scope, after_pass: str | None = None) -> Graph:
        graph = self.copy(scope)
        graph.after_pass = after_pass
        self.remember(scope, fx_wiring(scope.module), graph)
        return self.add(graph)

    def remember(self, scope: Scope, wiring: Wiring, graph: Graph) -> None:
        """Keeps `graph` as the copy of the scope's live graph, for as long as that keeps this wiring."""
        self._copies[graph_of(scope.module)] = wiring, graph

    def unchanged_copy(self, live: Any) -> Graph | None:
        """Returns the recorded copy of a live graph, if that still has the same wiring."""
        wiring, graph = self._copies.get(graph_of(live), (None, None))
        return graph if graph is not None and wiring == fx_wiring(live) else None

    def record_if_changed(self, scope: Scope) -> Graph:
        if graph := self.unchanged_copy(scope.module):
            return graph
        return self.record(scope, "the backend" if scope.stage in ("dynamo", "aot") else None)

    def within(self, scope: Scope) -> Steps:
        self.open.append(scope)
        try:
            yield
        finally:
            self.open.pop()
