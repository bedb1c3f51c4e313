"""Gives the nodes of a scheduler graph what only its generated code says: streams, and the bodies that they run."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

from fxlens.model import Graph, Node, Ref, Value, ValueKind
from fxlens.model.scheduler import BufferFacts
from fxlens.model.walks import body_operands, with_members, with_subgraphs
from fxlens.model.wrapper import Storage, WrapperInterpreter, WrapperStep, arguments
from fxlens.ops.kinds import is_stream_op
from fxlens.readers.inductor.wrapper import with_type


def set_wrapper(graph: Graph, steps: list[WrapperStep], bodies: Mapping[str, list[WrapperStep]]) -> None:
    """Gives a graph the steps of its generated code, and each of its subgraphs those of the function of that name."""
    graphs = list(with_subgraphs(graph))
    for path, body in graphs:
        body.wrapper = bodies.get(path[-1], []) if path else steps
        _set_streams(body)
        _set_bodies(body)
    for _, body in graphs:
        _set_body_inputs(body)
    set_shared_results(graph)


def set_shared_results(graph: Graph) -> None:
    """Records which results of a region share storage. It returns what it saves, such as inputs and views."""
    for _, body in reversed(list(with_subgraphs(graph))):  # What a body returns depends on those inside it.
        _share_results(body)


def _set_streams(graph: Graph) -> None:
    """Gives each kernel its stream and each sync its arguments, neither of which a dump has."""
    if not any(step.stream for step in graph.wrapper) or any(node.stream for node in graph.nodes):
        return
    for node, step in _steps_of_nodes(graph):
        for part in with_members(node):
            part.stream = step.stream
        if is_stream_op(node.target) and not node.args:
            node.args = [*step.numbers]


def _steps_of_nodes(graph: Graph) -> Iterator[tuple[Node, WrapperStep]]:
    steps = graph.wrapper
    bound = {step.name: at for at, step in enumerate(steps) if step.action not in ("input", "free")}
    syncs: dict[str, deque[int]] = defaultdict(deque)
    for at, step in enumerate(steps):
        if is_stream_op(target := (step.kernel or "").removeprefix("torch.ops.")):
            syncs[target].append(at)
    done = -1
    for node in graph.nodes:
        own = [bound[value.name] for value in node.outputs if value.name in bound]
        if syncs.get(node.target):
            done = syncs[node.target].popleft()
            yield node, steps[done]
        elif not node.op.startswith("Nop") and node.target != "MultiOutput":
            # A kernel is the first call after its buffers are bound. One that binds none writes in place.
            calls = (at for at in range(max(own, default=done + 1), len(steps)) if steps[at].action == "call")
            if (call := next(calls, None)) is not None:
                done = call
                yield node, steps[call]


def _set_bodies(graph: Graph) -> None:
    """Names the bodies of each higher-order op, and the buffers that it hands to them."""
    producer = graph.index.producer
    for step in graph.wrapper:
        if step.bodies and step.name in producer:
            node = graph.nodes[producer[step.name]]
            node.bodies, node.args = step.bodies, [Ref(name) for name in step.uses]


def _set_body_inputs(caller: Graph) -> None:
    """Completes the inputs of each body. A dump lists only those that it reads, and often without their types."""
    calls = {key: step for step in reversed(caller.wrapper) for key in step.bodies if key in caller.subgraphs}
    for key, call in calls.items():
        body = caller.subgraphs[key]
        known, steps = {value.name: value for value in body.inputs}, arguments(body.wrapper)
        names = list(steps)
        if len(names) != len(call.uses):  # Some are sizes.
            tensors = {name for name, value in known.items() if value.kind is not ValueKind.OTHER}
            names = [name for name in names if name in tensors or steps[name].shape is not None]
        if len(names) == len(call.uses):
            given = (known.pop(name, Value(name, buffer=BufferFacts("InputBuffer"))) for name in names)
            operands = (caller.index.values.get(name) for name in call.uses)
            typed = [with_type(value, operand) for value, operand in zip(given, operands, strict=True)]
            body.inputs = [*typed, *known.values()]
            body.__dict__.pop("index", None)  # It holds the old inputs.


def _share_results(graph: Graph) -> None:
    returned = {key: _returned(body) for key, body in graph.subgraphs.items()}
    calls = {step.name: step for step in graph.wrapper if len(step.bodies) == 1 and step.bodies[0] in returned}
    owners: dict[tuple[str, Storage], str] = {}
    for pick in graph.wrapper:
        if pick.action != "pick" or (call := calls.get(pick.uses[0])) is None:
            continue
        value, storage = graph.index.values.get(pick.name), returned[call.bodies[0]].get(pick.item)
        if value is None or storage is None:
            continue
        inputs = body_operands(graph.subgraphs[call.bodies[0]])
        if storage.origin.action == "input":
            if len(inputs) == len(call.uses) and storage.origin.name in inputs:
                value.storage = call.uses[inputs.index(storage.origin.name)]
        elif (owner := owners.setdefault((call.name, storage), pick.name)) != pick.name:
            value.storage = owner


def _returned(body: Graph) -> dict[int | None, Storage]:
    """Returns the storage of each tensor that a body returns, by its place among the results."""
    interpreter, values = WrapperInterpreter(), body.index.values
    for step in body.wrapper:
        shared = values[step.name].storage if step.action == "pick" and step.name in values else None
        interpreter.run(step, [shared or step.name])
    results = body.wrapper[-1].uses if body.wrapper else []
    return {at: held[0] for at, name in enumerate(results) if (held := interpreter.variables.get(name))}
