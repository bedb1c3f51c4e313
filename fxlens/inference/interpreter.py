"""Runs a graph on fake tensors, node by node. A node that fails stays unknown, and the others go on."""

import heapq
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from fxlens.inference import allowed, collectives
from fxlens.inference.allowed import NotInferred
from fxlens.inference.higher_order import HIGHER_ORDER
from fxlens.inference.inputs import Given, is_bare
from fxlens.inference.modules import rebuild
from fxlens.inference.values import Describer, fake, live, shapes
from fxlens.model import Graph, Node, Value, ValueKind
from fxlens.model.notes import Note, NoteKind
from fxlens.model.walks import with_subgraphs
from fxlens.ops.kinds import is_distributed

_DEVICE = re.compile(r"(?:cuda|xpu|mps|hpu|mtia|meta|cpu)(?::\d+)?")
_AUTOCAST = "torch.amp.autocast_mode."
_FAILURES_SHOWN = 3


def infer(graph: Graph, inputs: dict[str, Given]) -> Graph:
    allowed.register_inductor_prims(node.target for _, body in with_subgraphs(graph) for node in body.nodes)
    with _fake_world():
        interpreter = Interpreter(graph, graph.dims)
        interpreter.run(inputs, partial(_fake_input, dims=graph.dims))
    return interpreter.inferred()


@contextmanager
def _fake_world() -> Iterator[None]:
    # Fake tensors log a traceback for each op that fails. Here that is a note.
    quiet = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        mode = FakeTensorMode(allow_fallback_kernels=False, shape_env=ShapeEnv(), static_shapes=True)
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), mode:
            yield
    finally:
        logging.disable(quiet)


def _fake_input(given: Given, dims: dict[str, int]) -> Any:
    if isinstance(given, list):
        return [_fake_input(item, dims) for item in given]
    return fake(given, dims) if isinstance(given, Value) else live(given, {}, dims)


class Interpreter:
    """Infers the shapes of one graph or subgraph."""

    def __init__(self, graph: Graph, dims: dict[str, int]) -> None:
        self._graph = graph
        self._dims = dims
        self._results: dict[str, Any] = {}
        self._values: dict[str, Value] = {}
        self._failures: dict[str, str] = {}
        self._notes: dict[Note, None] = {}
        self._modules: dict[str, torch.nn.Module] = {}
        self._bodies: dict[str, Interpreter] = {}
        self._describer = Describer()
        self._autocasts = ExitStack()

    def run(self, inputs: dict[str, Any], make: Callable[[Any], Any] = lambda ready: ready) -> None:
        """Runs the graph. `make` turns an input into its result; if it raises, the input's node has failed."""
        with self._autocasts:
            for node in _runnable_order(self._graph):
                try:
                    if node.name in inputs:
                        self._keep(node, make(inputs[node.name]))
                    elif all(edge.value in self._results for edge in node.reads):
                        self._keep(node, self._compute(node))
                except Exception as error:  # An op may raise anything at arguments that do not fit.
                    self._failures[node.name] = _reason(error)
                if node.name not in self._results and node.outputs and node.outputs[0].shape is not None:
                    self._take_recorded(node)

    def __call__(self, *args: Any) -> Any:
        """Runs the graph as the body of a higher-order op."""
        names = [node.name for node in self._graph.nodes if node.op == "placeholder"]
        if len(names) != len(args):
            raise NotInferred(f"{self._graph.name} takes {len(names)} inputs, but is given {len(args)}")
        self._results = {}
        self.run(dict(zip(names, args, strict=True)))
        if self._graph.nodes[-1].name not in self._results:
            cause = next((f": {name}: {reason}" for name, reason in self._failures.items()), "")
            raise NotInferred(f"the result of {self._graph.name} is unknown{cause}")
        return self._results[self._graph.nodes[-1].name]

    def _keep(self, node: Node, result: Any) -> None:
        if node.outputs:
            self._values[node.name] = self._describer.value(node.name, result)
        self._results[node.name] = result

    def _take_recorded(self, node: Node) -> None:
        try:
            self._results[node.name] = fake(node.outputs[0], self._dims)
        except (NotInferred, RuntimeError, TypeError, AttributeError):
            return
        self._failures.pop(node.name, None)

    def _compute(self, node: Node) -> Any:
        if node.op == "get_attr" and node.target in self._graph.subgraphs:
            return self._body(node.target)
        if node.op in ("placeholder", "get_attr"):
            return fake(node.outputs[0], self._dims)
        function = self._function(node)
        args = [self._argument(arg, node) for arg in node.args]
        kwargs = {key: self._argument(arg, node) for key, arg in node.kwargs.items()}
        operands = [*args, *kwargs.values()]
        if any(isinstance(each, torch.SymFloat) for each in operands) and any(map(torch.is_tensor, operands)):
            return _with_any_float(function, args, kwargs)
        return function(*args, **kwargs)

    def _argument(self, arg: Any, node: Node) -> Any:
        if isinstance(arg, str) and _DEVICE.fullmatch(arg) and "autocast" not in node.target:
            return "cpu"
        return live(arg, self._results, self._dims)

    def _function(self, node: Node) -> allowed.Function:
        if node.op == "output":
            return lambda result=None: result
        if node.op == "call_method":
            return allowed.method(node.target)
        if node.op == "call_module":
            return self._body(node.target) if node.target in self._graph.subgraphs else self._module(node.target)
        if "autocast" in node.target and "cuda" in node.args[:1]:
            wording = "Inside autocast, dtypes follow the CPU's rules, which differ from CUDA's for some ops."
            self._notes[Note.of(NoteKind.ASSUMPTION, wording)] = None
        if node.target == f"{_AUTOCAST}_enter_autocast":
            return lambda _, *settings: self._enter_autocast(*settings)
        if node.target == f"{_AUTOCAST}_exit_autocast":
            return ExitStack.close
        if node.target.startswith("higher_order.") and (name := node.target.split(".")[1]) in HIGHER_ORDER:
            return HIGHER_ORDER[name]
        if node.target == "aten.view.default" and self._graph.from_inductor:
            # Inductor may hand a graph its inputs in another layout, and so runs every view as a reshape.
            return allowed.function("aten.reshape.default")
        if is_distributed(node.target):
            return collectives.collective(node.target)
        return allowed.function(node.target)

    def _enter_autocast(self, *settings: Any) -> ExitStack:
        region = self._autocasts.enter_context(ExitStack())
        region.enter_context(torch.autocast("cpu", *settings))
        return region

    def _body(self, target: str) -> "Interpreter":
        if target not in self._bodies:
            self._bodies[target] = Interpreter(self._graph.subgraphs[target], self._dims)
        return self._bodies[target]

    def _module(self, target: str) -> torch.nn.Module:
        if target not in self._graph.modules:
            raise NotInferred(f"the file does not say what module {target} is (a pickle would)")
        if target not in self._modules:
            self._modules[target] = rebuild(self._graph.modules[target])
        return self._modules[target]

    def inferred(self) -> Graph:
        graph = self._graph
        # Storage names mean something only if every tensor has one from the same source.
        with_storage = is_bare(graph)
        nodes = [
            replace(node, outputs=[_merged(node.outputs[0], self._values[node.name], with_storage)])
            if node.name in self._values
            else node
            for node in graph.nodes
        ]
        subgraphs = graph.subgraphs | {target: body.inferred() for target, body in self._bodies.items()}
        gaps = [Note.of(NoteKind.SHAPES_UNKNOWN, wording) for wording in self._report(nodes)]
        return replace(graph, nodes=nodes, subgraphs=subgraphs, notes=[*graph.notes, *self._notes, *gaps])

    def _report(self, nodes: list[Node]) -> Iterator[str]:
        unknown = {node.name for node in nodes if node.outputs and node.outputs[0].kind is ValueKind.UNKNOWN}
        failures = list(self._failures.items())
        for name, reason in failures[:_FAILURES_SHOWN]:
            yield f"The shape of {name} could not be inferred: {reason}."
        if len(failures) > _FAILURES_SHOWN:
            yield f"The shapes of {len(failures) - _FAILURES_SHOWN:,} more nodes could not be inferred."
        if after := len(unknown - self._failures.keys()):
            yield f"Nodes with no shape because they depend on a cycle or on an unknown value: {after:,}."


def _with_any_float(function: allowed.Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Calls a function with two trial values for each unknown float, to see whether the value matters.

    Dynamo passes `eps` or `scale` in a tensor, whose value is unknown.
    """

    def trial(number: float) -> Any:
        filled, named = tree_map_only(torch.SymFloat, lambda _: number, (args, kwargs))
        return function(*filled, **named)

    result = trial(0.25)
    if shapes(result) != shapes(trial(0.75)):
        raise NotInferred("it depends on a number that the file does not record")
    return result


def _merged(recorded: Value, inferred: Value, with_storage: bool) -> Value:
    if recorded.shape is not None or recorded.scalar is not None:
        if with_storage:
            return replace(recorded, storage=inferred.storage, storage_bytes=inferred.storage_bytes)
        return recorded
    return inferred if with_storage else _without_storage(inferred)


def _without_storage(value: Value) -> Value:
    return replace(value, storage=None, storage_bytes=None, items=[_without_storage(item) for item in value.items])


def _runnable_order(graph: Graph) -> Iterator[Node]:
    """Yields the nodes in recorded order, but each after its inputs. Nodes on or behind a cycle come last."""
    waiting = [len(needed) for needed in graph.index.predecessors]
    ready = [at for at, count in enumerate(waiting) if not count]
    while ready:
        at = heapq.heappop(ready)
        yield graph.nodes[at]
        for user in graph.index.successors[at]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, user)
    yield from (node for node, count in zip(graph.nodes, waiting, strict=True) if count)


def _reason(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0][:300].rstrip(".")
    return first_line if isinstance(error, NotInferred | RuntimeError) else f"{type(error).__name__}: {first_line}"
