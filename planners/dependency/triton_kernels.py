"""Which arguments a user-defined Triton kernel overwrites.

Only the functional form of a launch says so: its `tensors_to_clone` lists the parameters that the kernel writes.
Reinplacing takes names off that list, and a later pass turns the launch into the mutating form, which has no list.
So what the later graph overwrites has to be read from the earlier one.
"""

from collections.abc import Iterator, Mapping

from fxlens.model import Arg, Call, Graph, Node, Ref, Seq
from fxlens.ops.groups import TRITON_FUNCTIONAL, TRITON_LAUNCHES

WrittenParameters = Mapping[str, frozenset[str]]
"""By `_launch_key`: the names of the parameters that the kernel writes."""


def launches(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.target in TRITON_LAUNCHES]


def known_writes(before: Graph, after: Graph) -> WrittenParameters:
    written: dict[str, frozenset[str]] = {}
    for node in (*launches(before), *launches(after)):
        if node.target == TRITON_FUNCTIONAL:
            written[_launch_key(node)] = written.get(_launch_key(node), frozenset()) | _cloned(node)
    return written


def possible_writes(graph: Graph, known: WrittenParameters) -> WrittenParameters:
    """Adds every tensor parameter of the launches that no graph has in functional form."""
    return {_launch_key(node): frozenset(_tensors(node)) for node in launches(graph)} | dict(known)


def overwritten_by(launch: Node, written: WrittenParameters) -> Iterator[str]:
    """Yields the values that a launch writes in place."""
    in_place = written.get(_launch_key(launch), frozenset()) - _cloned(launch)
    return (value for parameter, value in _tensors(launch).items() if parameter in in_place)


def _launch_key(launch: Node) -> str:
    """Identifies a launch in every stage. One kernel may write other parameters with other constants."""
    return f"{launch.kwargs.get('kernel_idx')}/{launch.kwargs.get('constant_args_idx')}"


def _cloned(launch: Node) -> frozenset[str]:
    names = launch.kwargs.get("tensors_to_clone")
    return frozenset(name for name in names.items if isinstance(name, str)) if isinstance(names, Seq) else frozenset()


def _tensors(launch: Node) -> dict[str, str]:
    """Maps the kernel's parameters to the values that they are given."""
    given: Arg = launch.kwargs.get("kwargs")
    found = {}
    for pair in given.args if isinstance(given, Call) else ():
        match pair:
            case Seq([str(parameter), Ref(value)]):
                found[parameter] = value
    return found
