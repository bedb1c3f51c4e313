"""Keeps the part of a graph that was traced before Dynamo, torch.export or an FX tracer raised.

Such a graph reaches no backend, so no other hook sees it.
"""

import itertools
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from fxlens.capturing import crashes
from fxlens.capturing.patching import Call, Hook, Steps
from fxlens.capturing.scopes import Scopes
from fxlens.model import Edge, Graph, Node, Ref, Seq
from fxlens.model.notes import Note, NoteKind
from fxlens.model.stacks import TORCH, innermost_user_line

_MARK = "_fxlens_trace"
_CUT_OFF = Note.of(NoteKind.CUT_OFF, "The graph ends where tracing failed, so it lacks the rest of the function.")


class FailedTraces:
    """Records such a graph only if its exception ends the program. Most only make Dynamo run a frame eagerly."""

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._from_dynamo: tuple[object, Graph] | None = None
        """A mark that was left on the latest exception, and its graph. The exception would keep tensors alive."""

    def hooks(self) -> list[Hook]:
        return [Hook(["torch._dynamo.output_graph:OutputGraph.cleanup"], self._cleaning_up)]

    def record(self, error: BaseException) -> bool:
        """Returns whether a failed trace led to `error`."""
        if self._scopes.is_explained(error) or not (found := self._dynamo_graph(error) or _fx_tracer_graph(error)):
            return False
        graph, cause = found
        place = graph.nodes[-1].source
        assert place
        note = crashes.note_on(_as_the_program_got_it(cause, error), "Tracing failed at {file}:{line}")
        graph.notes += [note.with_facts(file=place.file, line=place.line), _CUT_OFF]
        self._scopes.add(graph)
        return True

    def _dynamo_graph(self, error: BaseException) -> tuple[Graph, BaseException] | None:
        if self._from_dynamo is None:
            return None
        mark, graph = self._from_dynamo
        return next(((graph, cause) for cause in crashes.causes(error) if vars(cause).get(_MARK) is mark), None)

    def _cleaning_up(self, call: Call) -> Steps:
        """Dynamo empties its graph as the exception leaves the tracer, so the copy is made just before."""
        tracer, error = call.args[0].root_tx, sys.exception()
        # The program may also compile while it handles an exception of its own.
        is_leaving = error and error.__traceback__ and error.__traceback__.tb_frame.f_locals.get("self") is tracer
        if error and is_leaving and not (crashes.is_restart(error) or self._scopes.is_explained(error)):
            stack = getattr(error, "real_stack", None) or [tracer.frame_summary()]
            graph = _ended_at(stack, call.args[0].graph, tracer.f_code.co_name)
            graph.stage, graph.compile_id = "dynamo", self._scopes.recording.begin_compile()
            self._from_dynamo = vars(error).setdefault(_MARK, object()), graph
        yield


def _as_the_program_got_it(cause: BaseException, error: BaseException) -> BaseException:
    """Returns the exception in which PyTorch handed `cause` to the program, whose handler may have raised another."""
    outwards = itertools.dropwhile(lambda each: each is not cause, reversed(crashes.causes(error)))
    for each in outwards:  # A traceback starts at the frame that caught its exception.
        if each.__traceback__ and not TORCH.search(each.__traceback__.tb_frame.f_code.co_filename):
            return each
    return error


def _fx_tracer_graph(error: BaseException) -> tuple[Graph, BaseException] | None:
    """Finds the unfinished graph of `symbolic_trace`, `make_fx` or a non-strict export, which the traceback holds."""
    if (fx := sys.modules.get("torch.fx")) is None:
        return None
    for cause in crashes.causes(error):
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            if frame.f_code.co_name == "trace" and issubclass(type(tracer := frame.f_locals.get("self")), fx.Tracer):
                if (live := getattr(tracer, "graph", None)) is None:
                    return None
                return _ended_at(traceback.extract_tb(cause.__traceback__), live, "traced"), cause
    return None


def _ended_at(stack: Sequence[traceback.FrameSummary], live: Any, name: str) -> Graph:
    """Copies an unfinished graph, and ends it with an output node that has the user's line at which tracing failed."""
    from fxlens.capturing.fx_graphs import fx_graph

    graph = fx_graph(live, name)
    if not graph.nodes or graph.nodes[-1].op != "output":
        read = {edge.value for node in graph.nodes for edge in node.reads}
        unread = [node.name for node in graph.nodes if node.name not in read and node.op != "placeholder"]
        end, result = live._graph_namespace.create_name("output", None), Seq([*map(Ref, unread)], True)
        graph.nodes.append(Node(end, "output", "output", [result], reads=[*map(Edge, unread)]))
    graph.nodes[-1].source = innermost_user_line("".join(traceback.format_list(list(stack))))
    return graph
